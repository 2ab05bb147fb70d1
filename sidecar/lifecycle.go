package sidecar

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/tracker"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/witness"
)

const (
	// drainTimeout outlasts a target's silence, and ends before a supervisor's usual 10 s.
	drainTimeout = 8 * time.Second
	// retireTimeout is the part of it in which the next owners may warm up.
	retireTimeout         = 4 * time.Second
	leaveTimeout          = time.Second
	lastCheckpointTimeout = 3 * time.Second
	// The log is looked at this often, and more often if it has a limit that it could run into.
	watchInterval, limitedInterval = 5 * time.Second, 250 * time.Millisecond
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
		defer func() { _ = witness.ClearStop(ctx, s.js, s.names) }() // the note has its date
	}
	if err := s.member.Leave(ctx); err != nil {
		s.logger.Warn("the lease was not given up; the next owner waits for it to run out", "error", err)
	}
}

// watch keeps the clock set while nothing is due, and notices a closed connection, a stream that is gone,
// or an edit that makes one unsafe. It goes on after such an edit: stopping would only give it time to do harm.
func (s *session) watch(ctx context.Context) error {
	ticker := time.NewTicker(limitedInterval)
	defer ticker.Stop()
	closed := s.conn.StatusChanged(nats.CLOSED)
	defer s.conn.RemoveStatusListener(closed)
	clockSet := wait.NewSignal()
	clockSet.Raise()
	var others othersLook
	for !s.conn.IsClosed() {
		select {
		case <-clockSet:
			s.bucket.Barrier(func(int64) { clockSet.Raise() })
		default:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-closed:
		case <-s.sender.Closed():
			return errors.New("the server closed the connection for deliveries")
		case <-ticker.C:
			if err := s.lookAtOthers(ctx, &others); err != nil {
				return err
			}
			ticker.Reset(s.checkLog(ctx, others.finding))
		}
	}
	return nats.ErrConnectionClosed
}

// othersLook is the latest look at the streams besides the log.
type othersLook struct {
	at      time.Time
	finding string
}

// lookAtOthers keeps its own pace, however often a limited log is looked at.
func (s *session) lookAtOthers(ctx context.Context, last *othersLook) error {
	if time.Since(last.at) < max(min(watchInterval, s.config.interval())/2, time.Second) {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	finding, err := s.checkOthers(ctx)
	if errors.Is(err, follow.ErrChanged) {
		return err
	}
	if last.at = time.Now(); err == nil {
		last.finding = finding
	}
	return nil
}

// checkLog shows its finding with that about the other streams. It returns how soon to look again.
func (s *session) checkLog(ctx context.Context, ofOthers string) time.Duration {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	usage, err := s.log.Usage(ctx)
	var finding string
	if errors.Is(err, provision.ErrUnusable) {
		finding, err = err.Error(), nil
	} else if err == nil {
		if s.logEnd.Store(usage.Last); s.tight.Swap(usage.Tight) != usage.Tight {
			s.wakeAll()
		}
		finding, err = s.log.CheckPages(ctx)
	}
	if ofOthers != "" {
		finding, err = strings.TrimPrefix(finding+"; "+ofOthers, "; "), nil
	}
	switch before := s.unsafe.Load(); {
	case err != nil:
	case finding == "":
		s.unsafe.Store(nil)
	case before == nil || *before != finding:
		s.unsafe.Store(&finding)
		s.logger.Error("a stream is gone or in an unsafe shape", "error", finding)
	}
	if usage.Limited {
		return limitedInterval
	}
	return min(watchInterval, s.config.interval())
}

// quiesce waits until every message that is due has been tried and settled.
func (s *session) quiesce(ctx context.Context) (nextDue int64, err error) {
	nextDue = tracker.Never
	for _, p := range s.followed.all() {
		last, err := s.log.Last(ctx, p.number, "")
		if err != nil {
			return 0, err
		}
		if err := p.await(ctx, func() bool {
			if p.tracker.Applied() < last || p.owner == nil || !p.owner.idle() {
				return false
			}
			nextDue = min(nextDue, p.tracker.NextTurn(tracker.Pick{Busy: func(lane string) bool {
				_, refusing := p.tracker.Refusal(lane)
				return refusing
			}}))
			return true
		}); err != nil {
			return 0, err
		}
	}
	return nextDue, nil
}
