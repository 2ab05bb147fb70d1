package fleet

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Describe returns a report on the current plan and its members.
func (s Store) Describe(ctx context.Context) (assignment.Report, error) {
	plan, err := s.Read(ctx)
	if err != nil {
		return assignment.Report{}, err
	}
	silent, err := s.silentMembers(ctx, plan)
	return plan.Report(silent), err
}

// Try returns what a change would do, and stores nothing.
func (s Store) Try(ctx context.Context, change assignment.Change) (assignment.Outcome, error) {
	before, err := s.Read(ctx)
	if err != nil {
		return assignment.Outcome{}, err
	}
	after := before.Clone()
	if _, err := applyChange(after, change); err != nil {
		return assignment.Outcome{}, err
	}
	return assignment.Outcome{Before: before, After: after}, nil
}

// Apply stores a change, and waits until each partition that it moves has a working owner. If no
// instance is running, Apply does not wait. It fails if a later change undoes this one before the
// handovers are done, or if the context ends first.
func (s Store) Apply(ctx context.Context, change assignment.Change) (assignment.Outcome, error) {
	var inForce inForceFunc
	outcome, _, err := s.update(ctx, func(plan *assignment.Plan) (*assignment.Plan, error) {
		if plan == nil {
			return nil, assignment.ErrNoPlan
		}
		var err error
		inForce, err = applyChange(plan, change)
		return plan, err
	})
	if isBucketMissing(err) {
		return outcome, assignment.ErrNoPlan
	}
	if err != nil {
		return outcome, err
	}
	return outcome, s.awaitHandovers(ctx, outcome, inForce)
}

// awaitHandovers polls the plan until the partitions that a stored change moves have arrived.
func (s Store) awaitHandovers(ctx context.Context, outcome assignment.Outcome, inForce inForceFunc) error {
	plan := outcome.After
	backoff := wait.Backoff{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	nextLivenessCheck := time.Now()
	for {
		if !inForce(plan) || len(plan.Slots) != len(outcome.After.Slots) {
			return problem.New(assignment.CodeReplaced, "the change was stored as version %d, "+
				`but version %d replaced it before its moves were done; see "delayer assign show"`,
				outcome.After.Version, plan.Version)
		}
		moving := stillMoving(plan, outcome.Transfers())
		if len(moving) == 0 {
			return nil
		}

		// Only a live member removes dead members from the plan. If all are dead, nothing will move.
		if time.Now().After(nextLivenessCheck) {
			silent, err := s.silentMembers(ctx, plan)
			if err == nil && len(silent) == len(plan.Members) {
				return nil
			}
			nextLivenessCheck = time.Now().Add(leaseDuration)
		}

		if !backoff.Sleep(ctx) {
			return problem.New(assignment.CodeUnfinished, "the change is stored as version %d and goes on, "+
				`but partitions %s have not moved yet: %s; see "delayer assign show"`,
				outcome.After.Version, assignment.Ranges(moving), plan.Slots[moving[0]].Progress())
		}
		// A failed read is tried again after the next pause.
		if later, err := s.Read(ctx); err == nil {
			plan = later
		}
	}
}

// stillMoving lists the transferred partitions whose handover is not done in this plan.
func stillMoving(plan *assignment.Plan, transfers []assignment.Transfer) []int {
	var moving []int
	for _, transfer := range transfers {
		if plan.Slots[transfer.Partition].Moving() {
			moving = append(moving, transfer.Partition)
		}
	}
	return moving
}
