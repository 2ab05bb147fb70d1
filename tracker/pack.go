package tracker

import (
	"encoding/binary"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// Rows and endings lie packed in byte slices, which the garbage collector need not look into.
// This form never leaves the process.

const (
	flagDead = 1 << iota
	flagMaybeSent
	flagSuperseded
	flagFault
	flagNamed
	flagDeferred
	flagSeries
)

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func packText(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

func packFault(to []byte, f *Fault) []byte {
	if f == nil {
		return to
	}
	return packText(packText(to, f.Code), f.Text)
}

type unpacker []byte

func (u *unpacker) byte() byte {
	b := (*u)[0]
	*u = (*u)[1:]
	return b
}

func (u *unpacker) uint() uint64 {
	n, size := binary.Uvarint(*u)
	*u = (*u)[size:]
	return n
}

func (u *unpacker) int() int64 {
	n, size := binary.Varint(*u)
	*u = (*u)[size:]
	return n
}

func (u *unpacker) bytes() []byte {
	n := u.uint()
	text := (*u)[:n]
	*u = (*u)[n:]
	return text
}

func (u *unpacker) text() string { return string(u.bytes()) }

func (u *unpacker) fault(flags byte) *Fault {
	if flags&flagFault == 0 {
		return nil
	}
	return &Fault{Code: u.text(), Text: u.text()}
}

// packRow leaves out what the row's slot holds, and counts Stored from a time near it. What is
// looked at without unpacking comes first.
func packRow(to []byte, r *Row, near int64) []byte {
	to = binary.AppendUvarint(to, uint64(r.Size))
	to = packText(to, r.ID)
	to = binary.AppendUvarint(to, uint64(len(r.Tags)))
	for _, tag := range r.Tags {
		to = packText(to, tag)
	}
	to = append(to, r.Mode, flagIf(r.State == Dead, flagDead)|flagIf(r.MaybeSent, flagMaybeSent)|
		flagIf(r.Superseded, flagSuperseded)|flagIf(r.Fault != nil, flagFault)|flagIf(r.DeferredFrom != 0, flagDeferred)|flagIf(r.Series != nil, flagSeries))
	to = binary.AppendVarint(to, r.Stored-near)
	to = binary.AppendVarint(to, r.Expires)
	to = binary.AppendUvarint(to, r.Unpinned)
	if r.DeferredFrom != 0 {
		to = binary.AppendVarint(binary.AppendVarint(to, r.DeferredFrom), r.FailingSince)
	}
	if s := r.Series; s != nil {
		to = append(packText(packText(to, s.Cron), s.Zone), byte(s.Missed), flagIf(s.Doomed, 1))
		to = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(to, s.Until), s.Jitter), s.Tick-r.Due)
		to = binary.AppendUvarint(binary.AppendUvarint(to, s.Left), s.Behind)
	}
	if r.State == Dead {
		to = packText(to, r.Subject) // its lane does not say
	}
	return packFault(to, r.Fault)
}

func (u unpacker) row(r *Row, near int64) {
	r.Size, r.ID = int(u.uint()), u.text()
	if count := u.uint(); count > 0 {
		r.Tags = make([]string, count)
		for i := range r.Tags {
			r.Tags[i] = u.text()
		}
	}
	r.Mode = u.byte()
	flags := u.byte()
	r.State, r.MaybeSent, r.Superseded = Pending, flags&flagMaybeSent != 0, flags&flagSuperseded != 0
	r.Stored, r.Expires, r.Unpinned = near+u.int(), u.int(), u.uint()
	if flags&flagDeferred != 0 {
		r.DeferredFrom, r.FailingSince = u.int(), u.int()
	}
	if flags&flagSeries != 0 {
		r.Series = &Series{
			Cron: u.text(), Zone: u.text(), Missed: header.MissedPolicy(u.byte()), Doomed: u.byte() != 0,
			Until: u.int(), Jitter: u.int(), Tick: r.Due + u.int(), Left: u.uint(), Behind: u.uint(),
		}
	}
	if flags&flagDead != 0 {
		r.State, r.Subject = Dead, u.text()
	}
	r.Fault = u.fault(flags)
}

func (u unpacker) rowHasTag(tag string) bool {
	u.uint()
	u.bytes()
	for range u.uint() {
		if string(u.bytes()) == tag {
			return true
		}
	}
	return false
}

func (u unpacker) rowIDBegins(prefix string) bool {
	u.uint()
	id := u.bytes()
	return len(id) >= len(prefix) && string(id[:len(prefix)]) == prefix
}

func (u unpacker) rowRecurs() bool {
	u.uint()
	u.bytes()
	for range u.uint() {
		u.bytes()
	}
	u.byte()
	return u.byte()&flagSeries != 0
}
