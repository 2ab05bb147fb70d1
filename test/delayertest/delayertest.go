// Package delayertest runs a real nats-server and a real sidecar inside a Go test, with a clock that
// the test can move forward. A test of a message that is due in a day does not have to wait for it:
//
//	env := delayertest.Start(t)
//	env.Client.Schedule(ctx, "orders.timeout", body, client.In(24*time.Hour))
//	env.Advance(24 * time.Hour) // returns once the message is delivered
//
// The server and the sidecar are stopped by the test's cleanup functions, and leave no goroutine
// behind. If you check for leaks with goleak, the check must run after those functions. Either use
// goleak.VerifyTestMain, or register goleak.VerifyNone with t.Cleanup before you call [Start].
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

// timeout limits the wait for the sidecar to start, and the wait at each due time in Advance.
const timeout = time.Minute

// Env is a running nats-server and sidecar, with a connection for the test to use. Create it with
// [Start], schedule messages with Client or with plain publishes on Conn, and then call
// [Env.Advance] to have them delivered.
type Env struct {
	// URL is the server's address, for code that opens its own connection.
	URL string
	// Conn is a connection to the server. The sidecar does not use it.
	Conn *nats.Conn
	// JetStream uses Conn. Create the streams that messages are delivered to with it.
	JetStream natsjs.JetStream
	// Client uses Conn, and has the sidecar's deployment name and prefix.
	Client *client.Client

	t     testing.TB
	names names.Deployment
	warp  *timewarp.Warp
	// advancing lets only one call of Advance run at a time, and guards subscriptions.
	advancing sync.Mutex
	// subscriptions is a pointer so that Env stays comparable.
	subscriptions *[]subscription
}

// Option changes the sidecar's configuration before the sidecar starts. For example:
//
//	env := delayertest.Start(t, func(c *sidecar.Config) { c.Prefix = "later" })
type Option func(*sidecar.Config)

// Start starts a nats-server on a free loopback port and a sidecar, and returns when the sidecar is
// ready to deliver messages. If either fails to start, Start ends the test.
//
// Unless an option changes it, the sidecar has 4 partitions and writes its warnings and errors, such
// as dead letters, to the test's log.
func Start(t testing.TB, options ...Option) *Env {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	config := sidecar.Config{Partitions: 4, Logger: logger}
	for _, option := range options {
		option(&config)
	}
	env := &Env{t: t, warp: &timewarp.Warp{}, subscriptions: new([]subscription)}

	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), logger)
	env.must(err)
	t.Cleanup(server.Stop)
	env.URL = server.ClientURL()

	env.names, err = names.New(config.Name, config.Prefix)
	env.must(err)
	env.startSidecar(config)

	env.Conn = env.connect()
	env.JetStream, err = natsjs.New(env.Conn)
	env.must(err)
	env.Client, err = client.New(env.Conn, client.WithName(config.Name), client.WithPrefix(config.Prefix))
	env.must(err)
	return env
}

// connect opens a connection that is closed when the test ends.
func (e *Env) connect() *nats.Conn {
	e.t.Helper()
	conn, err := nats.Connect(e.URL)
	e.must(err)
	e.t.Cleanup(conn.Close)
	return conn
}

// startSidecar runs a sidecar until the test ends, and waits until it is ready.
func (e *Env) startSidecar(config sidecar.Config) {
	e.t.Helper()
	conn := e.connect()

	ready := make(chan struct{})
	callerOnReady := config.OnReady
	config.OnReady = func() {
		if callerOnReady != nil {
			callerOnReady()
		}
		close(ready)
	}

	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := sidecar.RunWithClock(ctx, conn, config, e.warp); err != nil {
			e.t.Errorf("delayertest: the sidecar stopped: %v", err)
		}
	}()
	e.t.Cleanup(func() {
		cancel()
		<-stopped
	})

	select {
	case <-ready:
	case <-stopped:
		// The sidecar's goroutine has reported the error.
		e.t.FailNow()
	case <-time.After(timeout):
		e.must(errors.New("the sidecar did not become ready"))
	}
}

// must ends the test if err is not nil.
func (e *Env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("delayertest: %v", err)
	}
}
