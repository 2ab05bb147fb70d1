package tracker

import (
	"cmp"
	"slices"
)

// Get returns the message that an ID names, live or from the history.
func (t *Tracker) Get(subject, id string) (Message, bool) {
	switch it, past := t.find(subject, id); {
	case it != nil:
		return it.snapshot(), true
	case past != nil:
		return past.message(), true
	}
	return Message{}, false
}

// scanChunks is how many chunks one step of a scan may look into.
const scanChunks = 4

// scan goes through the pending messages a short step at a time, so that a question about millions
// makes none of them late. The tracker may change between the steps. Each message that stays is seen once.
type scan struct{ from uint64 }

// step passes over the chunks for which skip, given a time that nothing in them is due before, reports true.
func (s *scan) step(t *Tracker, skip func(minDue int64, firstSeq uint64) bool, visit func(*chunk, *slot)) (done bool) {
	var deadLane uint32
	if l := t.queue.lanes.m[DeadLane]; l != nil {
		deadLane = l.id
	}
	budget := scanChunks
	for _, c := range t.table.chunks[t.table.chunkAt(s.from):] {
		if skip(c.minDue, c.slots[0].seq) {
			continue
		}
		if budget--; budget < 0 {
			s.from = c.slots[0].seq
			return false
		}
		c.minDue = Never
		for i := range c.slots {
			if slot := &c.slots[i]; slot.lane != 0 {
				if c.minDue = min(c.minDue, slot.due); slot.lane != deadLane && slot.seq >= s.from {
					visit(c, slot)
				}
			}
		}
	}
	return true
}

// Listing finds a page of the live messages, by due time and then arrival.
type Listing struct {
	Subject func(subject string) bool
	Tag     string // empty for any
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
func (l *Listing) Step(t *Tracker) (done bool) {
	var verdicts [256]struct {
		lane    uint32
		matches bool
	}
	beyond := func(due int64, seq uint64) bool { return l.end != nil && l.end.less(place{due, seq}) }
	offer := func(c *chunk, s *slot) {
		if !(place{l.AfterDue, l.AfterSeq}).less(place{s.due, s.seq}) || beyond(s.due, s.seq) || l.Tag != "" && !c.unpacker(s).rowHasTag(l.Tag) {
			return
		}
		verdict := &verdicts[uint8(s.lane)]
		if verdict.lane != s.lane {
			verdict.lane, verdict.matches = s.lane, l.Subject(t.queue.byID[s.lane].subject)
		}
		if verdict.matches {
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
