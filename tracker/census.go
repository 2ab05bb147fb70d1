package tracker

import (
	"cmp"
	"slices"
)

// Counts returns how many messages have not ended, and Stats.Ended. Unlike a Census it takes no time.
func (t *Partition) Counts() (pending int, ended [Dead + 1]uint64) { return t.pending, t.ended }

// Census takes the Stats as of a time.
type Census struct {
	AsOf        int64
	MaxRefusals int
	// Stats is whole once Step has reported true.
	Stats Stats

	scan scan
}

// Step does a little of the work.
func (c *Census) Step(t *Partition) (done bool) {
	s := &c.Stats
	if c.scan.from == 0 {
		s.NextDue, s.OldestDue = Never, Never
	}
	if !c.scan.step(t, func(minDue int64, _ uint64) bool { return minDue > c.AsOf && minDue >= s.NextDue }, func(_ *chunk, slot *slot) {
		if s.NextDue = min(s.NextDue, slot.due); slot.due > c.AsOf {
			return
		}
		if s.Overdue++; len(t.queue.pauses) > 0 && t.queue.byID[slot.lane].paused {
			s.Paused++
		} else {
			s.OldestDue = min(s.OldestDue, slot.due)
		}
	}) {
		return false
	}
	s.Pending, s.Overdue, s.Ended, s.Refusing = t.pending, min(s.Overdue, t.pending), t.ended, len(t.queue.troubled.m)
	s.Paused = min(s.Paused, s.Overdue)
	for _, l := range t.queue.troubled.m {
		refusal := Refusal{Lane: l.subject, Since: l.trouble.since, Reason: l.trouble.reason, Waiting: l.queued + l.out}
		if i, _ := slices.BinarySearchFunc(s.Refusals, refusal, oldestFirst); i < c.MaxRefusals {
			s.Refusals = slices.Insert(s.Refusals[:min(len(s.Refusals), c.MaxRefusals-1)], i, refusal)
		}
	}
	return true
}

func oldestFirst(a, b Refusal) int {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Lane, b.Lane))
}
