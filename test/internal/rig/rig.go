// Package rig is what delayer's own tests stand on: a real nats-server that can be restarted, and
// sidecars, in this process or as the real binary, that can be stopped and killed.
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

// Patience bounds each wait. Only a test that is failing gets near it.
const Patience = 90 * time.Second

// Rig is a server and a user's connection to it.
type Rig struct {
	T       *testing.T
	Options *server.Options
	Server  *embedded.Server
	URL     string
	// ServerLog has the server's warnings and errors.
	ServerLog *Output

	Conn   *nats.Conn
	JS     natsjs.JetStream
	Client *client.Client
	// Warp, if set, shifts the broker's clock for the sidecars in this process.
	Warp *timewarp.Warp
}

// New starts a server on a free loopback port, and connects to it.
func New(t *testing.T, configure func(*server.Options), login ...nats.Option) *Rig {
	t.Helper()
	r := &Rig{T: t, Options: embedded.OnLoopback(t.TempDir()), ServerLog: &Output{t: t, written: wait.NewSignal()}}
	// On a busy machine, a login can take longer than the server's own 2 s.
	r.Options.Port, r.Options.AuthTimeout = FreePort(t), Patience.Seconds()
	if configure != nil {
		configure(r.Options)
	}
	r.StartServer()
	t.Cleanup(func() { r.Server.Stop() })
	r.URL = r.Server.ClientURL()
	r.Conn = r.Connect(r.URL, login...)
	r.JS = Must(natsjs.New(r.Conn, natsjs.WithDefaultTimeout(Patience)))(t)
	r.Client = Must(client.New(r.Conn))(t)
	return r
}

// StartServer starts the server again, on the same port and store.
func (r *Rig) StartServer() {
	r.T.Helper()
	r.Server = Must(embedded.Start(r.Options.Clone(), slog.New(slog.NewTextHandler(r.ServerLog, nil))))(r.T)
	if r.Conn != nil {
		r.Eventually("the connection is back", func() bool { return r.Conn.IsConnected() && r.Conn.FlushTimeout(time.Second) == nil })
	}
}

// Connect opens a connection that lasts for the test.
func (r *Rig) Connect(url string, options ...nats.Option) *nats.Conn {
	r.T.Helper()
	options = append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.Timeout(Patience),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)
	conn := Must(nats.Connect(url, options...))(r.T)
	r.T.Cleanup(conn.Close)
	return conn
}

// Ctx is the context for one call.
func (r *Rig) Ctx() context.Context {
	ctx, stop := context.WithTimeout(context.Background(), Patience)
	r.T.Cleanup(stop)
	return ctx
}

// Msg makes a message of headers written as "Name:value".
func Msg(subject, body string, headers ...string) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{}}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ":")
		msg.Header.Add(name, value)
	}
	return msg
}

// Publish is what any NATS client would do. It returns the sequence in the log.
func (r *Rig) Publish(target, body string, headers ...string) uint64 {
	r.T.Helper()
	return Must(r.JS.PublishMsg(r.Ctx(), Msg("delay."+target, body, headers...)))(r.T).Sequence
}

// PublishAll stores count messages in order, without waiting for each.
func (r *Rig) PublishAll(count int, nth func(i int) *nats.Msg) {
	r.T.Helper()
	futures := make([]natsjs.PubAckFuture, count)
	for i := range futures {
		futures[i] = Must(r.JS.PublishMsgAsync(nth(i), natsjs.WithStallWait(Patience)))(r.T)
	}
	timeout := time.After(Patience)
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			r.T.Fatal(err)
		case <-timeout:
			r.T.Fatal("a publish was not acknowledged")
		}
	}
}

// Stream creates a user's stream.
func (r *Rig) Stream(config natsjs.StreamConfig) natsjs.Stream {
	r.T.Helper()
	return Must(r.JS.CreateStream(r.Ctx(), config))(r.T)
}

// Edit changes a stream's settings.
func (r *Rig) Edit(name string, change func(*natsjs.StreamConfig)) {
	r.T.Helper()
	config := Must(r.JS.Stream(r.Ctx(), name))(r.T).CachedInfo().Config
	change(&config)
	Must(r.JS.UpdateStream(r.Ctx(), config))(r.T)
}

// Bucket is the cancellation bucket, as any user would open it.
func (r *Rig) Bucket() natsjs.KeyValue {
	r.T.Helper()
	return Must(r.JS.KeyValue(r.Ctx(), "DELAYER_CANCEL"))(r.T)
}
