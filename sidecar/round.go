package sidecar

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	batchMessages = 512
	batchBytes    = 1 << 20
	// maxPreparing bounds the lanes that wait for a page, a processor or a lookup.
	maxPreparing = 1024
)

// dispatcher runs the rounds of one epoch, on the partition's goroutine. A run of one lane's
// messages goes through
//
//	take → prepare → barrier → release record → read back → send → settle record
//
// and its lane is busy until the read-back. Different lanes can be at different stages.
type dispatcher struct {
	*partition
	epoch uint64
	// ctx ends with the epoch.
	ctx  context.Context
	stop context.CancelFunc

	// unfetched are the lanes that wait for a page. taken counts the messages since the last prefetch.
	unfetched  map[string]bool
	taken      int
	prefetchAt int64

	busy      map[string]bool
	preparing int
	prepared  []*run // waiting for the next barrier
	atBarrier bool
	cleared   []*run // waiting for the next record
	written   *written
	// notBefore holds off the next round while the log's clock is behind the bucket's.
	notBefore int64
	// wantsMark asks for a record, even an empty one.
	wantsMark bool

	share
	outbox
}

// run is a tracker.Run and what the round has found out about it.
type run struct {
	tracker.Run
	chain   *processor.Chain
	bodies  []codec.Body
	plans   []plan
	barrier int64
	ticket  *ticket
	weight  int
}

func (r *run) shorten(count int) {
	r.Messages, r.bodies, r.plans = r.Messages[:count], r.bodies[:count], r.plans[:count]
}

// target is where a message goes.
func (r *run) target(i int) string {
	if processed := r.plans[i].processed; processed != nil {
		return processed.Subject
	}
	return r.Lane
}

func newDispatcher(ctx context.Context, p *partition, epoch uint64) *dispatcher {
	d := &dispatcher{partition: p, epoch: epoch, unfetched: map[string]bool{}, busy: map[string]bool{}, outbox: newOutbox()}
	d.ctx, d.stop = context.WithCancel(ctx)
	return d
}

// abandon ends the epoch at once.
func (d *dispatcher) abandon() {
	d.stop()
	d.window.withdraw(d)
	d.heedCall()
	d.unreserve()
	d.expireTickets(time.Now())
}

// step moves every run as far as it can go, and returns when to be called again at the latest.
func (d *dispatcher) step() (wake int64) {
	wake = d.take()
	d.passBarrier()
	wake = min(wake, d.writeRecord())
	// Last, so that the next round is under way while this one is published.
	d.sendReleased()
	if left, waiting := d.expireTickets(time.Now().Add(-stallTime)); waiting {
		wake = min(wake, d.clock.now()+int64(left))
	}
	return min(wake, d.prefetch())
}

func (d *dispatcher) take() (wake int64) {
	if d.atBarrier || len(d.cleared) > 0 {
		return tracker.Never
	}
	d.heedCall()
	defer d.unreserve()
	if d.draining || d.flying >= hardWindow || d.preparing+len(d.unfetched) >= maxPreparing || d.shelf.Behind() {
		return tracker.Never
	}
	now, started := d.clock.now(), time.Now()
	pick := tracker.Pick{Busy: func(lane string) bool { return d.busy[lane] || d.unfetched[lane] || d.heldUp(lane, started) }}
	if next := max(d.tracker.NextTurn(pick), d.notBefore); next > now {
		return next
	}
	var limit int
	if limit, pick.Fresh = d.room(); limit <= 0 {
		return tracker.Never
	}
	t, chain := &ticket{taken: started, express: pick.Fresh}, d.config.registry().Acquire()
	defer chain.Release()
	for _, due := range d.tracker.Due(now, limit, batchBytes*limit/batchMessages, pick) {
		if bodies := d.withBodies(&due); len(bodies) > 0 {
			r := &run{Run: due, bodies: bodies, chain: chain, ticket: t, weight: weigh(due.Messages)}
			d.busy[due.Lane], t.weight = true, t.weight+r.weight
			d.prepare(r)
		}
	}
	if d.issue(t); len(d.prepared) > 0 {
		return tracker.Never // the barrier's return calls again
	}
	return d.tracker.NextTurn(pick)
}
