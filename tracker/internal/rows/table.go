// Package rows stores a partition's rows, and finds them by sequence, by ID and by tag.
//
// A partition can have millions of rows, so they are packed into byte slices, and the lookup tables
// hold only numbers. The garbage collector has almost no pointers to follow.
package rows

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"sort"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

const (
	// chunkRows is the most rows in one chunk.
	chunkRows = 512
	// scanChunks is how many chunks one step of a scan looks into.
	scanChunks = 4
	// ScanRows is the most rows that one step of a scan visits.
	ScanRows = scanChunks * chunkRows
	// minWasted is the number of unused packed rows that a chunk may always have.
	minWasted = 8
)

// Table holds rows in order of sequence. They arrive in that order, so a binary search finds a row
// and no map is needed. It belongs to the partition's goroutine. The zero value is an empty table.
//
// A row's subject is not stored. The table keeps the ID of the row's queue instead.
type Table struct {
	chunks []*chunk
	// firstSeqs has the sequence with which each chunk began.
	firstSeqs []uint64
	// scratch is the buffer in which a row is packed, to learn its length.
	scratch []byte
}

// chunk holds up to chunkRows rows with consecutive places in the table.
type chunk struct {
	slots []slot
	// packed has each row behind its length. A row that changes is appended again.
	packed []byte
	// live counts the slots that are in use, and wasted the packed rows that no slot refers to.
	live   int
	wasted int
	// baseTime is near the times at which the rows were stored. Those are packed relative to it.
	baseTime int64
	// minDue is at or before every due time in the chunk.
	minDue int64
}

// slot holds the fields of a row that searches and scans need, and says where the others are.
type slot struct {
	seq uint64
	due int64
	// queue is zero once the row has been removed.
	queue queue.ID
	// offset is the row's position in chunk.packed.
	offset uint32
}

func (s *slot) inUse() bool { return s.queue != 0 }

// Empty reports whether the table has no rows.
func (t *Table) Empty() bool { return len(t.chunks) == 0 }

// Find returns the row with the given sequence.
func (t *Table) Find(seq uint64) (ref Ref, found bool) {
	if t.Empty() {
		return Ref{}, false
	}
	c := t.chunks[t.chunkFor(seq)]
	i := c.slotFor(seq)
	if i == len(c.slots) || c.slots[i].seq != seq || !c.slots[i].inUse() {
		return Ref{}, false
	}
	return Ref{chunk: c, slot: &c.slots[i]}, true
}

// chunkFor returns the position of the last chunk that begins at or before seq, or else 0.
func (t *Table) chunkFor(seq uint64) int {
	i, exact := slices.BinarySearch(t.firstSeqs, seq)
	if exact {
		return i
	}
	return max(i-1, 0)
}

// slotFor returns the position of the first slot whose sequence is at least seq.
func (c *chunk) slotFor(seq uint64) int {
	return sort.Search(len(c.slots), func(i int) bool { return c.slots[i].seq >= seq })
}

// Add stores a new row. Its sequence must be higher than that of every row before it.
func (t *Table) Add(row *model.Row, queueID queue.ID) {
	if t.Empty() || len(t.lastChunk().slots) == chunkRows {
		t.addChunk(row)
	}
	c := t.lastChunk()
	c.slots = append(c.slots, slot{})
	c.live++
	t.write(c, &c.slots[len(c.slots)-1], row, queueID)
}

func (t *Table) lastChunk() *chunk { return t.chunks[len(t.chunks)-1] }

// addChunk starts the chunk in which the given row will be the first.
func (t *Table) addChunk(first *model.Row) {
	next := &chunk{baseTime: first.Stored, minDue: model.Never}
	if !t.Empty() {
		// The full chunk gets a copy of the exact size, and the new chunk takes over the larger buffer.
		full := t.lastChunk()
		next.packed = full.packed[:0]
		full.packed = bytes.Clone(full.packed)
		next.slots = make([]slot, 0, chunkRows)
	}
	t.chunks = append(t.chunks, next)
	t.firstSeqs = append(t.firstSeqs, first.Seq)
}

