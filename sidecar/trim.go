package sidecar

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/tracker"
)

// thoroughEvery is how many retirings there are to one that lists every page.
const thoroughEvery = 256

// sparesSuccessor holds retiring off while the next owner loads a checkpoint, which it could else take
// away each time. One that never comes must not keep the disk from being freed.
func (p *partition) sparesSuccessor(now int64) bool {
	k := &p.keeper
	if !p.turn.Moving() {
		k.movingSince = 0
		return false
	}
	k.movingSince = cmp.Or(k.movingSince, now)
	return now-k.movingSince < int64(time.Minute)
}

// retire frees what a checkpoint made needless at least TrimAfter ago.
func (p *partition) retire(ctx context.Context) {
	var next int64
	keep, thorough := int64(p.config.TrimAfter), p.keeper.retired%thoroughEvery == 0
	p.keeper.retired++
	p.chore(ctx, func() (err error) {
		storedBy := p.clock.now() - keep
		next, err = checkpoint.Retire(ctx, p.log, p.number, thorough, func(stored int64) bool { return p.clock.warp.Shift(stored) <= storedBy })
		return err
	}, func(err error) {
		p.cutWanted.Raise()
		switch k, now := &p.keeper, p.clock.now(); {
		case err != nil:
			k.retireAt = now + int64(p.config.interval())
		case next == 0:
			k.retireAt = tracker.Never
		default:
			k.retireAt = max(p.clock.warp.Shift(next)+keep, now+keep/5)
		}
	})
}

// makeRoom frees all that it can now, and does not wait for the other partitions.
func (p *partition) makeRoom(ctx context.Context) {
	position, _ := p.shelf.Position()
	crowded, dead := p.keeper.crowded, p.shelf.DeadFiles()
	p.chore(ctx, func() error {
		var reclaimed error
		if crowded {
			reclaimed = checkpoint.Reclaim(ctx, p.log, p.number, dead)
		}
		if _, err := checkpoint.Retire(ctx, p.log, p.number, crowded, func(int64) bool { return true }); err != nil {
			return err
		}
		return errors.Join(reclaimed, checkpoint.MakeRoom(ctx, p.log, p.number))
	}, func(err error) {
		k := &p.keeper
		p.cutWanted.Raise()
		// While there is no room for a checkpoint, once before each try is enough.
		if k.roomAt = p.clock.now() + pause; crowded {
			k.roomAt = max(k.roomAt, k.syncAt+pause)
		}
		switch {
		case err == nil && !crowded:
			k.roomMade = position
			p.stuck.Store(nil)
		case p.refused && errors.Is(err, jetstream.ErrReaderBehind):
			p.reportStuck("no room can be made in the log", err, "see that each instance is running, or stop the one that is not")
		}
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
		if err := checkpoint.Cut(ctx, s.log); err != nil {
			s.logger.Debug("the log was not cut; trying again", "error", err)
			s.cutWanted.Raise()
		}
		wait.Sleep(ctx, s.config.interval())
	}
}
