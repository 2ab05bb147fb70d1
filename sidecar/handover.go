package sidecar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
)

const (
	loadTries = 3
	// A partition is warm once it takes no longer than warmLag to come to the log's end, or after warmTries.
	warmLag   = 20 * time.Millisecond
	warmTries = 4
)

// work is the instance's turn at a partition: it loads it, follows its log, and is its owner from the
// grant until it gives it up or loses it.
func (s *session) work(turnCtx context.Context, turn *fleet.Turn) error {
	ctx, stop := context.WithCancel(turnCtx)
	defer stop()
	p, err := s.admit(ctx, turn, stop)
	if err != nil {
		return err
	}
	defer s.followed.change(func() { delete(s.followed.partitions, p.number) })
	if err = p.run(ctx); !errors.Is(err, checkpoint.ErrReload) {
		return err
	}
	s.warn("loading a partition again", "partition", p.number, "cause", err)
	wait.Sleep(turnCtx, time.Duration(pause))
	return nil
}

// admit loads a partition. An instance that is at work does not stop for one that it cannot load,
// or one damaged partition would take down each instance that adopts it.
func (s *session) admit(ctx context.Context, turn *fleet.Turn, stop context.CancelFunc) (p *partition, err error) {
	f, number := &s.followed, turn.Partition
	defer f.change(func() { delete(f.unloadable, number) })
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: maxInterval}
	for tries := 1; ; tries++ {
		f.change(func() { f.expected++ })
		p, err = s.loadPartition(ctx, number, turn, stop)
		f.change(func() {
			if f.expected--; err == nil {
				f.partitions[number] = p
			}
		})
		switch unusable := errors.Is(err, provision.ErrUnusable); {
		case unusable && s.wasReady.Load():
			f.change(func() { f.unloadable[number] = fmt.Sprintf("partition %d cannot be taken over: %v", number, err) })
			s.warn("a partition cannot be taken over; trying again", "partition", number, "error", err)
		case errors.Is(err, checkpoint.ErrReload):
		case err == nil || unusable || tries >= loadTries:
			return p, err
		}
		if !backoff.Sleep(ctx) {
			return nil, err
		}
	}
}

// attend takes the partition through its turn, beside the partition's own goroutine.
func (p *partition) attend(ctx context.Context) {
	defer p.stop()
	if p.warmUp(ctx) != nil || !p.turn.Await(ctx) {
		return
	}
	p.mail.Put(func() { p.granted = true })
	select {
	case <-p.turn.Revoked():
		ctx, stop := context.WithTimeout(ctx, drainTimeout)
		defer stop()
		p.settle(ctx)
	case <-ctx.Done():
	}
}

// warmUp returns once the partition could be claimed with no wait. While it has an owner, there is
// time to read what came meanwhile, and its endings.
func (p *partition) warmUp(ctx context.Context) error {
	for tries, end := 1, p.caughtUpAt; ; tries++ {
		started := time.Now()
		if err := p.await(ctx, func() bool {
			if p.tracker.Applied() < end || !p.feed.open.Load() {
				return false
			}
			if p.current.Store(true); p.tracker.AwaitsPast() && p.turn.OwnedElsewhere() {
				p.keeper.wantsPast = true
				return false
			}
			return p.manager.Holding() == ""
		}); err != nil {
			return err
		}
		if !p.turn.OwnedElsewhere() || tries == warmTries || tries > 1 && time.Since(started) < warmLag {
			return nil
		}
		if last, err := p.log.Last(ctx, p.number, ""); err == nil {
			end = last
		}
	}
}

// settle stops releasing, and waits until all that was released is settled, so that the next owner
// has nothing to send again.
func (p *partition) settle(ctx context.Context) {
	err := p.await(ctx, func() bool {
		if p.draining = true; p.owner == nil {
			return p.offered == nil
		}
		return p.owner.settled()
	})
	if errors.Is(err, context.DeadlineExceeded) {
		p.logger.Warn("letting go with messages unsettled; the next owner sends them again", "partition", p.number)
	}
}
