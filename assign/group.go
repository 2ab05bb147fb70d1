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
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// stopPatience is how long a stop waits for the messages in hand before it ends their contexts.
	stopPatience = 30 * time.Second
	leaveTimeout = time.Second
)

// Group is one instance of a consumer group.
//
// Through every planned move each message is handled once, and no partition is in two handlers at
// once. After a crash, or once an instance has been out of touch with the server for 2.5 s, the
// message that was not acknowledged comes again.
type Group struct {
	js     natsjs.JetStream
	config GroupConfig
	id     string
	bucket string
	logger *slog.Logger

	running atomic.Bool
	member  atomic.Pointer[fleet.Member]
}

// NewGroup checks a configuration. Nothing happens until Run.
func NewGroup(js natsjs.JetStream, config GroupConfig) (*Group, error) {
	if js == nil {
		return nil, nats.ErrInvalidConnection
	}
	if err := config.complete(); err != nil {
		return nil, err
	}
	deployment, err := names.New(config.Deployment, "")
	if err != nil {
		return nil, err
	}
	id := fleet.NewID()
	return &Group{js: js, config: config, id: id, bucket: deployment.GroupsBucket(), logger: config.Logger.With("group", config.Name, "instance", id)}, nil
}

// Handler serves POST /reconfigure/{index}, which moves this instance to another index and answers when
// that is done. It does not authenticate.
func (g *Group) Handler() http.Handler { return fleet.Reconfigure(g.member.Load) }

// Run joins the group, creating what is missing, and handles messages until the context ends. Then it
// finishes the messages in hand, gives its partitions up and returns nil.
//
// It waits for a server that is away. It returns an error only if waiting cannot help: a missing
// stream, a configuration that does not fit the group, or a closed connection. So give the connection
// the option nats.MaxReconnects(-1).
func (g *Group) Run(ctx context.Context) error {
	if g.running.Swap(true) {
		return errors.New("the group is running already; make another for a second instance")
	}
	defer g.running.Store(false)
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	for reported := ""; ; {
		switch err := g.join(ctx); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, provision.ErrUnusable):
			return err
		case g.js.Conn().IsClosed():
			return nats.ErrConnectionClosed
		case err.Error() != reported:
			reported = err.Error()
			g.logger.Warn("waiting to join", "cause", err)
		}
		backoff.Sleep(ctx)
	}
}

func (g *Group) join(stopping context.Context) error {
	conn := g.js.Conn()
	closed := conn.StatusChanged(nats.CLOSED)
	defer conn.RemoveStatusListener(closed)
	if !conn.IsConnected() {
		return errors.New("nats-server is not reachable")
	}
	store, seed, err := g.open(stopping)
	if err != nil {
		return err
	}
	inHand := semaphore.NewWeighted(fleet.MaxPartitions)
	member := fleet.NewMember(fleet.Config{
		Store: store, Seed: seed, Wants: g.config.InstanceIndexes, Logger: g.logger, Unfenced: true,
		Self: func() fleet.Beat { return fleet.Beat{ID: g.id, Host: fleet.Hostname(), Version: version.String()} },
		Work: func(ctx context.Context, turn *fleet.Turn) error {
			// Once stopping, a turn that has not begun only waits to be ended.
			if !turn.Await(ctx) || inHand.Acquire(stopping, 1) != nil {
				<-ctx.Done()
				return nil
			}
			defer inHand.Release(1)
			return g.consume(ctx, stopping, seed.Stream, turn)
		},
		OnSteady: func(partitions []int) {
			g.logger.Info("consuming", "stream", seed.Stream, "partitions", fleet.Ranges(partitions), "of", seed.Partitions)
		},
	})

	ctx, stop := context.WithCancel(context.WithoutCancel(stopping))
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return member.Run(ctx) })
	g.member.Store(member)
	select {
	case <-stopping.Done():
		g.member.Store(nil)
		patiently, giveUp := context.WithTimeout(ctx, stopPatience)
		defer giveUp()
		running.Go(func() error { _ = member.Retire(patiently); return nil })
		_ = inHand.Acquire(patiently, fleet.MaxPartitions) // the rest is lost
	case <-closed:
		running.Go(func() error { return nats.ErrConnectionClosed })
	case <-ctx.Done():
	}
	g.member.Store(nil)
	stop()
	err = running.Wait()
	g.config.InstanceIndexes = member.Wants()

	if conn.IsConnected() && (stopping.Err() != nil || errors.Is(err, provision.ErrUnusable)) {
		ctx, stop := context.WithTimeout(context.WithoutCancel(stopping), leaveTimeout)
		defer stop()
		if err := member.Leave(ctx); err != nil {
			g.logger.Warn("the lease was not given up; the next owner waits for it to run out", "error", err)
		}
	}
	return err
}
