// Package sidecar runs delayer inside a Go program: [Run] is all of "delayer serve" but its flags.
//
// It joins the other packages, keeps no state that JetStream cannot give back, and is the only one that
// knows the order of a message's way:
//
//	own      handover.go, claim.go
//	read     reading.go, feed.go
//	decide   entry.go, apply.go
//	keep     checkpoint.go, trim.go
//	take     round.go, window.go, bodies.go
//	process  prepare.go, process.go, search.go
//	check    blocks.go
//	release  release.go, append.go
//	publish  delivery.go, send.go, settle.go
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/gctune"
	"github.com/nats-delayer/delayer/swap/builtin"
)

// instance is one call of Run.
type instance struct {
	config Config
	id     string
	names  names.Deployment
	conn   *nats.Conn
	js     natsjs.JetStream
	clock  *clock
	logger *slog.Logger

	manager *processor.Manager
	file    configFile
	// These are one session's at a time.
	sourcesApplied, toldLastRecord bool
	blocksWitness                  *marker.Witness

	session  atomic.Pointer[session]
	wasReady atomic.Bool
	damage   damage
	meter    activity.Meter
}

// Run creates what is missing on the server, and delivers messages until the context ends. Then it
// hands its partitions over, finishes what it has released and returns nil.
//
// It waits for a server that is away. It returns an error only if waiting cannot help: a bad
// Config, a server too old, a stream that is unsafe, or a closed connection. So give conn the
// option nats.MaxReconnects(-1). Deliveries go over a second connection with the same options.
func Run(ctx context.Context, conn *nats.Conn, config Config) error {
	return RunWithClock(ctx, conn, config, nil)
}

// RunWithClock is [Run] with a clock that a test can move. It is for delayertest, and is not part of
// the public API.
func RunWithClock(ctx context.Context, conn *nats.Conn, config Config, warp *timewarp.Warp) error {
	if config.TuneGC {
		defer gctune.Start()()
	}
	if config.HTTP != nil {
		defer func() { _ = config.HTTP.Close() }()
	}
	in, err := newInstance(conn, config, warp)
	if err != nil {
		return err
	}
	defer in.manager.Close()
	if config.ProcessorsFile != "" {
		if err := in.readConfigFile(); err != nil {
			return err
		}
	}
	if config.HTTP != nil {
		defer httpguard.Serve(config.HTTP, in.httpHandler(config.HTTP.Addr()), in.logger)()
	}

	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	for reported := ""; ; {
		started := time.Now()
		in.takeInventory(ctx)
		err := in.runSession(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, provision.ErrUnusable):
			in.noteStop(ctx, err)
			return err
		case conn.IsClosed():
			return errors.Join(nats.ErrConnectionClosed, conn.LastError())
		case errors.Is(err, follow.ErrChanged):
			in.onDamage(err.Error() + "; going on from what the server has now")
			fallthrough
		case err.Error() != reported || time.Since(started) > time.Minute:
			reported = err.Error()
			in.logger.Warn("waiting to start", "cause", err)
		}
		backoff.Sleep(ctx)
	}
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
	id := fleet.NewID()
	in := &instance{
		config: config, id: id, names: deployment, conn: conn, js: js,
		clock: newClock(warp), logger: config.Logger.With("instance", id), blocksWitness: marker.OfBlocks(js, deployment),
	}
	in.manager = processor.NewManager(processor.ManagerConfig{
		Registry: config.registry(), Prefix: deployment.Prefix, Logger: in.logger, Witness: marker.OfProcessors(js, deployment),
		Builtins: builtin.All(builtin.Env{JetStream: js, Names: deployment, AllowTargets: config.AllowTargets}),
		OnChange: func() {
			if s := in.session.Load(); s != nil {
				s.wakeAll()
			}
		},
	})
	return in, nil
}

// noteStop leaves the cause for "status" and "doctor", which will have nobody to ask.
func (in *instance) noteStop(ctx context.Context, cause error) {
	ctx, stop := context.WithTimeout(ctx, inventoryTimeout)
	defer stop()
	if err := marker.NoteStop(ctx, in.js, in.names, fleet.Hostname(), cause); err != nil {
		in.logger.Debug("the cause of the stop was not stored", "error", err)
	}
}
