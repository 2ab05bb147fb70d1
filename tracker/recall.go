package tracker

import (
	"slices"
	"strconv"
	"strings"
)

// lookup is a block's hash table. It is filled only when a question needs it: most endings are
// never asked about, and a burst or a restart should not pay for them.
type lookup struct {
	// A cell has 16 bits of a key's hash above an ending's place, counted from 1.
	cells  []uint32
	filled int
}

// An ending has two keys, or three if it ends a series, so the table is never full.
const lookupCells = 4 * blockEndings

func seqKey(subject string, seq uint64) name { return name{subject, "#" + strconv.FormatUint(seq, 10)} }

func answersFor(e *Ending, key name) bool {
	return e.Named && key == name{e.Subject, e.ID} || e.EndsSeries && key == name{e.Subject, seriesOf(e.ID)} || key == seqKey(e.Subject, e.Seq)
}

// keyHash tells an ending's keys apart, so that its cell for one is never taken for another.
func (h hasher) keyHash(key name) uint64 {
	if strings.HasPrefix(key.text, "#") {
		return h.hash(key) | 3
	}
	// A run's ID has one more @ than its series'.
	return h.hash(key)&^3 | uint64(strings.Count(key.text, "@")&1)
}

// recall returns the last ending under an ID or a seqKey, or nil.
func (h *history) recall(key name) *Ending {
	hash := h.keyHash(key)
	for _, b := range slices.Backward(h.blocks) {
		b.fillLookup(h.hasher)
		if place := int(uint16(*b.cell(key, hash))); place > 0 {
			if b.base+uint64(place) <= h.first {
				return nil
			}
			e := b.ending(place - 1)
			return &e
		}
	}
	return nil
}

// cell returns the one that has the key, or else the empty one that it would take.
func (b *block) cell(key name, hash uint64) *uint32 {
	for i := hash >> 16; ; i++ {
		cell := &b.lookup.cells[i%lookupCells]
		if *cell == 0 {
			return cell
		}
		if *cell>>16 == uint32(uint16(hash)) {
			if e := b.ending(int(uint16(*cell)) - 1); answersFor(&e, key) {
				return cell
			}
		}
	}
}

func (b *block) fillLookup(h hasher) {
	if b.lookup.cells == nil {
		b.lookup.cells = make([]uint32, lookupCells)
	}
	put := func(key name) {
		hash := h.keyHash(key)
		*b.cell(key, hash) = uint32(hash)<<16 | uint32(b.lookup.filled)
	}
	for b.lookup.filled < len(b.offsets) {
		e := b.ending(b.lookup.filled)
		b.lookup.filled++
		if put(seqKey(e.Subject, e.Seq)); e.Named {
			put(name{e.Subject, e.ID})
		}
		if e.EndsSeries {
			put(name{e.Subject, seriesOf(e.ID)})
		}
	}
}
