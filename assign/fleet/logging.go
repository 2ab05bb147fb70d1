package fleet

import (
	"log/slog"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// planLog reports what the plan means for one member: in log lines, and by calling onSteady. It
// remembers what it last reported, so that each change is reported once. The member's loop
// goroutine owns it.
type planLog struct {
	id       string
	logger   *slog.Logger
	seed     assignment.Seed
	onSteady func(partitions []int)

	joined      bool
	lastIndexes []int
	lastWaiting string
	lastShare   []int
}

// observe reports what has changed for the member since the last plan.
func (l *planLog) observe(plan *assignment.Plan) {
	self := plan.Member(l.id)
	if self == nil || self.Leaving {
		l.lastShare = nil
		return
	}

	if !l.joined && overridesSeed(plan, l.seed) {
		l.logger.Info(`the stored count and mapping apply, not this instance's; "delayer assign scale" changes them`,
			"count", plan.Count, "mapping", plan.Mapping)
	}
	l.joined = true

	if len(self.Held) > 0 && !slices.Equal(self.Held, l.lastIndexes) {
		l.logger.Info("holding", "index", assignment.Ranges(self.Held), "count", plan.Count)
	}
	l.lastIndexes = self.Held

	waiting := plan.Waiting(l.id)
	if waiting != "" && waiting != l.lastWaiting {
		l.logger.Info("standing by", "because", waiting)
	}
	l.lastWaiting = waiting

	share := steadyShare(plan, l.id)
	if len(share) > 0 && !slices.Equal(share, l.lastShare) {
		l.onSteady(share)
	}
	l.lastShare = share
}

// overridesSeed reports whether the plan has another count or mapping than the seed asks for.
func overridesSeed(plan *assignment.Plan, seed assignment.Seed) bool {
	otherCount := seed.Count != 0 && seed.Count != plan.Count
	otherMapping := seed.Mapping != "" && seed.Mapping != plan.Mapping
	return otherCount || otherMapping
}

// steadyShare returns a member's partitions, or nil while any partition is moving to or from it.
func steadyShare(plan *assignment.Plan, id string) []int {
	for _, slot := range plan.Slots {
		if slot.Moving() && (slot.Next == id || slot.Owner == id) {
			return nil
		}
	}
	return plan.Share(id)
}
