package sidecar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/archive"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	minInterval = 100 * time.Millisecond
	maxInterval = 10 * time.Second
	// pause comes after a chore that failed, or that would otherwise be done again at once.
	pause = int64(200 * time.Millisecond)
	// maxWriting is how many of an instance's partitions may write a checkpoint at once.
	maxWriting = 2
)

// interval is the time between checkpoints while little happens.
func (c *Config) interval() time.Duration { return min(max(c.TrimAfter/2, minInterval), maxInterval) }

// keeper is a partition's chores: checkpoints, retiring the old ones, and making room in a full log.
// It does one at a time. They are the owner's, or anyone's while there is no live owner.
type keeper struct {
	working   bool
	notBefore int64
	// tickAt is when the next interval begins. owed is set from then until its checkpoint does.
	tickAt, owedSince int64
	owed              bool
	retireAt          int64
	// roomMade is the position up to which a tight log was last cleared.
	roomMade uint64
}

// keep starts the chore that is due, and returns when to be called again at the latest.
func (p *partition) keep(ctx context.Context) (wake int64) {
	k, shelf, now := &p.keeper, p.shelf, p.clock.now()
	if now >= k.tickAt {
		p.tick(now)
	}
	if k.working {
		return k.tickAt
	}
	if now < k.notBefore {
		return k.notBefore
	}
	position, _ := shelf.Position()
	tight := p.refused || p.tight.Load()
	if !k.owed && !tight && now < k.retireAt && !shelf.Heavy() && !shelf.Doubtful() {
		return min(k.tickAt, k.retireAt)
	}
	switch inCharge := p.owner != nil || p.vacant(); {
	case shelf.Overfull():
		p.sync(ctx, shelf.Draft(false, now+2*lead))
	case !inCharge:
		k.owed, k.retireAt, k.notBefore = false, k.tickAt, now+pause
		p.sync(ctx, shelf.Look())
	case shelf.Doubtful():
		p.sync(ctx, shelf.Look())
	case shelf.WentBack():
		k.notBefore = now + pause
		p.sync(ctx, shelf.Draft(false, now+2*lead))
	case tight && (position > k.roomMade || now >= k.retireAt):
		k.roomMade = position
		p.retire(ctx, tracker.Never, true)
	case now >= k.retireAt:
		p.retire(ctx, now-int64(p.config.TrimAfter), false)
	case shelf.Heavy(), tight && shelf.Dirty(), k.owed && p.tickIsReady(now):
		if shelf.Dirty() || shelf.Untidy() {
			p.sync(ctx, shelf.Draft(k.owed && !p.draining, now+2*lead))
		}
		k.owed = false
	default:
		return now + pause
	}
	return min(k.tickAt, max(k.retireAt, now+pause))
}

// tick has the owner write a record if its last one holds the cut back, or if only the passing of
// log time would free something. The checkpoint then follows that record.
func (p *partition) tick(now int64) {
	k := &p.keeper
	if k.tickAt == 0 {
		// Each partition gets its own moment.
		k.tickAt = now + int64(p.config.interval())*int64(p.number+1)/int64(p.log.Partitions())
		k.retireAt = k.tickAt
		return
	}
	if k.tickAt = now + int64(p.config.interval()); !k.owed {
		k.owed, k.owedSince = true, now
	}
	last := p.tracker.LastRecord()
	// Far enough behind that idle partitions do not keep each other writing.
	outrun := p.logEnd.Load() > last+2*uint64(p.log.Partitions())
	if p.owner != nil && (last < p.tracker.Applied() || outrun || now > p.shelf.ForgetsAt()) {
		p.owner.wantsMark = true
	}
}

// tickIsReady lets the tick's record come back first, and a storm of cancels pass, but not for long.
func (p *partition) tickIsReady(now int64) bool {
	waiting := p.owner != nil && p.owner.wantsMark || p.bucket.InStorm()
	return !waiting || p.draining || now-p.keeper.owedSince > int64(p.config.interval())
}

// chore runs work aside, and then its result on the partition's goroutine.
func (p *partition) chore(ctx context.Context, work func() (then func(), err error)) {
	k := &p.keeper
	k.working = true
	p.helpers.Go(func() {
		then, err := work()
		p.mail.Put(func() {
			switch k.working = false; {
			case err == nil:
				then()
			case errors.Is(err, archive.ErrReload), errors.Is(err, provision.ErrUnusable):
				p.failure = err
			case ctx.Err() == nil:
				p.logger.Debug("a chore failed; trying again", "partition", p.number, "error", err)
				k.notBefore = p.clock.now() + pause
			}
		})
	})
}

func (p *partition) sync(ctx context.Context, draft *archive.Draft) {
	stalled := p.shelf.Overfull()
	p.chore(ctx, func() (func(), error) {
		checkpoint, err := p.syncDraft(ctx, draft)
		if err == nil {
			p.stuck.Store(nil)
		} else if ctx.Err() == nil && (stalled || jetstream.IsFull(err)) {
			text := fmt.Sprintf("no checkpoint can be written, so the log is not cut, and reading it stops once memory is full: %v; give the stream room", err)
			if p.stuck.Swap(&text) == nil {
				p.warn("cannot write a checkpoint; trying again", "partition", p.number, "error", err)
			}
		}
		return func() {
			p.shelf.Adopt(checkpoint)
			p.keeper.retireAt = min(p.keeper.retireAt, p.clock.now()+int64(p.config.TrimAfter))
			p.onBodies()
		}, err
	})
}

func (p *partition) syncDraft(ctx context.Context, draft *archive.Draft) (*archive.Checkpoint, error) {
	if draft.Writes() {
		// No replay will pass these cancels again.
		if err := p.bucket.Flush(ctx); err != nil {
			return nil, err
		}
		if err := p.writing.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer p.writing.Release(1)
	}
	return draft.Sync(ctx)
}

// retire frees what was superseded by a time. To make room it does not wait for the other partitions.
func (p *partition) retire(ctx context.Context, storedBy int64, makeRoom bool) {
	// In case it fails, which must not keep checkpoints from being written.
	p.keeper.retireAt = p.clock.now() + int64(p.config.interval()) + 2*pause
	p.chore(ctx, func() (func(), error) {
		next, err := archive.Retire(ctx, p.log, p.number, func(stored int64) bool { return p.clock.warp.Shift(stored) <= storedBy })
		if p.cutWanted.Raise(); makeRoom && err == nil {
			err = archive.MakeRoom(ctx, p.log, p.number)
		}
		return func() {
			k, keep := &p.keeper, int64(p.config.TrimAfter)
			if k.retireAt = tracker.Never; next != 0 {
				k.retireAt = max(p.clock.warp.Shift(next)+keep, p.clock.now()+keep/5)
			}
			if makeRoom {
				k.notBefore = p.clock.now() + pause
			}
		}, err
	})
}

// cut takes off the front of the log what retiring has made needless, until the context ends.
func (s *session) cut(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.cutWanted:
		}
		if err := archive.Cut(ctx, s.log); err != nil {
			s.logger.Debug("the log was not cut; trying again", "error", err)
			s.cutWanted.Raise()
		}
		wait.Sleep(ctx, s.config.interval())
	}
}
