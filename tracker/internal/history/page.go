package history

import (
	"encoding/binary"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// pageSize is the most final states on one page.
const pageSize = 4096

// The bits of a packed final state's flags.
const (
	flagMaybeSent = 1 << iota
	flagNamed
	flagEndsSeries
	flagFault
	flagRetry
)

// page holds consecutive final states, packed. Its packed bytes and offsets only grow at their ends,
// so another goroutine may read a copy of those slices.
type page struct {
	// firstNumber is the number of the page's first final state.
	firstNumber uint64
	// baseTime is near the times at which the messages ended. Those are packed relative to it.
	baseTime int64
	packed   []byte
	// offsets says where each final state begins in packed.
	offsets []uint32

	// cells is the page's hash table, and hashed counts the final states that it covers.
	cells  []cell
	hashed int
	// hidden leads from the position of a retry to that of the last one before it with the same name.
	hidden map[int]int
}

func (p *page) len() int { return len(p.offsets) }

// add appends a final state. The two values that peek needs come first.
func (p *page) add(final *model.FinalState, textBytes int) {
	flags := compact.FlagIf(final.MaybeSent, flagMaybeSent) |
		compact.FlagIf(final.Named, flagNamed) |
		compact.FlagIf(final.EndsSeries, flagEndsSeries) |
		compact.FlagIf(final.Fault != nil, flagFault) |
		compact.FlagIf(final.RetryOf != nil, flagRetry)

	to := binary.AppendVarint(p.packed, final.At-p.baseTime)
	to = binary.AppendUvarint(to, uint64(textBytes))
	to = append(to, flags, byte(final.State))
	to = binary.AppendUvarint(to, final.Seq)
	to = compact.AppendText(to, final.Subject)
	to = compact.AppendText(to, final.ID)
	if final.ID == "" {
		to = binary.AppendVarint(to, final.At-final.Stored)
	}
	to = binary.AppendVarint(to, final.Due-final.At)
	if final.Fault != nil {
		to = compact.AppendFault(to, final.Fault)
	}
	if final.RetryOf != nil {
		to = compact.AppendFailure(to, final.RetryOf, final.At)
	}
	p.offsets = append(p.offsets, uint32(len(p.packed)))
	p.packed = to
}

// peek returns when the message at position i ended, and the length of its texts.
func (p *page) peek(i int) (endedAt int64, textBytes int) {
	r := compact.Reader(p.packed[p.offsets[i]:])
	endedAt = p.baseTime + r.Int()
	return endedAt, int(r.Uint())
}

// unpack returns the final state at position i.
func (p *page) unpack(i int) (final model.FinalState) {
	r := compact.Reader(p.packed[p.offsets[i]:])
	final.At = p.baseTime + r.Int()
	r.Uint() // the length of the texts
	flags := r.Byte()
	final.MaybeSent = flags&flagMaybeSent != 0
	final.Named = flags&flagNamed != 0
	final.EndsSeries = flags&flagEndsSeries != 0
	final.State = model.State(r.Byte())
	final.Seq = r.Uint()
	final.Subject = r.Text()
	final.ID = r.Text()
	if final.ID == "" {
		final.Stored = final.At - r.Int()
	}
	final.Due = final.At + r.Int()
	if flags&flagFault != 0 {
		final.Fault = r.Fault()
	}
	if flags&flagRetry != 0 {
		final.RetryOf = r.Failure(final.At)
	}
	return final
}
