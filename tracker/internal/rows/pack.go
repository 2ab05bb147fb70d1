package rows

import (
	"encoding/binary"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// The bits of a packed row's flags.
const (
	flagDead = 1 << iota
	flagMaybeSent
	flagSuperseded
	flagFault
	flagDeferred
	flagSeries
	flagDebounce
	flagSetAside
	flagRetry
	flagTookOver
)

func flagIf(condition bool, flag uint64) uint64 {
	if condition {
		return flag
	}
	return 0
}

// pack appends the fields of a row that its slot does not hold. The size, the ID, the tags and the
// flags come first, because a Ref reads them without unpacking the rest.
func pack(to []byte, row *model.Row, baseTime int64) []byte {
	flags := flagIf(row.State == model.Dead, flagDead) |
		flagIf(row.MaybeSent, flagMaybeSent) |
		flagIf(row.Superseded, flagSuperseded) |
		flagIf(row.Fault != nil, flagFault) |
		flagIf(row.DeferredFrom != 0, flagDeferred) |
		flagIf(row.Series != nil, flagSeries) |
		flagIf(row.SetAside, flagSetAside) |
		flagIf(row.Debounce != nil, flagDebounce) |
		flagIf(row.Debounce != nil && row.Debounce.TookOver, flagTookOver) |
		flagIf(row.RetryOf != nil, flagRetry)

	to = binary.AppendUvarint(to, uint64(row.Size))
	to = compact.AppendText(to, row.ID)
	to = binary.AppendUvarint(to, uint64(len(row.Tags)))
	for _, tag := range row.Tags {
		to = compact.AppendText(to, tag)
	}
	to = binary.AppendUvarint(to, flags)
	to = append(to, row.Mode)
	to = binary.AppendVarint(to, row.Stored-baseTime)
	to = binary.AppendVarint(to, row.Expires)
	to = binary.AppendUvarint(to, row.UnresolvedBy)
	if flags&flagDeferred != 0 {
		to = binary.AppendVarint(to, row.DeferredFrom)
		to = binary.AppendVarint(to, row.FailingSince)
	}
	if flags&flagSeries != 0 {
		to = packSeries(to, row.Series, row.Due)
	}
	if flags&flagDebounce != 0 {
		to = binary.AppendVarint(to, row.Debounce.MaxWait)
		to = binary.AppendVarint(to, row.Stored-row.Debounce.Since)
		to = binary.AppendUvarint(to, row.Debounce.Leading)
	}
	if flags&flagRetry != 0 {
		to = compact.AppendFailure(to, row.RetryOf, row.Stored)
	}
	if flags&flagDead != 0 {
		// All dead letters share one queue, so the queue does not tell the subject.
		to = compact.AppendText(to, row.Subject)
	}
	if flags&flagFault != 0 {
		to = compact.AppendFault(to, row.Fault)
	}
	return to
}

func packSeries(to []byte, series *model.Series, due int64) []byte {
	to = compact.AppendText(to, series.Cron)
	to = compact.AppendText(to, series.Zone)
	to = append(to, byte(series.Missed), compact.FlagIf(series.DeadLettering, 1))
	to = binary.AppendVarint(to, series.Until)
	to = binary.AppendVarint(to, series.Jitter)
	to = binary.AppendVarint(to, series.Tick-due)
	to = binary.AppendUvarint(to, series.Left)
	return binary.AppendUvarint(to, series.Behind)
}

func unpackSeries(r *compact.Reader, due int64) *model.Series {
	series := &model.Series{}
	series.Cron = r.Text()
	series.Zone = r.Text()
	series.Missed = header.MissedPolicy(r.Byte())
	series.DeadLettering = r.Byte() != 0
	series.Until = r.Int()
	series.Jitter = r.Int()
	series.Tick = due + r.Int()
	series.Left = r.Uint()
	series.Behind = r.Uint()
	return series
}

// packedAt returns the packed row that begins at an offset.
func (c *chunk) packedAt(offset uint32) compact.Reader {
	r := compact.Reader(c.packed[offset:])
	return r.Bytes()
}

// Ref refers to a row in a table. It is valid until the table changes. Apart from Unpack, its
// methods allocate nothing.
type Ref struct {
	chunk *chunk
	slot  *slot
}

// Key returns the row's due time and sequence.
func (ref Ref) Key() queue.Key { return queue.Key{Due: ref.slot.due, Seq: ref.slot.seq} }

// QueueID returns the ID of the row's queue.
func (ref Ref) QueueID() queue.ID { return ref.slot.queue }

func (ref Ref) reader() compact.Reader { return ref.chunk.packedAt(ref.slot.offset) }

// Unpack fills in a zero row. queueSubject is the subject of the row's queue.
func (ref Ref) Unpack(row *model.Row, queueSubject string) {
	row.Seq = ref.slot.seq
	row.Due = ref.slot.due
	row.Subject = queueSubject
	row.State = model.Pending

	r := ref.reader()
	row.Size = int(r.Uint())
	row.ID = r.Text()
	if count := r.Uint(); count > 0 {
		row.Tags = make([]string, count)
		for i := range row.Tags {
			row.Tags[i] = r.Text()
		}
	}
	flags := r.Uint()
	row.MaybeSent = flags&flagMaybeSent != 0
	row.SetAside = flags&flagSetAside != 0
	row.Superseded = flags&flagSuperseded != 0
	row.Mode = r.Byte()
	row.Stored = ref.chunk.baseTime + r.Int()
	row.Expires = r.Int()
	row.UnresolvedBy = r.Uint()
	if flags&flagDeferred != 0 {
		row.DeferredFrom = r.Int()
		row.FailingSince = r.Int()
	}
	if flags&flagSeries != 0 {
		row.Series = unpackSeries(&r, row.Due)
	}
	if flags&flagDebounce != 0 {
		row.Debounce = &model.Debounce{MaxWait: r.Int(), Since: row.Stored - r.Int(), Leading: r.Uint()}
		row.Debounce.TookOver = flags&flagTookOver != 0
	}
	if flags&flagRetry != 0 {
		row.RetryOf = r.Failure(row.Stored)
	}
	if flags&flagDead != 0 {
		row.State = model.Dead
		row.Subject = r.Text()
	}
	if flags&flagFault != 0 {
		row.Fault = r.Fault()
	}
}

// Size returns the row's Size.
func (ref Ref) Size() int {
	r := ref.reader()
	return int(r.Uint())
}

// HasIDPrefix reports whether the row's ID begins with prefix.
func (ref Ref) HasIDPrefix(prefix string) bool {
	r := ref.reader()
	r.Uint() // the size
	id := r.Bytes()
	return len(id) >= len(prefix) && string(id[:len(prefix)]) == prefix
}

// HasTag reports whether the row has a tag.
func (ref Ref) HasTag(tag string) bool {
	for own := range ref.Tags {
		if string(own) == tag {
			return true
		}
	}
	return false
}

// Tags yields the row's tags. They are valid for as long as the Ref is.
func (ref Ref) Tags(yield func(tag []byte) bool) {
	r := ref.reader()
	r.Uint()  // the size
	r.Bytes() // the ID
	for range r.Uint() {
		if !yield(r.Bytes()) {
			return
		}
	}
}

// IsSeries reports whether the row is a series.
func (ref Ref) IsSeries() bool { return ref.flags()&flagSeries != 0 }

// MaybeSent returns the row's MaybeSent.
func (ref Ref) MaybeSent() bool { return ref.flags()&flagMaybeSent != 0 }

// IsSetAside returns the row's SetAside.
func (ref Ref) IsSetAside() bool { return ref.flags()&flagSetAside != 0 }

func (ref Ref) flags() uint64 {
	r := ref.reader()
	r.Uint()  // the size
	r.Bytes() // the ID
	for range r.Uint() {
		r.Bytes() // a tag
	}
	return r.Uint()
}
