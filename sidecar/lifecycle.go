package sidecar

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/marker"
)

const (
	// drainTimeout outlasts a target's silence, and ends before a supervisor's usual 10 s.
	drainTimeout = 8 * time.Second
	// retireTimeout is the part of it in which the next owners may warm up.
	retireTimeout         = 4 * time.Second
	leaveTimeout          = time.Second
	lastCheckpointTimeout = 3 * time.Second
)

// run works until stopping ends, and then drains, or until a part of the session fails.
func (s *session) run(stopping context.Context) error {
	if err := s.bucket.Guard(stopping, s.blocksWitness); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(stopping))
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	if err := s.service.Start(ctx); err != nil {
		s.service.Stop()
		return err
	}
	s.session.Store(s)
	s.clock.warp.Attach(s.quiesce)

	group.Go(func() error { return s.bucket.Run(ctx) })
	group.Go(func() error { return s.member.Run(ctx) })
	group.Go(func() error { return s.manager.Run(ctx, s.versions) })
	if s.config.ProcessorsFile != "" {
		group.Go(func() error { return s.watchConfigFile(ctx) })
	}
	group.Go(func() error { return s.watch(ctx) })
	group.Go(func() error { return s.read(ctx) })
	group.Go(func() error { return s.cut(ctx) })

	select {
	case <-stopping.Done():
	case <-ctx.Done():
	}
	s.session.Store(nil)
	draining, stopDraining := context.WithTimeout(ctx, drainTimeout)
	defer stopDraining()
	s.retire(draining)
	served := make(chan struct{})
	group.Go(func() error {
		defer close(served)
		s.service.Stop()
		return nil
	})
	s.drain(draining, served)
	stop()
	err := group.Wait()
	s.config.InstanceIndexes = s.member.Wants()
	s.leave(stopping)
	return err
}

// retire hands over the partitions that other instances can take, each once its next owner is warm.
func (s *session) retire(ctx context.Context) {
	if ctx.Err() != nil || !s.conn.IsConnected() {
		return
	}
	s.logger.Info("draining")
	s.service.Retire()
	ctx, stop := context.WithTimeout(ctx, retireTimeout)
	defer stop()
	if s.member.Retire(ctx) != nil {
		s.logger.Warn("stopping before the next owners have taken over; their partitions wait for them")
	}
}

// drain settles the partitions that are left.
func (s *session) drain(ctx context.Context, served <-chan struct{}) {
	if ctx.Err() != nil || !s.conn.IsConnected() {
		return
	}
	var settling sync.WaitGroup
	for _, p := range s.followed.all() {
		settling.Go(func() { p.settle(ctx) })
	}
	settling.Wait()
	select {
	case <-served:
	case <-time.After(leaveTimeout):
	}
	_ = s.bucket.Flush(ctx) // what is left, the next instance writes
	s.checkpointAll(ctx)
}

// checkpointAll leaves the next start little of the log to read.
func (s *session) checkpointAll(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, lastCheckpointTimeout)
	defer stop()
	var all sync.WaitGroup
	for _, p := range s.followed.all() {
		if !p.owning.Load() {
			continue
		}
		var upTo uint64
		all.Go(func() {
			_ = p.await(ctx, func() bool {
				position, _ := p.shelf.Position()
				upTo, p.keeper.owed = cmp.Or(upTo, p.tracker.Applied()), true
				return position >= upTo || p.owner == nil
			})
		})
	}
	all.Wait()
}

func (s *session) leave(stopping context.Context) {
	if stopping.Err() == nil || !s.conn.IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(stopping), leaveTimeout)
	defer stop()
	if s.wasReady.Load() {
		defer func() { _ = marker.ClearStop(ctx, s.js, s.names) }() // the note has its date
	}
	if err := s.member.Leave(ctx); err != nil {
		s.logger.Warn("the lease was not given up; the next owner waits for it to run out", "error", err)
	}
}
