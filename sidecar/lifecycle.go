package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/partition"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/sidecar/internal/streamwatch"
)

// These bound the steps of a shutdown. The handover, the draining, the cancel records and the last checkpoint
// also share partition.DrainTimeout. The other two steps can come on top of that.
const (
	// handOverTimeout is how long the next owners have to warm up.
	handOverTimeout       = 4 * time.Second
	requestsTimeout       = time.Second
	cancelRecordsTimeout  = 2 * time.Second
	lastCheckpointTimeout = 3 * time.Second
	leaveTimeout          = time.Second
)

// run works until stopping ends, and then shuts down in good order. It also returns if a part fails.
// held has the requests that arrived while the session opened, or is nil.
func (s *session) run(stopping context.Context, held *service.HeldRequests) error {
	in := s.instance
	lost := streamwatch.LostCancels{
		JetStream: in.js, Names: in.names, Streams: s.streams, Bucket: s.bucket, Clock: in.clock, Damage: in.damage,
	}
	err := wait.Together(
		func() error { return s.bucket.Guard(stopping, in.blocksMarker) },
		func() error { return lost.Restore(stopping) },
	)
	if err != nil {
		return err
	}
	s.sourceKeeper.CatchUp(stopping)

	// The parts must keep running during the shutdown, so their context does not end with stopping.
	ctx, stopParts := context.WithCancel(context.WithoutCancel(stopping))
	defer stopParts()
	parts, ctx := errgroup.WithContext(ctx)
	if err := s.service.Start(ctx); err != nil {
		s.service.Stop()
		return err
	}
	in.session.Store(s)
	in.stalls.Clear(starting)
	in.warp.Attach(s.partitions.Quiesce)
	s.startParts(ctx, parts)
	select {
	case <-s.queue.Joined():
	case <-stopping.Done():
	}
	held.Forward(ctx, s.service)

	select {
	case <-stopping.Done():
	case <-ctx.Done():
	}
	in.session.Store(nil)
	s.shutDown(ctx, parts)
	stopParts()
	err = parts.Wait()
	if !errors.Is(err, follow.ErrChanged) {
		running.Note(stopping, err)
	}

	// An operator may have moved this instance to other indexes. The next session keeps them.
	in.requestedIndexes = s.member.RequestedIndexes()
	if stopping.Err() != nil {
		s.leave(context.WithoutCancel(stopping))
	}
	return err
}

func (s *session) startParts(ctx context.Context, parts *errgroup.Group) {
	in := s.instance
	parts.Go(func() error { return s.bucket.Run(ctx) })
	parts.Go(func() error { return s.member.Run(ctx) }) // It starts and stops the partitions.
	parts.Go(func() error { return s.service.TakeRequests(ctx) })
	parts.Go(func() error {
		<-s.queue.Joined() // By then the other instances' heartbeats have been read.
		watch := peer.Watch{Presence: in.presence, Fleet: s.member, Logger: in.logger}
		watch.Run(ctx)
		return nil
	})
	parts.Go(func() error { return in.processors.Run(ctx, s.versions) })
	parts.Go(func() error {
		s.shared.Dispatch.Shadows.Run(ctx)
		return nil
	})
	parts.Go(func() error { return s.watch(ctx) })
	parts.Go(func() error { return s.readers.Run(ctx) })
	parts.Go(func() error { return s.sourceKeeper.Run(ctx, s.keepsSources) })
	parts.Go(func() error {
		s.room.Run(ctx, s.opensLog)
		return nil
	})
	parts.Go(func() error {
		s.shared.Checkpoints.Truncator.Run(ctx)
		return nil
	})
	parts.Go(func() error {
		in.watchLimits(ctx)
		return nil
	})
	if in.configFile != nil {
		parts.Go(func() error {
			in.configFile.Watch(ctx, s.versions)
			return nil
		})
	}
}

// watch checks the streams from time to time, and fails if one has changed or a connection has closed.
// It also writes a barrier each time, whose timestamp keeps the clock set while nothing is due.
func (s *session) watch(ctx context.Context) error {
	conn := s.instance.conn
	ticker := time.NewTicker(streamwatch.ShortInterval)
	defer ticker.Stop()
	closed := conn.StatusChanged(nats.CLOSED)
	defer conn.RemoveStatusListener(closed)
	lastBarrierPassed := wait.NewSignal()
	lastBarrierPassed.Raise()
	s.watcher.CheckDeadLetters(ctx)

	for !conn.IsClosed() {
		select {
		case <-lastBarrierPassed:
			s.bucket.Barrier(func(int64) { lastBarrierPassed.Raise() })
		default:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-closed:
		case <-s.sender.Closed():
			return errors.New("the server closed the connection for deliveries")
		case <-ticker.C:
			next, err := s.watcher.Check(ctx)
			if err != nil {
				return err
			}
			ticker.Reset(next)
		}
	}
	return nats.ErrConnectionClosed
}

// shutDown hands the partitions over, and finishes the work that is under way. If a part has failed, or the server
// is unreachable, it only stops the service.
func (s *session) shutDown(ctx context.Context, parts *errgroup.Group) {
	ctx, stop := context.WithTimeout(ctx, partition.DrainTimeout)
	defer stop()
	if s.canWork(ctx) {
		s.handOver(ctx)
	}

	// A request may be waiting for a settle, so the service stops while the partitions drain.
	requestsDone := make(chan struct{})
	parts.Go(func() error {
		defer close(requestsDone)
		s.service.Stop()
		return nil
	})
	if !s.canWork(ctx) {
		return
	}
	s.partitions.Drain(ctx)
	select {
	case <-requestsDone:
	case <-time.After(requestsTimeout):
	}

	flushing, stopFlushing := context.WithTimeout(ctx, cancelRecordsTimeout)
	defer stopFlushing()
	s.partitions.FlushCancelRecords(flushing) // The next owner writes those that are left.
	ctx, stopCheckpoints := context.WithTimeout(ctx, lastCheckpointTimeout)
	defer stopCheckpoints()
	s.partitions.Checkpoint(ctx)
}

func (s *session) canWork(ctx context.Context) bool {
	return ctx.Err() == nil && s.instance.conn.IsConnected()
}

// handOver moves the partitions that other instances can take, each as soon as its next owner is warm.
func (s *session) handOver(ctx context.Context) {
	logger := s.instance.logger
	logger.Info("draining")
	s.service.StopAccepting()
	ctx, stop := context.WithTimeout(ctx, handOverTimeout)
	defer stop()
	if err := s.member.HandOver(ctx); err != nil {
		logger.Warn("stopping before the next owners have taken over; their partitions wait for them")
	}
}

// leave gives up the instance's lease, so that the next owner need not wait for it to run out.
func (s *session) leave(ctx context.Context) {
	in := s.instance
	if !in.conn.IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, leaveTimeout)
	defer stop()
	if err := s.member.Leave(ctx); err != nil {
		in.logger.Warn("the lease was not given up; the next owner waits for it to run out", "error", err)
	}
	if in.wasReady.Load() {
		// This instance worked, so a note on why an earlier one stopped is out of date. If the note
		// stays, its date shows that.
		_ = marker.ClearStop(ctx, in.js, in.names)
	}
}
