package partition

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/tracker"
)

// The methods in this file let other goroutines read the partition's state. They change no message.

// LastQueuedSeq implements service.Partition.
func (p *Partition) LastQueuedSeq() uint64 { return p.feed.LastSeq() }

// Inspect implements service.Partition.
func (p *Partition) Inspect(ctx context.Context, after uint64, look func(*tracker.Partition) (done bool)) error {
	var settles settleWait
	var done bool
	err := p.await(ctx, func() bool {
		settled := settles.check(p)
		if !settled || p.tracker.Applied() < after {
			return false
		}
		done = look(p.tracker)
		return true
	})
	if err != nil || done {
		return err
	}
	return p.scan(ctx, look)
}

// settleWait holds a query back until the settles that were waiting at its start are in the log.
// Otherwise someone who has received a message could be told that it is still being released.
type settleWait struct {
	started bool
	mark    dispatch.SettleMark
}

// check reports whether the wait is over. It runs on the partition's goroutine.
func (w *settleWait) check(p *Partition) bool {
	if !p.Owns() {
		return true
	}
	if !w.started {
		w.started = true
		w.mark = p.dispatcher.HurrySettles()
	}
	// While no record can be written or read back, the query would wait in vain.
	stuck := p.WriteProblem() != "" || !p.canRead()
	return stuck || p.dispatcher.SettlesWritten(w.mark)
}

// scan continues a long query. It calls look once in each step, so that deliveries go on in between.
func (p *Partition) scan(ctx context.Context, look func(*tracker.Partition) (done bool)) error {
	if err := p.shared.Scans.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.shared.Scans.Release(1)
	return p.await(ctx, func() bool {
		if p.tracker.AwaitsHistory() {
			p.checkpointer.RequestHistory()
			return false
		}
		if look(p.tracker) {
			return true
		}
		p.scanning = true
		p.events.Ready.Raise()
		return false
	})
}

// Fetch implements service.Partition.
func (p *Partition) Fetch(ctx context.Context, subject, id string) (m model.Message, body *codec.Body, err error) {
	err = p.await(ctx, func() bool {
		m, _ = p.tracker.Get(subject, id)
		if m.State != model.Pending && m.State != model.Releasing {
			return true
		}
		if p.bodies.Behind() {
			return false
		}
		bodies := p.bodies.Bodies([]model.Message{m})
		if len(bodies) == 0 {
			return false // Its page is being fetched.
		}
		body = &bodies[0]
		return true
	})
	return m, body, err
}

// Extract implements service.Partition.
func (p *Partition) Extract(ctx context.Context, after uint64, sweep *model.Sweep, budget int) (*checkpoint.Extract, error) {
	var extract *checkpoint.Extract
	err := p.Inspect(ctx, after, func(t *tracker.Partition) bool {
		if p.bodies.Behind() {
			return true
		}
		if !t.StepSweep(sweep) {
			return false
		}
		// This is the same step as the sweep's last, so no message can be replaced between the two.
		extract = p.bodies.Extract(sweep.Seqs, sweep.Next, budget)
		return true
	})
	if err == nil && extract == nil {
		return nil, service.ErrMoved
	}
	return extract, err
}

// quiesce waits until the partition has applied the whole log, and has tried and settled every message
// that is due. It returns the next due time among the subjects whose targets do not refuse.
func (p *Partition) quiesce(ctx context.Context) (nextDue int64, _ error) {
	logEnd, err := p.shared.Streams.Log.Last(ctx, p.number, "")
	if err != nil {
		return 0, err
	}
	refusing := func(subject string) bool {
		_, refusing := p.tracker.Refusal(subject)
		return refusing
	}
	err = p.await(ctx, func() bool {
		if p.tracker.Applied() < logEnd || !p.Owns() {
			return false
		}
		p.dispatcher.HurrySettles()
		if !p.dispatcher.Idle() {
			return false
		}
		nextDue = p.tracker.NextReady(model.QueueFilter{Busy: refusing})
		return true
	})
	return nextDue, err
}
