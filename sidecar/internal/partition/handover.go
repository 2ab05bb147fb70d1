package partition

import (
	"context"
	"errors"
	"time"
)

const (
	// DrainTimeout is longer than the wait for a silent target, and shorter than the 10 s after which a
	// supervisor usually kills a process.
	DrainTimeout = 8 * time.Second

	// A partition is warm once it takes less than warmLag to reach the log's end, or after warmTries.
	warmLag   = 20 * time.Millisecond
	warmTries = 4
)

// followPlacement takes the partition through its time at this instance: it warms up, waits for the
// grant, and drains when the next owner is ready. It runs beside the partition's goroutine.
func (p *Partition) followPlacement() {
	defer p.stop()
	if err := p.warmUp(); err != nil {
		return
	}
	if !p.placement.Await(p.ctx) {
		return
	}
	p.events.Put(granted{})

	select {
	case <-p.placement.Revoked():
		ctx, stop := context.WithTimeout(p.ctx, DrainTimeout)
		defer stop()
		p.drain(ctx)
	case <-p.ctx.Done():
	}
}

// warmUp returns once the partition could be claimed with no delay. While another instance is still
// dispatching, there is time to read what has arrived since the load, too.
func (p *Partition) warmUp() error {
	logEnd := p.loadedLogEnd
	for try := 1; ; try++ {
		started := time.Now()
		if err := p.await(p.ctx, func() bool { return p.readyAt(logEnd) }); err != nil {
			return err
		}
		keepingUp := try > 1 && time.Since(started) < warmLag
		if !p.placement.OwnedElsewhere() || keepingUp || try == warmTries {
			return nil
		}
		if last, err := p.shared.Streams.Log.Last(p.ctx, p.number, ""); err == nil {
			logEnd = last
		}
	}
}

// readyAt reports whether the partition has applied the log up to a sequence, and has all else that
// an owner needs. It runs on the partition's goroutine.
func (p *Partition) readyAt(seq uint64) bool {
	if p.tracker.Applied() < seq || !p.feed.Connected() {
		return false
	}
	p.feed.SetCaughtUp()
	p.shareTurns()
	// With no other owner, deliveries are waiting, and the history is left for later.
	if p.tracker.AwaitsHistory() && p.placement.OwnedElsewhere() {
		p.checkpointer.RequestHistory()
		return false
	}
	return p.shared.ProcessorsReady()
}

// drain stops releasing, and waits until all that was released is settled. The next owner then has
// nothing to send again.
func (p *Partition) drain(ctx context.Context) {
	err := p.await(ctx, func() bool {
		p.startDraining()
		if !p.Owns() {
			return !p.records.busy()
		}
		p.dispatcher.HurrySettles()
		return p.dispatcher.Drained()
	})
	if errors.Is(err, context.DeadlineExceeded) {
		p.shared.Logger.Warn("giving up a partition with messages still in flight; the next owner sends them again",
			"partition", p.number)
	}
}

// checkpointNow waits until a checkpoint covers all that has been applied so far, or until the
// partition is lost.
func (p *Partition) checkpointNow(ctx context.Context) error {
	var goal uint64
	return p.await(ctx, func() bool {
		if goal == 0 {
			goal = p.tracker.Applied()
		}
		p.checkpointer.RequestCheckpoint()
		position, _ := p.bodies.Position()
		return position >= goal || !p.Owns()
	})
}
