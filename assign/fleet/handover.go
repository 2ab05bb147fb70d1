package fleet

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// advance is this instance's change to the plan. One that may be taken for dead makes none.
func (m *Member) advance(p *Plan) (*Plan, error) {
	now, held := m.held()
	if !held {
		return p, nil
	}
	switch seed := m.config.Seed; {
	case p != nil && seed.Group != "":
		if err := seed.Fits(p); err != nil {
			return nil, err
		}
	// The sidecar's partitions are its log's, and that may have been made anew.
	case p == nil || len(p.Slots) != seed.Partitions:
		p = seed.plan()
	}

	p.Seats = slices.DeleteFunc(p.Seats, m.isGone)
	if p.Seat(m.id) == nil {
		if len(p.Seats) >= maxSeats {
			return nil, fmt.Errorf("%d instances are running, which is the limit; stop one", maxSeats)
		}
		p.Seats = append(p.Seats, Seat{ID: m.id, Host: m.self().Host, Since: now, Auto: len(m.config.Wants) == 0, Wants: slices.Clone(m.config.Wants)})
	}
	p.Seat(m.id).Leaving = m.leaving.Load()
	p.settle()

	m.mu.Lock()
	defer m.mu.Unlock()
	for partition := range p.Slots {
		p.Slots[partition].advance(m.id, m.turns[partition].stage())
	}
	return p, nil
}

// Fits fails if a consumer group was begun on something else.
func (s Seed) Fits(p *Plan) error {
	if p.Stream != s.Stream || p.Subject != s.Subject || len(p.Slots) != s.Partitions {
		return provision.Unusable("the group reads %d partitions of %s on stream %s, not %d of %s on %s; give the same, or name another group",
			len(p.Slots), p.Subject, p.Stream, s.Partitions, s.Subject, s.Stream)
	}
	return nil
}

// stage is how far a turn has come.
type stage uint8

const (
	cold stage = iota
	warm
	granted
	working
)

func (t *Turn) stage() stage {
	switch {
	case t == nil || !t.warm.Load():
		return cold
	case !wait.Closed(t.granted):
		return warm
	case !t.working.Load():
		return granted
	}
	return working
}

// advance takes the steps of a move that are one instance's to take.
func (s *Slot) advance(id string, at stage) {
	// A turn that has lost the partition must end before the instance can get it back.
	if s.Next == id {
		s.Warm = at == warm || at >= granted && s.Owner == id
	}
	if s.Owner == id {
		if s.Working = at == working; s.Next != id && at < granted {
			s.Owner = ""
		}
	}
	if s.Owner == "" && s.Warm {
		s.Owner = s.Next
	}
}

// obey starts, grants, revokes or stops the turn at one partition.
func (m *Member) obey(ctx context.Context, group *errgroup.Group, p *Plan, partition int) {
	slot, turn, seat := p.Slots[partition], m.turns[partition], p.Seat(m.id)
	wanted := slot.Next == m.id || seat != nil && !seat.Leaving && slices.Contains(seat.Wants, slot.Index)
	switch at := turn.stage(); {
	case turn == nil:
		if wanted && !m.leaving.Load() {
			m.begin(ctx, group, partition)
		}
	case at >= granted && slot.Owner != m.id, at < granted && !wanted:
		turn.stop()
	case at >= granted && slot.Next != m.id && slot.Warm && !wait.Closed(turn.revoked):
		close(turn.revoked)
	case at == warm && slot.Owner == m.id && slot.Next == m.id:
		if _, held := m.held(); held {
			close(turn.granted)
		}
	}
}

func (m *Member) begin(ctx context.Context, group *errgroup.Group, partition int) {
	turn := &Turn{Partition: partition, member: m, granted: make(chan struct{}), revoked: make(chan struct{})}
	ctx, turn.stop = context.WithCancel(ctx)
	m.turns[partition] = turn
	group.Go(func() error {
		defer turn.tell(&turn.ended)
		defer turn.stop()
		if err := m.config.Work(ctx, turn); ctx.Err() == nil {
			return err
		}
		return nil
	})
}