// Update replaces the stored row that has the same sequence.
func (t *Table) Update(row *model.Row, queueID queue.ID) {
	ref, _ := t.Find(row.Seq)
	t.write(ref.chunk, ref.slot, row, queueID)
	ref.chunk.countWasted()
}

// write packs a row at the end of a chunk, and points a slot at it.
func (t *Table) write(c *chunk, s *slot, row *model.Row, queueID queue.ID) {
	t.scratch = pack(t.scratch[:0], row, c.baseTime)
	offset := c.appendPacked(t.scratch)
	*s = slot{seq: row.Seq, due: row.Due, queue: queueID, offset: offset}
	c.minDue = min(c.minDue, row.Due)
}

func (c *chunk) appendPacked(row []byte) (offset uint32) {
	offset = uint32(len(c.packed))
	c.packed = binary.AppendUvarint(c.packed, uint64(len(row)))
	c.packed = append(c.packed, row...)
	return offset
}

// Remove deletes a row that the table has.
func (t *Table) Remove(seq uint64) {
	ref, _ := t.Find(seq)
	ref.slot.queue = 0
	ref.chunk.live--
	if ref.chunk.live > 0 {
		ref.chunk.countWasted()
		return
	}
	i := t.chunkFor(seq)
	t.chunks = slices.Delete(t.chunks, i, i+1)
	t.firstSeqs = slices.Delete(t.firstSeqs, i, i+1)
}

// countWasted notes that a packed row is no longer used. Once most of the chunk's packed rows are
// unused, it copies the others to a new buffer.
func (c *chunk) countWasted() {
	c.wasted++
	if c.wasted <= max(c.live, minWasted) {
		return
	}
	old := *c
	c.slots = make([]slot, 0, c.live)
	c.packed = make([]byte, 0, len(old.packed)/2)
	c.wasted = 0
	for _, s := range old.slots {
		if s.inUse() {
			s.offset = c.appendPacked(old.packedAt(s.offset))
			c.slots = append(c.slots, s)
		}
	}
}

// Range yields the rows whose sequences lie from first through last, in order.
func (t *Table) Range(first, last uint64) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for _, c := range t.chunks[t.chunkFor(first):] {
			for i := c.slotFor(first); i < len(c.slots); i++ {
				s := &c.slots[i]
				if s.seq > last {
					return
				}
				if s.inUse() && !yield(Ref{chunk: c, slot: s}) {
					return
				}
			}
		}
	}
}

// Scan is a visit to every row, made in short steps. The table may change between the steps. A row
// that is there throughout is visited exactly once.
type Scan struct {
	// Skip reports whether a whole chunk of rows can be passed over. No row in the chunk is due before
	// bound.Due, and none has a sequence below bound.Seq.
	Skip func(bound queue.Key) bool
	// Visit is called for each of the other rows, in order of sequence.
	Visit func(Ref)
	// ExceptQueue, unless it is zero, is a queue whose rows are not visited.
	ExceptQueue queue.ID
}

// Step visits up to ScanRows rows, beginning at the sequence from. It returns the sequence at which
// the next step begins, or zero if the scan is complete.
func (t *Table) Step(scan Scan, from uint64) (next uint64) {
	visitedChunks := 0
	for _, c := range t.chunks[t.chunkFor(from):] {
		firstSeq := c.slots[0].seq
		if scan.Skip(queue.Key{Due: c.minDue, Seq: firstSeq}) {
			continue
		}
		if visitedChunks == scanChunks {
			return firstSeq
		}
		visitedChunks++

		// Removing or moving a row leaves minDue too early. A scan sees every row, so it corrects that.
		c.minDue = model.Never
		for i := range c.slots {
			s := &c.slots[i]
			if !s.inUse() {
				continue
			}
			c.minDue = min(c.minDue, s.due)
			if s.queue != scan.ExceptQueue && s.seq >= from {
				scan.Visit(Ref{chunk: c, slot: s})
			}
		}
	}
	return 0
}
