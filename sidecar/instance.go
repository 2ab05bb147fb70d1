package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/configfile"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/room"
	"github.com/nats-delayer/delayer/sidecar/internal/settings"
	"github.com/nats-delayer/delayer/sidecar/internal/streamwatch"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/builtin"
)

// instance is one call of Run. It runs one session after another, and holds what must outlast a session.
type instance struct {
	// Any goroutine may use these.
	config     Config
	id         string
	names      names.Deployment
	conn       *nats.Conn
	js         natsjs.JetStream
	refusals   *room.Refusals
	logger     *slog.Logger
	clock      *brokerclock.Clock
	warp       *timewarp.Warp
	processors *swap.Manager
	settings   *settings.Keeper
	damage     *health.Damage
	stalls     *stall.Board
	relay      *peer.StallRelay
	presence   *peer.Presence
	meter      activity.Meter
	// configFile is nil if there is none.
	configFile *configfile.File
	// session is nil while the instance is starting or stopping.
	session atomic.Pointer[session]
	// waiting says which instances of an older version the instance waits for, while it does.
	waiting health.Problem
	// otherLimits says how the streams' limits differ from those that MaxBytes asks for, while they do.
	otherLimits health.Problem
	// wasReady is set once the instance has dispatched.
	wasReady atomic.Bool

	// These belong to the goroutine of Run.
	requestedIndexes []int
	ballastBytes     int64
	// sourcesApplied is set once a session has stored the sources of the config.
	sourcesApplied bool
	blocksMarker   *marker.Loss
}

func newInstance(conn *nats.Conn, config Config, warp *timewarp.Warp) (*instance, error) {
	deployment, err := config.complete()
	if err != nil {
		return nil, err
	}
	if conn == nil {
		return nil, nats.ErrInvalidConnection
	}
	js, err := provision.JetStream(conn, config.JSDomain, config.JSAPIPrefix)
	if err != nil {
		return nil, fmt.Errorf("reaching JetStream: %w", err)
	}

	refusals := room.WatchRefusals(js, deployment)
	js = refusals

	id := assignment.NewID()
	logger := config.Logger.With("instance", id)
	in := &instance{
		config:           config,
		id:               id,
		names:            deployment,
		conn:             conn,
		js:               js,
		refusals:         refusals,
		logger:           logger,
		clock:            brokerclock.New(warp),
		warp:             warp,
		damage:           health.NewDamage(logger),
		stalls:           stall.NewBoard(conn, logger),
		requestedIndexes: config.InstanceIndexes,
		blocksMarker:     marker.OfBlocks(js, deployment),
	}
	// A sidecar with a test's clock has a server for that test alone, and ballast would only slow its start.
	if warp == nil {
		in.ballastBytes = room.BallastBytes
	}
	in.relay = newStallRelay(in)
	in.presence = peer.NewPresence(conn, deployment, id)
	in.settings = settings.NewKeeper(settings.Config{
		JetStream: js,
		Bucket:    provision.BucketNamed(js, deployment.ControlBucket()),
		Own: settings.Values{
			AllowTargets: config.AllowTargets,
			RetryFor:     config.RetryFor,
			History:      config.History,
			IndexLimit:   config.IndexLimit,
		},
		OnChange: in.wakePartitions,
		Logger:   logger,
	})
	builtins := builtin.All(processing.Env{JetStream: js, Names: deployment, AllowTargets: in.routableTargets})
	in.processors = swap.NewManager(config.Processors, builtins, processing.ManagerConfig{
		Prefix:     deployment.Prefix,
		Logger:     logger,
		OnChange:   in.wakePartitions,
		LossMarker: marker.OfProcessors(js, deployment),
	})
	if err := in.openConfigFile(); err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *instance) openConfigFile() (err error) {
	if in.config.ProcessorsFile == "" {
		return nil
	}
	in.configFile, err = configfile.Open(configfile.Config{
		Path:       in.config.ProcessorsFile,
		Reload:     in.config.Reload,
		Processors: in.processors,
		Conn:       in.conn,
		Logger:     in.logger,
		Instance:   in.id,
		Live:       in.liveHeartbeats,
	})
	return err
}

// liveHeartbeats returns the heartbeats of the live instances, or none between two sessions.
func (in *instance) liveHeartbeats() []assignment.Heartbeat {
	if s := in.session.Load(); s != nil {
		return s.member.Live()
	}
	return nil
}

