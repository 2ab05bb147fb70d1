package tracker

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A tracker's whole state is its Head, its Rows, its Holds and its Endings. A Restorer and a
// Past put them together again.

// Head returns a copy.
func (t *Partition) Head() Head {
	h := Head{
		Now: t.now, Applied: t.applied, LastRecord: t.lastRecord, Epoch: t.epoch, Claim: t.claim, ClaimedAt: t.claimedAt,
		Ended: t.ended, Forgotten: t.history.first, Pauses: t.queue.pauses, Sources: t.sources,
	}
	numbers := map[*question]int{}
	for _, seq := range slices.Sorted(maps.Keys(t.out)) {
		out := Out{Seq: seq, ReleasedAt: t.out[seq].releasedAt}
		for _, a := range t.out[seq].deferred {
			if a.question != nil && numbers[a.question] == 0 {
				h.Questions = append(h.Questions, a.question.Answer)
				numbers[a.question] = len(h.Questions)
			}
			out.Deferred = append(out.Deferred, Deferred{Kind: uint8(a.kind), Question: numbers[a.question], Due: a.due, Unpinned: a.unpinned})
		}
		h.Out = append(h.Out, out)
	}
	for _, l := range t.queue.troubled.m {
		h.Troubles = append(h.Troubles, Trouble{Lane: l.subject, Since: l.trouble.since, Last: l.trouble.last, NotBefore: l.notBefore, Reason: l.trouble.reason})
	}
	slices.SortFunc(h.Troubles, func(a, b Trouble) int { return cmp.Compare(a.Lane, b.Lane) })
	return h
}

// Empty reports whether no message has anywhere left to go.
func (t *Partition) Empty() bool { return len(t.table.chunks) == 0 }

// Rows yields the rows from one sequence through another, in order.
func (t *Partition) Rows(first, last uint64) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, c := range t.table.chunks[t.table.chunkAt(first):] {
			for i := c.from(first); i < len(c.slots); i++ {
				if s := &c.slots[i]; s.seq > last || s.lane != 0 && !yield(t.unpack(c, s)) {
					return
				}
			}
		}
	}
}

// SizeOf gives the Size of a row, if there is one.
func (t *Partition) SizeOf(seq uint64) (size int, found bool) {
	c, s := t.table.find(seq)
	if s == nil {
		return 0, false
	}
	u := c.unpacker(s)
	return int(u.uint()), true
}

// Restorer makes a tracker of the parts of another.
type Restorer struct {
	t       *Partition
	head    *Head
	rows    int
	lastRow uint64
}

// NewRestorer begins with the head, and with about how many rows are to come.
func NewRestorer(config model.TrackerConfig, h *Head, rows int) *Restorer {
	t := NewPartition(config)
	t.now, t.applied, t.lastRecord, t.epoch, t.claim, t.claimedAt, t.ended = h.Now, h.Applied, h.LastRecord, h.Epoch, h.Claim, h.ClaimedAt, h.Ended
	t.queue.pauses, t.sources = h.Pauses, h.Sources
	return &Restorer{t: t, head: h, rows: rows}
}

// AddRow takes the rows in order. It reports false for one that no tracker could have had there.
func (b *Restorer) AddRow(r *Row) bool {
	if r.Seq <= b.lastRow || r.Seq > b.head.Applied || r.State != Dead && (r.State != Pending || r.Subject == DeadLane) {
		return false
	}
	// If the first has an ID, most will. Growing the index step by step would take longer than filling it.
	if b.lastRow == 0 && r.OwnsID() {
		b.t.index.byID = shrinking[uint64, uint64]{m: make(map[uint64]uint64, b.rows), peak: b.rows}
	}
	b.lastRow = r.Seq
	b.t.admit(&item{Row: *r})
	return true
}

// AddHold takes the holds in any order.
func (b *Restorer) AddHold(h Hold) { b.t.holds.extend(keyOf(h), h.Until) }

// Tracker ends the building.
func (b *Restorer) Finish() *Partition {
	t, h := b.t, b.head
	var endings uint64
	for _, count := range h.Ended {
		endings += count
	}
	if t.history.first, t.history.next = endings, endings; h.Forgotten < endings {
		t.awaited = &awaited{from: h.Forgotten, upTo: endings}
	}
	t.holds.forget(t.now)

	questions := make([]*question, 1+len(h.Questions))
	for i, answer := range h.Questions {
		questions[1+i] = &question{Answer: answer}
	}
	for _, out := range h.Out {
		if it := t.item(out.Seq); it != nil && !it.out {
			t.letOut(it)
			it.releasedAt = out.ReleasedAt
			for _, d := range out.Deferred {
				t.postpone(it, action{kind: actionKind(d.Kind), question: questions[d.Question], due: d.Due, unpinned: d.Unpinned})
			}
		}
	}
	for _, trouble := range h.Troubles {
		if l := t.queue.lanes.m[trouble.Lane]; l != nil {
			t.queue.park(l, trouble.Last, &Fault{Text: trouble.Reason})
			l.trouble.since, l.notBefore = trouble.Since, trouble.NotBefore
		}
	}
	reset(t.finish())
	return t
}
