package tracker

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"
)

const chunkSlots = 512

// table holds the rows in the order of their sequences, which is the order in which they come. So
// it needs no index to find one.
type table struct {
	chunks []*chunk
	// firsts has the sequence that each chunk began with.
	firsts  []uint64
	scratch []byte
}

type chunk struct {
	slots []slot
	// packed has each row behind its length. A row that changes is appended again.
	packed       []byte
	live, wasted int
	near         int64
	// minDue is at or before every due time in the chunk.
	minDue int64
}

type slot struct {
	seq  uint64
	due  int64
	lane uint32 // zero once the row is gone
	at   uint32
}

func (c *chunk) unpacker(s *slot) unpacker {
	u := unpacker(c.packed[s.at:])
	return u.bytes()
}

// from returns the index of the first slot at or after a sequence.
func (c *chunk) from(seq uint64) int {
	return sort.Search(len(c.slots), func(i int) bool { return c.slots[i].seq >= seq })
}

// chunkAt returns the index of the last chunk that begins at or before a sequence, or else 0.
func (t *table) chunkAt(seq uint64) int {
	i, exact := slices.BinarySearch(t.firsts, seq)
	if exact {
		return i
	}
	return max(i-1, 0)
}

// find returns nil if there is no such row. The slot is good until the table changes.
func (t *table) find(seq uint64) (*chunk, *slot) {
	if len(t.chunks) == 0 {
		return nil, nil
	}
	c := t.chunks[t.chunkAt(seq)]
	if i := c.from(seq); i < len(c.slots) && c.slots[i].seq == seq && c.slots[i].lane != 0 {
		return c, &c.slots[i]
	}
	return nil, nil
}

// add takes a row with a higher sequence than any before it.
func (t *table) add(it *item) {
	if n := len(t.chunks); n == 0 || len(t.chunks[n-1].slots) == chunkSlots {
		t.chunks, t.firsts = append(t.chunks, &chunk{near: it.Stored, minDue: Never}), append(t.firsts, it.Seq)
		if n > 0 {
			full := t.chunks[n-1]
			// Its spare room moves on to the chunk that will use it.
			t.chunks[n].packed, full.packed = full.packed[:0], bytes.Clone(full.packed)
			t.chunks[n].slots = make([]slot, 0, chunkSlots)
		}
	}
	c := t.chunks[len(t.chunks)-1]
	c.slots, c.live = append(c.slots, slot{}), c.live+1
	t.fill(c, &c.slots[len(c.slots)-1], it)
}

func (t *table) fill(c *chunk, s *slot, it *item) {
	*s = slot{seq: it.Seq, due: it.Due, lane: it.lane.id, at: uint32(len(c.packed))}
	t.scratch = packRow(t.scratch[:0], &it.Row, c.near)
	c.store(t.scratch)
	c.minDue = min(c.minDue, it.Due)
}

func (c *chunk) store(row []byte) {
	c.packed = append(binary.AppendUvarint(c.packed, uint64(len(row))), row...)
}

func (t *table) update(it *item) {
	c, s := t.find(it.Seq)
	t.fill(c, s, it)
	c.waste()
}

func (t *table) remove(seq uint64) {
	c, s := t.find(seq)
	s.lane, c.live = 0, c.live-1
	if c.live > 0 {
		c.waste()
		return
	}
	i := t.chunkAt(seq)
	t.chunks, t.firsts = slices.Delete(t.chunks, i, i+1), slices.Delete(t.firsts, i, i+1)
}

// waste counts a packed row that is no longer used, and repacks the chunk once most are.
func (c *chunk) waste() {
	if c.wasted++; c.wasted <= max(c.live, 8) {
		return
	}
	old := *c
	c.slots, c.packed, c.wasted = make([]slot, 0, c.live), make([]byte, 0, len(c.packed)/2), 0
	for _, s := range old.slots {
		if s.lane != 0 {
			c.slots = append(c.slots, slot{s.seq, s.due, s.lane, uint32(len(c.packed))})
			c.store(old.unpacker(&s))
		}
	}
}