func (in *instance) allowTargets() []string { return in.settings.InForce().AllowTargets }

// routableTargets returns the targets that a "route" processor may name. While --allow-targets is being
// changed, an instance must be able to build the processors that go with either value. Each delivery is
// still checked against the value in force.
func (in *instance) routableTargets() []string {
	own, inForce := in.config.AllowTargets, in.allowTargets()
	targets := slices.Concat(own, inForce)
	if len(own) == 0 || len(inForce) == 0 {
		targets = append(targets, ">")
	}
	return targets
}

func (in *instance) close() {
	in.configFile.Close()
	in.processors.Close()
}

// run starts a new session each time one fails, until the context ends or no session could succeed.
func (in *instance) run(ctx context.Context) error {
	ctx = wait.RememberTimeouts(ctx, in.conn.LastError)
	ctx, stopReporting := in.reportStalls(ctx)
	defer stopReporting()
	stopPresence := in.presence.Start(ctx)
	defer stopPresence()
	inventory := streamwatch.Inventory{JetStream: in.js, Names: in.names, Damage: in.damage, Logger: in.logger}
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	var lastLogged string
	for {
		started := time.Now()
		inventory.Check(ctx)
		err := in.runSession(ctx)
		switch {
		case wait.Closed(ctx.Done()):
			return nil
		case errors.Is(err, provision.ErrUnusable):
			in.storeStopCause(ctx, err)
			return err
		case in.conn.IsClosed():
			return errors.Join(nats.ErrConnectionClosed, in.conn.LastError())
		}

		in.refusals.NoteFailure(err)
		streamChanged := errors.Is(err, follow.ErrChanged)
		if streamChanged {
			in.damage.Report(err.Error() + "; continuing from what the server has now")
		}
		// A cause that keeps the instance from starting is logged once, and not at every try.
		if streamChanged || err.Error() != lastLogged || time.Since(started) > time.Minute {
			lastLogged = err.Error()
			in.logger.Warn("waiting to start", "cause", err)
		}
		starting.Note(ctx, err)
		stall.Pause(ctx, &backoff, err)
	}
}

func (in *instance) runSession(ctx context.Context) error {
	if !in.conn.IsConnected() {
		return errors.New("nats-server is not reachable")
	}
	u := upgrade{instance: in}
	defer u.finish()
	err := wait.Together(
		// Limits and ballast are written before the level is marked, because that may need their room.
		func() error { return marker.RefuseNewerLevel(ctx, in.js, in.names) },
		func() error { return u.wait(ctx) },
	)
	if err != nil {
		return explainNoJetStream(err)
	}
	if err := in.setLimits(ctx); err != nil {
		return explainNoJetStream(err)
	}
	s, err := openSession(ctx, in)
	if err != nil {
		return explainNoJetStream(err)
	}
	defer s.sender.Close()
	return s.run(ctx, u.requests)
}

// explainNoJetStream replaces an error that means that JetStream is missing with one that gives the fix.
func explainNoJetStream(err error) error {
	isMissing := errors.Is(err, natsjs.ErrJetStreamNotEnabled) ||
		errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount) ||
		errors.Is(err, nats.ErrNoResponders)
	if !isMissing {
		return err
	}
	return errors.New("JetStream does not answer; start nats-server with -js, enable it for the account, or check --js-domain")
}

// storeStopCause stores why the instance gives up. "status" and "doctor" will have no sidecar to ask.
func (in *instance) storeStopCause(ctx context.Context, cause error) {
	ctx, stop := context.WithTimeout(ctx, 2*time.Second)
	defer stop()
	if err := marker.NoteStop(ctx, in.js, in.names, assignment.Hostname(), cause); err != nil {
		in.logger.Debug("the cause of the stop was not stored", "error", err)
	}
}

func (in *instance) wakePartitions() {
	if s := in.session.Load(); s != nil {
		s.partitions.WakeAll()
	}
}

func (in *instance) heartbeat() assignment.Heartbeat {
	processors := in.processors.Report()
	return assignment.Heartbeat{
		ID:             in.id,
		Host:           assignment.Hostname(),
		Version:        version.String(),
		Level:          level.Current,
		Settings:       in.settings.Digest(),
		Processors:     processors.Version,
		ProcessorError: processors.Error,
		Config:         in.configFile.Digest(),
		Connection:     in.presence.Connection(),
		Queue:          in.presence.Generation(),
	}
}
