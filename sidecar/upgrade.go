package sidecar

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/swap"
)

// This file moves a deployment from format level 1 to level 2. An instance of level 1 cannot read what this
// version writes. So while such an instance is live, this instance writes nothing but its lease. Then:
//
//  1. The assignment gets format 2, by compare-and-set. No instance of level 1 can join after that.
//  2. The level marker is stored, and the streams' metadata is marked.
//  3. Each partition reaches level 2 with its next claim.

// markTimeout bounds the marking of one stream. A request that the login may not make is never answered.
const markTimeout = time.Second

// upgrade is an instance's wait for the instances of level 1. It belongs to the goroutine of Run.
type upgrade struct {
	instance *instance
	// requests is nil unless the instance is holding users' requests for its next session.
	requests *service.HeldRequests
}

// wait returns once the assignment does not belong to instances of level 1, which is usually at once.
func (u *upgrade) wait(ctx context.Context) error {
	in := u.instance
	control := provision.BucketNamed(in.js, in.names.ControlBucket())
	store := fleet.NewStore(in.js, control, "")
	versions := swap.NewVersionStore(in.js, control, in.processors.Identity())
	mustWait, err := u.prepare(ctx, store, versions)
	if err != nil || !mustWait {
		return err
	}

	waiter := store.NewWaiter(assignment.MemberConfig{Logger: in.logger, Heartbeat: in.heartbeat}, u.onWait)
	if err := u.runWaiter(ctx, waiter, versions); err != nil {
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer stop()
		if in.conn.IsConnected() {
			_ = waiter.Leave(ctx) // Otherwise the lease runs out.
		}
		return err
	}
	in.logger.Info("no instance of an older version is left", "format_level", level.Current)
	if u.requests == nil {
		u.holdRequests()
	}
	return nil
}

// prepare reports whether the instance has to wait. If so, it also looks for whatever would keep the
// instance from working later. An operator must learn of that before stopping the last older instance.
func (u *upgrade) prepare(ctx context.Context, store fleet.Store, versions *swap.VersionStore) (mustWait bool, _ error) {
	ctx, stop := wait.Timeout(ctx, "looking for older instances", openTimeout)
	defer stop()
	mustWait, err := store.AtLevelOne(ctx)
	if err != nil || !mustWait {
		return false, err
	}
	unused := &session{instance: u.instance}
	if err := unused.openStreams(ctx); err != nil {
		return true, err
	}
	return true, u.instance.processors.Sync(ctx, versions)
}

// runWaiter runs the waiter, and meanwhile follows the processors and answers the other instances.
func (u *upgrade) runWaiter(ctx context.Context, waiter *fleet.Waiter, versions *swap.VersionStore) error {
	in := u.instance
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return in.processors.Run(ctx, versions) })
	parts.Go(func() error {
		return service.AnswerPeers(ctx, service.WaitingConfig{
			Conn:       in.conn,
			Names:      in.names,
			Processors: in.processors,
			Versions:   versions,
			Problems:   in.ownProblems,
			Meter:      &in.meter,
			Instance:   in.id,
			Logger:     in.logger,
		})
	})

	err := waiter.Run(ctx)
	in.waiting.Clear()
	stop()
	if partErr := parts.Wait(); err != nil && partErr != nil {
		return partErr
	}
	return err
}

func (u *upgrade) onWait(reason assignment.Wait) {
	var older []string
	for _, heartbeat := range reason.For {
		older = append(older, fmt.Sprintf("%s on %s", problem.Line(heartbeat.ID, 40), problem.Line(heartbeat.Host, 80)))
	}
	// The doctor knows this problem by the words "while instances of an older version run".
	text := fmt.Sprintf("it owns no partitions while instances of an older version run (%s); "+
		"stop those, and the deployment moves to format level %d", strings.Join(older, ", "), level.Current)
	if previous := u.instance.waiting.Set(text); previous != text {
		u.instance.logger.Info("ready, and waiting for the older instances to stop", "reason", text)
	}

	switch {
	case !reason.AllLeaving:
		u.finish()
	case u.requests == nil:
		u.holdRequests()
	}
}

func (u *upgrade) holdRequests() {
	in := u.instance
	// If this fails, requests find no responder until the session has opened.
	u.requests, _ = service.HoldRequests(in.conn, in.names, in.logger)
}

// finish refuses the requests that are still held, because no session has taken them.
func (u *upgrade) finish() {
	u.requests.Refuse()
	u.requests = nil
}

// markLevel makes sure that the deployment is marked as having left level 1, and returns the revision of
// the level marker. The instance that stores the marker also marks the streams, if its login may.
func (in *instance) markLevel(ctx context.Context) (revision uint64, _ error) {
	revision, first, err := marker.MarkLevel(ctx, in.js, in.names)
	if err != nil || !first {
		return revision, err
	}
	others := []string{
		provision.BucketNamed(in.js, in.names.ControlBucket()).Stream,
		provision.BucketNamed(in.js, in.names.CancelBucket()).Stream,
		in.names.PagesStream(),
		in.names.IndexStream(),
		in.names.DeadStream(),
	}
	// The log comes first, because it is the first stream that a starting instance checks.
	err = in.markStream(ctx, in.names.LogStream())
	if err == nil {
		err = wait.Each(len(others), func(i int) error { return in.markStream(ctx, others[i]) })
	}
	if err != nil {
		in.logger.Info("the streams' metadata keeps its format, which does no harm", "cause", err)
	}
	return revision, nil
}

func (in *instance) markStream(ctx context.Context, stream string) error {
	ctx, stop := context.WithTimeout(ctx, markTimeout)
	defer stop()
	if err := provision.MarkFormat(ctx, in.js, stream); err != nil {
		return fmt.Errorf("stream %s: %w", stream, err)
	}
	return nil
}
