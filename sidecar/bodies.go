package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// lead is how long before its due time a body is fetched.
	lead = int64(2 * time.Second)
	// lookahead is how many messages' bodies are fetched ahead.
	lookahead = 4 * batchMessages
)

// prefetch has the bodies of the next messages fetched, and returns when to be called again.
func (d *dispatcher) prefetch() (wake int64) {
	if !d.shelf.HasPages() {
		return tracker.Never
	}
	now := d.clock.now()
	if now < d.prefetchAt && d.taken < lookahead/2 {
		return d.prefetchAt
	}
	if next := d.tracker.NextTurn(tracker.Pick{}); next > now+lead {
		if next == tracker.Never {
			return next
		}
		return next - lead
	}
	d.shelf.Prefetch(d.tracker.Upcoming(now+lead, lookahead))
	d.prefetchAt, d.taken = now+lead/4, 0
	return d.prefetchAt
}

// withBodies shortens a run to the messages whose bodies are at hand. With none, its lane waits for them.
func (d *dispatcher) withBodies(due *tracker.Run) []codec.Body {
	// A run of a series that has no retries left goes straight to the dead letters.
	if due.Lapsed && !slices.ContainsFunc(due.Messages, recurs) {
		return make([]codec.Body, len(due.Messages))
	}
	bodies := d.shelf.Bodies(due.Messages)
	if due.Messages, d.taken = due.Messages[:len(bodies)], d.taken+len(bodies); len(bodies) == 0 {
		d.unfetched[due.Lane] = true
	}
	return bodies
}

// onBodies lets the lanes that waited try again.
func (p *partition) onBodies() {
	if p.owner != nil {
		clear(p.owner.unfetched)
	}
}

// aside does the shelf's slow work on another goroutine.
func (p *partition) aside(ctx context.Context, work checkpoint.Work) {
	p.helpers.Go(func() {
		then := work(ctx)
		p.mail.Put(func() {
			if then(); p.failure == nil && ctx.Err() == nil {
				p.failure = p.shelf.Failure()
			}
			p.onBodies()
		})
	})
}
