// Package delayertest gives a Go test a real nats-server and a real sidecar, and a clock that it
// can move.
//
//	env := delayertest.Start(t)
//	env.Client.Schedule(ctx, "orders.timeout", body, client.In(24*time.Hour))
//	env.Advance(24 * time.Hour) // returns once the message is delivered
//
// Everything stops when the test ends, and leaves no goroutine behind. goleak.VerifyNone must
// therefore run after the test's cleanups: use goleak.VerifyTestMain, or register it with
// t.Cleanup before Start.
package delayertest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
)

// patience bounds the start, and each step of an Advance.
const patience = time.Minute

// Env is a server with a sidecar beside it.
type Env struct {
	// URL is the server's, for code that makes its own connection.
	URL       string
	Conn      *nats.Conn
	JetStream natsjs.JetStream
	Client    *client.Client

	t     testing.TB
	names names.Deployment
	warp  *timewarp.Warp
	// advancing makes calls of Advance take turns.
	advancing sync.Mutex
}

// Option changes the sidecar's configuration before it starts.
type Option func(*sidecar.Config)

// Start returns once the sidecar is dispatching. Warnings, such as dead letters, go to the test's log.
func Start(t testing.TB, options ...Option) *Env {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	config := sidecar.Config{Partitions: 4, Logger: logger}
	for _, option := range options {
		option(&config)
	}
	env := &Env{t: t, warp: &timewarp.Warp{}}

	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), logger)
	env.must(err)
	t.Cleanup(server.Stop)
	env.URL = server.ClientURL()

	env.names, err = names.New(config.Name, config.Prefix)
	env.must(err)
	env.runSidecar(config)

	env.Conn = env.connect()
	env.JetStream, err = natsjs.New(env.Conn)
	env.must(err)
	env.Client, err = client.New(env.Conn, client.WithName(config.Name), client.WithPrefix(config.Prefix))
	env.must(err)
	return env
}

func (e *Env) connect() *nats.Conn {
	e.t.Helper()
	conn, err := nats.Connect(e.URL)
	e.must(err)
	e.t.Cleanup(conn.Close)
	return conn
}

func (e *Env) runSidecar(config sidecar.Config) {
	e.t.Helper()
	conn := e.connect()
	ctx, stop := context.WithCancel(context.Background())
	ready, stopped := make(chan struct{}), make(chan struct{})
	theirs := config.OnReady
	config.OnReady = func() {
		if theirs != nil {
			theirs()
		}
		close(ready)
	}
	go func() {
		defer close(stopped)
		if err := sidecar.RunWithClock(ctx, conn, config, e.warp); err != nil {
			e.t.Errorf("delayertest: the sidecar stopped: %v", err)
		}
	}()
	e.t.Cleanup(func() {
		stop()
		<-stopped
	})
	select {
	case <-ready:
	case <-stopped:
		e.t.FailNow()
	case <-time.After(patience):
		e.must(errors.New("the sidecar did not become ready"))
	}
}

func (e *Env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("delayertest: %v", err)
	}
}
