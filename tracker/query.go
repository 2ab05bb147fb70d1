package tracker

import (
	"cmp"
	"math"
	"slices"

	"github.com/google/btree"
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

// Page selects live messages for List.
type Page struct {
	Subject func(subject string) bool
	Tag     string // empty for any
	// The page starts after this due time and sequence.
	AfterDue int64
	AfterSeq uint64
	Limit    int
}

// List returns a page of the live messages, by due time and then arrival.
func (t *Tracker) List(page Page) []Message {
	after := place{due: page.AfterDue, seq: page.AfterSeq}
	best := btree.NewG(btreeDegree, place.less)
	last := place{due: Never} // the page's end, once it is full
	offer := func(it *item) {
		p := place{due: it.Due, seq: it.Seq}
		if it.State != Pending || !after.less(p) || page.Tag != "" && !slices.Contains(it.Tags, page.Tag) {
			return
		}
		if best.ReplaceOrInsert(p); best.Len() > page.Limit {
			best.DeleteMax()
			last, _ = best.Max()
		}
	}
	for _, it := range t.out {
		if page.Subject(it.Subject) {
			offer(it)
		}
	}
	t.queue.turns.Ascend(func(next turn) bool {
		if next.lane.subject != DeadLane && page.Subject(next.lane.subject) {
			t.queue.walk(next.lane, after.due, after.seq, func(p place) bool {
				offer(t.items[p.seq])
				return place{due: p.due, seq: p.seq}.less(last)
			})
		}
		return next.at <= max(last.due, t.queue.latestHold)
	})
	messages := make([]Message, 0, best.Len())
	best.Ascend(func(p place) bool {
		messages = append(messages, t.items[p.seq].snapshot())
		return true
	})
	return messages
}

// Stats counts a partition's messages.
type Stats struct {
	Pending int // not ended, whether waiting or releasing
	Overdue int // of those, due by the time given
	NextDue int64
	// Ended counts the endings since the start of the log, by State.
	Ended [Dead + 1]uint64
	// Refusing counts the lanes whose target refuses. Refusals has the oldest few.
	Refusing int
	Refusals []Refusal
}

// Refusal describes a lane whose target refuses.
type Refusal struct {
	Lane    string
	Since   int64
	Reason  string
	Waiting int
}

// Stats counts as of a time. It takes as long as there are overdue messages.
func (t *Tracker) Stats(asOf int64, maxRefusals int) Stats {
	s := Stats{Pending: t.pending, NextDue: Never, Ended: t.ended, Refusing: len(t.queue.troubled)}
	for _, it := range t.out {
		if it.State == Pending && it.Due <= asOf {
			s.Overdue++
		}
	}
	t.queue.turns.Ascend(func(next turn) bool {
		if next.lane.subject == DeadLane {
			return true
		}
		t.queue.walk(next.lane, math.MinInt64, 0, func(p place) bool {
			s.NextDue = min(s.NextDue, p.due)
			if p.due <= asOf {
				s.Overdue++
			}
			return p.due <= asOf
		})
		return next.at <= max(asOf, t.queue.latestHold)
	})
	for _, l := range t.queue.troubled {
		s.Refusals = append(s.Refusals, Refusal{Lane: l.subject, Since: l.trouble.since, Reason: l.trouble.reason, Waiting: l.queued + l.out})
	}
	slices.SortFunc(s.Refusals, func(a, b Refusal) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Lane, b.Lane))
	})
	s.Refusals = s.Refusals[:min(len(s.Refusals), maxRefusals)]
	return s
}
