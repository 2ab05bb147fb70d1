package tracker

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
)

// history remembers how recent messages ended, so that a question gets the same answer again.
// Endings are numbered from the start of the log. Those from first up to next are remembered.
type history struct {
	hasher
	blocks      []*block
	first, next uint64
	weight      int64
}

const blockEndings = 4096

// block only grows at its end, so a copy of it can be read on another goroutine.
type block struct {
	base    uint64 // the number of its first ending
	near    int64
	packed  []byte
	offsets []uint32
	lookup  lookup
}

func (h *history) add(e *Ending) {
	if n := len(h.blocks); n == 0 || len(h.blocks[n-1].offsets) == blockEndings {
		next := &block{base: h.next, near: e.At}
		if h.blocks = append(h.blocks, next); n > 0 {
			full := h.blocks[n-1]
			full.packed = bytes.Clone(full.packed)
			next.packed, next.offsets = make([]byte, 0, len(full.packed)*9/8), make([]uint32, 0, blockEndings)
		}
	}
	b, textBytes := h.blocks[len(h.blocks)-1], len(e.Subject)+len(e.ID)+faultBytes(e.Fault)
	b.offsets = append(b.offsets, uint32(len(b.packed)))
	to := binary.AppendUvarint(binary.AppendVarint(b.packed, e.At-b.near), uint64(textBytes))
	to = append(to, flagIf(e.MaybeSent, flagMaybeSent)|flagIf(e.Named, flagNamed)|flagIf(e.EndsSeries, flagSeries)|flagIf(e.Fault != nil, flagFault), byte(e.State))
	to = packText(packText(binary.AppendUvarint(to, e.Seq), e.Subject), e.ID)
	if e.ID == "" {
		to = binary.AppendVarint(to, e.At-e.Stored)
	}
	b.packed = packFault(binary.AppendVarint(to, e.Due-e.At), e.Fault)
	h.next, h.weight = h.next+1, h.weight+endingWeight(textBytes)
}

func (b *block) ending(i int) (e Ending) {
	u := unpacker(b.packed[b.offsets[i]:])
	e.At = b.near + u.int()
	u.uint()
	flags := u.byte()
	e.MaybeSent, e.Named, e.EndsSeries = flags&flagMaybeSent != 0, flags&flagNamed != 0, flags&flagSeries != 0
	e.State, e.Seq, e.Subject, e.ID = State(u.byte()), u.uint(), u.text(), u.text()
	if e.ID == "" {
		e.Stored = e.At - u.int()
	}
	e.Due, e.Fault = e.At+u.int(), u.fault(flags)
	return e
}

func (h *history) forget(before, limit int64) {
	for h.first < h.next {
		b := h.blocks[0]
		i := int(h.first - b.base)
		u := unpacker(b.packed[b.offsets[i]:])
		if at := b.near + u.int(); at >= before && h.weight <= limit {
			return
		}
		h.first, h.weight = h.first+1, h.weight-endingWeight(int(u.uint()))
		if i+1 == len(b.offsets) {
			h.blocks = slices.Delete(h.blocks, 0, 1)
		}
	}
}

// Remembered gives the numbers of the first ending that is remembered, and of the next to come.
func (t *Partition) Remembered() (first, next uint64) { return t.history.first, t.history.next }

// Endings yields those that are remembered now, from a number on. It may run on any goroutine.
func (t *Partition) Endings(from uint64) iter.Seq[Ending] {
	from = max(from, t.history.first)
	var blocks []block
	for _, b := range t.history.blocks {
		if b.base+uint64(len(b.offsets)) > from {
			blocks = append(blocks, block{near: b.near, packed: b.packed, offsets: b.offsets[max(from, b.base)-b.base:]})
		}
	}
	return func(yield func(Ending) bool) {
		for _, b := range blocks {
			for i := range b.offsets {
				if !yield(b.ending(i)) {
					return
				}
			}
		}
	}
}
