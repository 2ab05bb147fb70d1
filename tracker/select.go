package tracker

import (
	"cmp"
	"slices"
)

func isBeyond(s *Selector, due int64) bool { return s.DueBefore != 0 && due >= s.DueBefore }

// test is good for one step, in which no lane changes.
func testOf(s *Selector, t *Partition) func(*chunk, *slot) bool {
	var verdicts [256]struct {
		lane    uint32
		matches bool
	}
	return func(c *chunk, slot *slot) bool {
		if slot.due < s.DueFrom || isBeyond(s, slot.due) || s.Tag != "" && !c.unpacker(slot).rowHasTag(s.Tag) {
			return false
		}
		if s.IDPrefix != "" && slot.seq != s.Seq && !c.unpacker(slot).rowIDBegins(s.IDPrefix) || s.Recurring && !c.unpacker(slot).rowRecurs() {
			return false
		}
		verdict := &verdicts[uint8(slot.lane)]
		if verdict.lane != slot.lane {
			verdict.lane, verdict.matches = slot.lane, s.Subject(t.queue.byID[slot.lane].subject)
		}
		return verdict.matches
	}
}

// Sweep finds the live messages in the order of their arrival, in which a move changes nothing.
type Sweep struct {
	Selector
	// It looks from the sequence Next through UpTo, and stops at about Limit messages.
	Next, UpTo uint64
	Limit      int

	// Seqs is the result, once Step has reported true. Next is then where to go on, or zero at the end.
	Seqs []uint64
}

// Step does a little of the work.
func (s *Sweep) Step(t *Partition) (done bool) {
	scan, matches := scan{from: s.Next}, testOf(&s.Selector, t)
	done = scan.step(t, func(minDue int64, firstSeq uint64) bool { return firstSeq > s.UpTo || isBeyond(&s.Selector, minDue) }, func(c *chunk, slot *slot) {
		if slot.seq <= s.UpTo && matches(c, slot) {
			s.Seqs = append(s.Seqs, slot.seq)
		}
	})
	if s.Next = scan.from; done {
		s.Next = 0
	}
	return done || len(s.Seqs) >= s.Limit
}

// Listing finds a page of the live messages, by due time and then arrival.
type Listing struct {
	Selector
	// The page starts after this due time and sequence.
	AfterDue int64
	AfterSeq uint64
	Limit    int

	// Messages is the page, once Step has reported true.
	Messages []Message

	scan scan
	// end is the last place on the page, once that is full.
	end *place
}

// Step does a little of the work.
func (l *Listing) Step(t *Partition) (done bool) {
	matches := testOf(&l.Selector, t)
	beyond := func(due int64, seq uint64) bool {
		return isBeyond(&l.Selector, due) || l.end != nil && l.end.less(place{due, seq})
	}
	offer := func(c *chunk, s *slot) {
		if (place{l.AfterDue, l.AfterSeq}).less(place{s.due, s.seq}) && !beyond(s.due, s.seq) && matches(c, s) {
			it := item{Row: t.unpack(c, s), out: t.out[s.seq] != nil}
			if l.Messages = append(l.Messages, it.snapshot()); len(l.Messages) == 2*l.Limit {
				l.keepFirst()
			}
		}
	}
	if done = l.Tag != "" && l.scan.from == 0 && t.index.fewWithTag(l.Tag); done {
		for _, seq := range t.withTag("", l.Tag) {
			offer(t.table.find(seq))
		}
	} else {
		done = l.scan.step(t, beyond, offer)
	}
	if done {
		l.keepFirst()
	}
	return done
}

func (l *Listing) keepFirst() {
	slices.SortFunc(l.Messages, func(a, b Message) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq)) })
	if len(l.Messages) >= l.Limit {
		l.Messages = l.Messages[:l.Limit]
		l.end = &place{l.Messages[l.Limit-1].Due, l.Messages[l.Limit-1].Seq}
	}
}
