package assign

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// stopTimeout is how long a stop waits for running handlers before it ends their contexts.
	stopTimeout  = 30 * time.Second
	leaveTimeout = time.Second
)

var joining = stall.Work{Failure: "cannot join the group"}

// Group is one instance of a consumer group. Create it with [NewGroup], and call [Group.Run].
//
// When a partition moves as planned, each message is handled once, and two instances never handle
// the partition at the same time. If an instance crashes, or cannot reach the server for 2.5 s, the
// message that it had not acknowledged is delivered again.
type Group struct {
	js     natsjs.JetStream
	config GroupConfig
	id     string
	names  names.Deployment
	logger *slog.Logger

	running atomic.Bool
	// member is what Handler moves. It is nil while the instance is starting or stopping.
	member atomic.Pointer[fleet.Member]
}

// NewGroup checks the configuration and returns an instance of the group. It does not contact the
// server: the instance joins when [Group.Run] is called.
func NewGroup(js natsjs.JetStream, config GroupConfig) (*Group, error) {
	if js == nil {
		return nil, nats.ErrInvalidConnection
	}
	if err := config.normalize(); err != nil {
		return nil, err
	}
	deployment, err := names.New(config.Deployment, "")
	if err != nil {
		return nil, err
	}
	id := assignment.NewID()
	return &Group{
		js:     js,
		config: config,
		id:     id,
		names:  deployment,
		logger: config.Logger.With("group", config.Name, "instance", id),
	}, nil
}

// Handler returns an HTTP handler for POST /reconfigure/{index}. That request moves this instance
// to another index, and is answered when the move is done. The handler does not authenticate, so
// serve it behind your own authentication.
func (g *Group) Handler() http.Handler {
	return fleet.ReconfigureHandler(private.Key{}, g.member.Load)
}

// Run joins the group and handles messages until the context ends. It creates the group's bucket
// and consumers if they are missing. When the context ends, Run waits up to 30 s for running
// handlers, hands its partitions over, and returns nil.
//
// While the server is unreachable, Run waits for it. Run returns an error only if waiting cannot
// help, for example if the stream or one of the group's consumers is missing or has unsafe settings,
// if the configuration does not match the group, or if the connection is closed. Connect with
// nats.MaxReconnects(-1), so that a long outage does not close the connection.
func (g *Group) Run(ctx context.Context) error {
	if !g.running.CompareAndSwap(false, true) {
		return errors.New("the group is running already; call NewGroup again for a second instance")
	}
	defer g.running.Store(false)

	ctx = stall.NewBoard(g.js.Conn(), g.logger).Attach(ctx)
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	lastError := ""
	for {
		err := g.join(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, provision.ErrUnusable):
			return err
		case g.js.Conn().IsClosed():
			return nats.ErrConnectionClosed
		}
		if err.Error() != lastError {
			lastError = err.Error()
			g.logger.Warn("waiting to join", "cause", err)
		}
		joining.Note(ctx, err)
		stall.Pause(ctx, &backoff, err)
	}
}

// join makes one attempt to join the group, and stays a member until stopping ends or something
// fails. It returns nil only if stopping has ended.
func (g *Group) join(stopping context.Context) error {
	conn := g.js.Conn()
	connClosed := conn.StatusChanged(nats.CLOSED)
	defer conn.RemoveStatusListener(connClosed)
	if !conn.IsConnected() {
		return errors.New("nats-server is not reachable")
	}
	store := fleet.NewStore(g.js, provision.BucketNamed(g.js, g.names.GroupsBucket()), g.config.Name)
	seed, err := g.open(stopping, store)
	if err != nil {
		return err
	}

	joining.Note(stopping, nil)

	// Each partition that is being consumed holds one unit, so taking all units waits for them all.
	consuming := semaphore.NewWeighted(assignment.MaxPartitions)
	member := store.NewMember(g.memberConfig(seed), func(ctx context.Context, placement *fleet.Placement) error {
		// A placement that has not started when the stop begins only waits to be ended.
		if !placement.Await(ctx) || consuming.Acquire(stopping, 1) != nil {
			<-ctx.Done()
			return nil
		}
		defer consuming.Release(1)
		return g.newConsumer(seed.Stream, placement).run(ctx, stopping)
	})

	// The member outlives stopping, because it must keep its lease while it hands over.
	ctx, stopMember := context.WithCancel(context.WithoutCancel(stopping))
	defer stopMember()
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return member.Run(ctx) })
	g.member.Store(member)

	select {
	case <-stopping.Done():
		g.member.Store(nil)
		handOverCtx, cancel := context.WithTimeout(ctx, stopTimeout)
		defer cancel()
		tasks.Go(func() error {
			_ = member.HandOver(handOverCtx) // Leave gives up whatever has not moved.
			return nil
		})
		// After a timeout, the partitions whose handlers are still running count as lost.
		_ = consuming.Acquire(handOverCtx, assignment.MaxPartitions)
	case <-connClosed:
		tasks.Go(func() error { return nats.ErrConnectionClosed })
	case <-ctx.Done():
	}
	g.member.Store(nil)
	stopMember()
	err = tasks.Wait()

	// If an operator has moved this instance, the next attempt asks for the new indexes.
	g.config.InstanceIndexes = member.RequestedIndexes()
	isLastAttempt := stopping.Err() != nil || errors.Is(err, provision.ErrUnusable)
	if isLastAttempt && conn.IsConnected() {
		g.leave(context.WithoutCancel(stopping), member)
	}
	return err
}

func (g *Group) memberConfig(seed assignment.Seed) assignment.MemberConfig {
	return assignment.MemberConfig{
		Seed:             seed,
		RequestedIndexes: g.config.InstanceIndexes,
		Logger:           g.logger,
		Unfenced:         true,
		Heartbeat: func() assignment.Heartbeat {
			return assignment.Heartbeat{ID: g.id, Host: assignment.Hostname(), Version: version.String()}
		},
		OnSteady: func(partitions []int) {
			g.logger.Info("consuming",
				"stream", seed.Stream, "partitions", assignment.Ranges(partitions), "of", seed.Partitions)
		},
	}
}

func (g *Group) leave(ctx context.Context, member *fleet.Member) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if err := member.Leave(ctx); err != nil {
		g.logger.Warn("could not give up the lease, so the next owner waits for it to run out", "error", err)
	}
}
