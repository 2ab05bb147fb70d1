package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Outcome is a plan before and after a change.
type Outcome struct{ Before, After *Plan }

// Transfer is a partition that goes from one instance to another. Either is empty for none.
type Transfer struct {
	Partition int    `json:"partition"`
	From      string `json:"from"`
	To        string `json:"to"`
}

// Transfers lists what the change moves.
func (o Outcome) Transfers() []Transfer {
	transfers := []Transfer{}
	for partition, slot := range o.After.Slots {
		if from := o.Before.Slots[partition].Next; from != slot.Next {
			transfers = append(transfers, Transfer{partition, from, slot.Next})
		}
	}
	return transfers
}

// Try returns what a change would do, and stores nothing.
func (s Store) Try(ctx context.Context, change Change) (Outcome, error) {
	before, err := s.Read(ctx)
	if err != nil {
		return Outcome{}, err
	}
	after := before.clone()
	if _, err := change(after); err != nil {
		return Outcome{}, err
	}
	after.settle()
	return Outcome{before, after}, nil
}

// Apply stores a change, and returns once each partition that it moves is worked on by its new owner,
// or at once if no instance is running. It fails if a later change undoes it before then.
func (s Store) Apply(ctx context.Context, change Change) (o Outcome, err error) {
	var inForce func(*Plan) bool
	if o.Before, o.After, _, err = s.update(ctx, func(p *Plan) (_ *Plan, err error) {
		if p == nil {
			return nil, ErrNoPlan
		}
		if inForce, err = change(p); err == nil {
			p.settle()
		}
		return p, err
	}); isBucketMissing(err) {
		return o, ErrNoPlan
	} else if err != nil {
		return o, err
	}
	return o, s.await(ctx, o, inForce)
}

func (s Store) await(ctx context.Context, o Outcome, inForce func(*Plan) bool) error {
	plan, backoff := o.After, wait.Backoff{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for lookAt := time.Now(); ; {
		if !inForce(plan) || len(plan.Slots) != len(o.After.Slots) {
			return problem.New(codeReplaced, "the change was stored as version %d, but version %d replaced it before its moves were done; see \"delayer assign show\"",
				o.After.Version, plan.Version)
		}
		var open []int
		for _, t := range o.Transfers() {
			if !plan.Slots[t.Partition].arrived() {
				open = append(open, t.Partition)
			}
		}
		if open == nil {
			return nil
		}
		// The dead are taken out of the plan by the living, if there are any.
		if time.Now().After(lookAt) {
			if silent, err := s.silent(ctx, plan); err == nil && len(silent) == len(plan.Seats) {
				return nil
			}
			lookAt = time.Now().Add(lease)
		}
		if !backoff.Sleep(ctx) {
			return problem.New(codeUnfinished, "the change is stored as version %d and goes on, but partitions %s have not moved yet: %s; see \"delayer assign show\"",
				o.After.Version, Ranges(open), plan.Slots[open[0]].progress())
		}
		if later, err := s.Read(ctx); err == nil {
			plan = later
		}
	}
}

// progress says what a partition that has not arrived is waiting for.
func (s Slot) progress() string {
	switch {
	case s.Next != "" && !s.Warm:
		return fmt.Sprintf("instance %s is warming up", s.Next)
	case s.Owner != s.Next:
		return fmt.Sprintf("instance %s is finishing what it has in hand", s.Owner)
	}
	return fmt.Sprintf("instance %s is taking over", s.Next)
}

// silent lists the instances of a plan whose leases have run out.
func (s Store) silent(ctx context.Context, p *Plan) (ids []string, _ error) {
	stream, err := s.js.Stream(ctx, s.kv.Stream)
	if err != nil {
		return nil, err
	}
	for _, seat := range p.Seats {
		beat, err := s.get(ctx, memberRoot+seat.ID)
		if err != nil {
			return nil, err
		}
		if beat.Data == nil || stream.CachedInfo().TimeStamp.Sub(beat.Time) > lease {
			ids = append(ids, seat.ID)
		}
	}
	return ids, nil
}
