// Package rig is the harness of delayer's own tests. It runs a real nats-server, which a test can
// restart, and sidecars, which a test can stop or kill. A sidecar runs either in the test's process
// (Rig.Sidecar, Rig.Launch) or as the real binary (Rig.Serve).
//
//	r := rig.New(t, nil)
//	r.Sidecar(sidecar.Config{})
//	inbox := r.Listen("orders.timeout")
//	r.Publish("orders.timeout", "hello", "Delayer-In:10ms")
//	inbox.Expect("hello")
//
// The helpers end the test on an error instead of returning it, so call them from the test's own
// goroutine. Whatever they start is stopped when the test ends. Helpers that name one of delayer's
// streams or subjects assume the default deployment name and prefix.
package rig

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wait"
)

// Timeout is the timeout of each wait. It is so long that only a failing test gets near it.
const Timeout = 90 * time.Second

// Rig is an embedded nats-server and a user's connection to it. It belongs to the test's goroutine.
// Create it with New, and then start a sidecar with Sidecar, Launch or Serve.
type Rig struct {
	T *testing.T

	// Options is the configuration that StartServer uses. A test may change it before a restart.
	Options *server.Options
	Server  *embedded.Server
	URL     string
	// ServerLog collects the server's warnings and errors.
	ServerLog *Output

	Conn   *nats.Conn
	JS     natsjs.JetStream
	Client *client.Client

	// Warp is an optional test clock. It shifts the broker's time for the sidecars that are started in
	// this process after it is set.
	Warp *timewarp.Warp
	// SkipsBallast keeps the sidecars in this process from writing ballast, which is slow under the race detector.
	// It is set for a server with the default options, which has no limits.
	SkipsBallast bool
}

// New starts a server on a free loopback port, and connects to it with the login options. If
// configure is not nil, it may change the server's options before the server starts.
func New(t *testing.T, configure func(*server.Options), login ...nats.Option) *Rig {
	t.Helper()
	options := embedded.OnLoopback(t.TempDir())
	options.Port = FreePort(t)
	// On a busy machine, a login can take longer than the server's default of 2 s.
	options.AuthTimeout = Timeout.Seconds()
	if configure != nil {
		configure(options)
	}
	r := &Rig{
		T:            t,
		Options:      options,
		SkipsBallast: configure == nil,
		ServerLog:    &Output{t: t, written: wait.NewSignal()},
	}
	r.StartServer()
	// A restart replaces r.Server, so the cleanup must read the field when it runs.
	t.Cleanup(func() { r.Server.Stop() })

	r.URL = r.Server.ClientURL()
	r.Conn = r.Connect(r.URL, login...)
	r.JS = Must(natsjs.New(r.Conn, natsjs.WithDefaultTimeout(Timeout)))(t)
	r.Client = Must(client.New(r.Conn))(t)
	return r
}

// StartServer starts the server, and waits until the rig's connection has reconnected. After
// r.Server.Stop, it restarts the server on the same port and with the same store.
func (r *Rig) StartServer() {
	r.T.Helper()
	logger := slog.New(slog.NewTextHandler(r.ServerLog, nil))
	r.Server = Must(embedded.Start(r.Options.Clone(), logger))(r.T)
	if r.Conn == nil {
		return
	}
	r.Eventually("the client has reconnected", func() bool {
		return r.Conn.IsConnected() && r.Conn.FlushTimeout(time.Second) == nil
	})
}

// Connect opens a connection that keeps reconnecting until the test ends.
func (r *Rig) Connect(url string, options ...nats.Option) *nats.Conn {
	r.T.Helper()
	defaults := []nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(20 * time.Millisecond),
		nats.Timeout(Timeout),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	conn := Must(nats.Connect(url, append(defaults, options...)...))(r.T)
	r.T.Cleanup(conn.Close)
	return conn
}

// Ctx returns a context for a single call. It times out after Timeout.
func (r *Rig) Ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	r.T.Cleanup(cancel)
	return ctx
}

// Msg builds a message. Each header is written as "Name:value".
func Msg(subject, body string, headers ...string) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{}}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		msg.Header.Add(name, value)
	}
	return msg
}

// At returns the Delayer-At header for a due time, in the form that Msg and Publish take.
func At(due time.Time) string {
	return "Delayer-At:" + due.Format(time.RFC3339Nano)
}

// Publish publishes to "delay.<target>" with plain JetStream, as any NATS client could. It returns
// the entry's sequence in the log.
func (r *Rig) Publish(target, body string, headers ...string) uint64 {
	r.T.Helper()
	ack := Must(r.JS.PublishMsg(r.Ctx(), Msg("delay."+target, body, headers...)))(r.T)
	return ack.Sequence
}

// PublishAll publishes nth(0) to nth(count-1) in order, and then waits for all the acknowledgements.
func (r *Rig) PublishAll(count int, nth func(i int) *nats.Msg) {
	r.T.Helper()
	futures := make([]natsjs.PubAckFuture, count)
	for i := range futures {
		futures[i] = Must(r.JS.PublishMsgAsync(nth(i), natsjs.WithStallWait(Timeout)))(r.T)
	}
	timeout := time.After(Timeout)
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			r.T.Fatal(err)
		case <-timeout:
			r.T.Fatalf("a publish was not acknowledged within %v", Timeout)
		}
	}
}
