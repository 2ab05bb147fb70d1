package checkpoint

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/testutil/seeded"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
)

func TestMain(m *testing.M) {
	seeded.Rapid(60, 70)
	goleak.VerifyTestMain(m)
}

// tester is a test, or one run of a property.
type tester interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var quiet = slog.New(slog.DiscardHandler)

func connect(t *testing.T) natsjs.JetStream {
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), quiet)
	must(t, err)
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn)
	must(t, err)
	return js
}

// fixture is a deployment's streams. What its log holds matters only by sequence and timestamp.
type fixture struct {
	ctx   context.Context
	js    natsjs.JetStream
	names names.Deployment
	log   *jetstream.Log
}

func newFixture(t tester, js natsjs.JetStream, partitions int) *fixture {
	name := rand.Text()
	deployment, err := names.New(name, name)
	must(t, err)
	f := &fixture{ctx: context.Background(), js: js, names: deployment}
	f.log, err = jetstream.Open(f.ctx, js, jetstream.Layout{Names: deployment, Subjects: []string{">"}, Partitions: partitions, Replicas: 1}, quiet)
	must(t, err)
	t.Cleanup(func() {
		for _, stream := range []string{deployment.LogStream(), deployment.DeadStream(), deployment.PagesStream(), deployment.IndexStream()} {
			must(t, js.DeleteStream(f.ctx, stream))
		}
	})
	must(t, Begin(f.ctx, f.log, func(finding string) { t.Fatal(finding) }))
	return f
}

func (f *fixture) publish(t tester, record bool) (seq uint64, stamp int64) {
	subject := f.names.Publish("a")
	if record {
		subject = f.names.InPartition(0, "rec")
	}
	ack, err := f.js.Publish(f.ctx, subject, nil)
	must(t, err)
	stored, err := follow.Get(f.ctx, f.js, f.log.Name(), follow.Which{Seq: ack.Sequence})
	must(t, err)
	return ack.Sequence, stored.Time.UnixNano()
}

func (f *fixture) load(t tester, aside func(Work)) *Shelf {
	shelf, err := Load(f.ctx, Config{Log: f.log, Budget: &Budget{shared: 2000}, Aside: aside, OnDamage: func(finding string) { t.Fatal(finding) }})
	must(t, err)
	return shelf
}
