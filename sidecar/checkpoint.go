package sidecar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
)

const (
	minInterval = 100 * time.Millisecond
	maxInterval = 10 * time.Second
	// pause comes after a chore that would otherwise be done again at once.
	pause = int64(200 * time.Millisecond)
	// maxWriting is how many of an instance's partitions may write a checkpoint at once.
	maxWriting = 2
)

// interval is the time between checkpoints while little happens.
func (c *Config) interval() time.Duration { return min(max(c.TrimAfter/2, minInterval), maxInterval) }

// keeper is a partition's chores: checkpoints, and freeing what they make needless. It does one at
// a time. They are the owner's, or anyone's while there is no live owner.
type keeper struct {
	working bool
	// tickAt is when the next interval begins. owed is set from then until its checkpoint does.
	tickAt, owedSince int64
	owed              bool
	// Each chore has its own time, so that one that fails cannot keep another from being done.
	syncAt, retireAt, roomAt int64
	failures                 wait.Backoff
	// wantsPast asks for the endings before their turn, which is the first tick.
	wantsPast bool
	// crowded is set while there is no room for a checkpoint.
	crowded bool
	// retired counts the retirings.
	retired int
	// movingSince is when the partition was found to have a next owner, or zero.
	movingSince int64
	// roomMade is the checkpoint's position when room was last made.
	roomMade uint64
}

// keep starts the chore that is due, and returns when to be called again at the latest.
func (p *partition) keep(ctx context.Context) (wake int64) {
	k, shelf, now := &p.keeper, p.shelf, p.clock.now()
	if now >= k.tickAt {
		p.tick(now)
	}
	tight := p.refused || k.crowded || p.tight.Load()
	if k.working {
		return k.tickAt
	}
	if !k.owed && !tight && !k.wantsPast && now < k.retireAt && !shelf.Heavy() && !shelf.Doubtful() {
		return min(k.tickAt, k.retireAt)
	}
	position, _ := shelf.Position()
	inCharge := p.owner != nil || !p.turn.OwnedElsewhere()
	switch mayFree := inCharge && !shelf.WentBack(); {
	case p.tracker.AwaitsPast():
		p.readPast(ctx)
	case k.wantsPast:
		k.wantsPast = false
	case mayFree && tight && now >= k.roomAt && (position > k.roomMade || k.crowded):
		p.makeRoom(ctx)
	case mayFree && now >= k.retireAt && !p.sparesSuccessor(now):
		p.retire(ctx)
	case now < k.syncAt:
	case shelf.Overfull(), inCharge && shelf.WentBack():
		p.sync(ctx, shelf.Draft(false, now+2*lead))
	case !inCharge:
		k.owed, k.retireAt, k.syncAt = false, k.tickAt, now+pause
		p.sync(ctx, shelf.Look())
	case shelf.Doubtful():
		p.sync(ctx, shelf.Look())
	case shelf.Heavy(), tight && shelf.Dirty(), k.owed && p.tickIsReady(now):
		if shelf.Dirty() || shelf.Untidy() {
			p.sync(ctx, shelf.Draft(k.owed && !p.draining && !tight, now+2*lead))
		}
		if k.owed = false; tight {
			k.syncAt = now + pause
		}
	}
	return min(k.tickAt, now+pause)
}

// tick has the owner write a record if its last one holds the cut back, or if only the passing of
// log time would free something. The checkpoint then follows that record.
func (p *partition) tick(now int64) {
	k := &p.keeper
	if k.tickAt == 0 {
		// Each partition gets its own moment.
		k.tickAt = now + int64(p.config.interval())*int64(p.number+1)/int64(p.log.Partitions())
		k.retireAt, k.failures = k.tickAt, wait.Backoff{Min: time.Duration(pause), Max: maxInterval / 2}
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

// chore runs work aside, and then done on the partition's goroutine.
func (p *partition) chore(ctx context.Context, work func() error, done func(error)) {
	p.keeper.working = true
	p.helpers.Go(func() {
		err := work()
		p.mail.Put(func() {
			p.keeper.working = false
			if errors.Is(err, checkpoint.ErrReload) || errors.Is(err, provision.ErrUnusable) {
				p.failure = err
			} else if ctx.Err() == nil {
				if done(err); err != nil {
					p.logger.Debug("a chore failed; trying again", "partition", p.number, "error", err)
				}
			}
		})
	})
}

func (p *partition) readPast(ctx context.Context) {
	var take func()
	read := p.shelf.ReadPast()
	p.chore(ctx, func() (err error) {
		take, err = read(ctx)
		return err
	}, func(err error) {
		if err == nil {
			take()
		}
	})
}

func (p *partition) sync(ctx context.Context, draft *checkpoint.Draft) {
	var checkpoint *checkpoint.Checkpoint
	p.chore(ctx, func() (err error) {
		checkpoint, err = p.syncDraft(ctx, draft)
		return err
	}, func(err error) {
		k, now := &p.keeper, p.clock.now()
		if k.crowded = api.IsFull(err); err != nil {
			if k.syncAt = now + int64(k.failures.Next()); k.crowded || p.shelf.Overfull() {
				p.reportStuck("no checkpoint can be written, so reading the log stops once memory is full", err, "give the stream, the account or the server more room")
			}
			return
		}
		k.failures.Reset()
		p.stuck.Store(nil)
		p.shelf.Adopt(checkpoint)
		k.retireAt = min(k.retireAt, now+int64(p.config.TrimAfter))
		p.onBodies()
	})
}

func (p *partition) reportStuck(what string, cause error, fix string) {
	if text := fmt.Sprintf("%s: %v; %s", what, cause, fix); p.stuck.Swap(&text) == nil {
		p.warn(what, "partition", p.number, "error", cause)
	}
}

func (p *partition) syncDraft(ctx context.Context, draft *checkpoint.Draft) (*checkpoint.Checkpoint, error) {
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
