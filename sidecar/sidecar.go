// Package sidecar runs delayer inside a Go program. [Run] is all of "delayer serve" except its flags.
//
// A sidecar keeps no state that JetStream cannot give back, so it can be stopped at any time, and several
// can share one deployment.
//
// This package only connects the parts. A message passes through these, under sidecar/internal:
//
//	logfeed     reads the log, and routes each message to its partition
//	partition   applies the log to a tracker, and claims or hands over the partition
//	checkpoint  stores bodies and checkpoints, and truncates the log
//	dispatch    takes a message from its due time to its delivery
//	service     answers the NATS API
//
// The rules are elsewhere: package tracker decides every schedule, cancel and release, and
// internal/wire/header parses the headers.
package sidecar

import (
	"context"
	// Every instance must know every time zone, even in an image that has no zone files.
	_ "time/tzdata"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/sidecar/internal/gctune"
)

// Run creates the streams and buckets that are missing, and delivers messages until the context ends.
// Then it hands its partitions over, finishes the deliveries that it has begun, and returns nil.
//
// If the server is unreachable, Run waits for it. It returns an error only when waiting cannot help: for
// a bad Config, a server that is too old, a stream with unsafe settings, or a closed connection. So give
// conn the option nats.MaxReconnects(-1). Deliveries use a second connection with the same options.
func Run(ctx context.Context, conn *nats.Conn, config Config) error {
	return RunWithClock(ctx, conn, config, nil)
}

// RunWithClock is [Run] with a clock that a test can move. It is for delayertest, and is not part of
// the public API.
func RunWithClock(ctx context.Context, conn *nats.Conn, config Config, warp *timewarp.Warp) error {
	return run(ctx, conn, config, warp, false)
}

// RunEmbedded is [Run] for a connection to a single server in this process. It is for "delayer serve", and is
// not part of the public API.
func RunEmbedded(ctx context.Context, _ private.Key, conn *nats.Conn, config Config) error {
	return run(ctx, conn, config, nil, true)
}

func run(ctx context.Context, conn *nats.Conn, config Config, warp *timewarp.Warp, embedded bool) error {
	if config.TuneGC {
		stopTuning := gctune.Start()
		defer stopTuning()
	}
	if config.HTTP != nil {
		defer func() { _ = config.HTTP.Close() }()
	}
	in, err := newInstance(conn, config, warp)
	if err != nil {
		return err
	}
	defer in.close()
	in.presence.Embedded = embedded
	if config.HTTP != nil {
		stopServing := httpguard.Serve(config.HTTP, in.httpHandler(config.HTTP.Addr()), in.logger)
		defer stopServing()
	}
	return in.run(ctx)
}
