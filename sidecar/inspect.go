package sidecar

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/tracker"
)

// Inspect implements service.Partition. It lets the settles in hand reach the log first, so that
// whoever has received a message is not told that it is still leaving.
func (p *partition) Inspect(ctx context.Context, after uint64, look func(*tracker.Tracker) (done bool)) error {
	var recorded func() bool
	var done bool
	if err := p.await(ctx, func() bool {
		if recorded == nil && p.owner != nil {
			recorded = p.owner.settleNow()
		}
		if p.tracker.Applied() < after || recorded != nil && !recorded() && p.trouble.Load() == nil && !p.shelf.Overfull() {
			return false
		}
		done = look(p.tracker)
		return true
	}); err != nil || done {
		return err
	}
	// One long look at a time. With every core busy, Go is slow to notice what the network has brought.
	if err := p.looking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.looking.Release(1)
	return p.await(ctx, func() bool {
		if p.tracker.AwaitsPast() {
			p.keeper.wantsPast = true
			return false
		}
		if look(p.tracker) {
			return true
		}
		p.mail.Ready.Raise()
		p.scanning = true
		return false
	})
}

// Fetch implements service.Partition.
func (p *partition) Fetch(ctx context.Context, subject, id string) (m tracker.Message, body *codec.Body, err error) {
	err = p.await(ctx, func() bool {
		if m, _ = p.tracker.Get(subject, id); m.State != tracker.Pending && m.State != tracker.Releasing {
			return true
		}
		if p.shelf.Behind() {
			return false
		}
		if bodies := p.shelf.Bodies([]tracker.Message{m}); len(bodies) > 0 {
			body = &bodies[0]
		}
		return body != nil
	})
	return m, body, err
}

// Extract implements service.Partition.
func (p *partition) Extract(ctx context.Context, after uint64, sweep *tracker.Sweep, budget int) (extract *checkpoint.Extract, err error) {
	err = p.Inspect(ctx, after, func(t *tracker.Tracker) bool {
		if p.shelf.Behind() {
			return true
		}
		// In the sweep's last step, so that no message can be replaced between the two.
		if sweep.Step(t) {
			extract = p.shelf.Extract(sweep.Seqs, sweep.Next, budget)
		}
		return extract != nil
	})
	if err == nil && extract == nil {
		err = service.ErrMoved
	}
	return extract, err
}
