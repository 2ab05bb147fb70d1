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
	"github.com/nats-delayer/delayer/internal/natsx/streams"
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

// fixture is a deployment's streams. Only the sequences and timestamps of the log's messages matter.
type fixture struct {
	ctx     context.Context
	js      natsjs.JetStream
	names   names.Deployment
	log     *jetstream.Log
	streams Streams
}

func newFixture(t tester, js natsjs.JetStream, partitions int) *fixture {
	name := rand.Text()
	deployment, err := names.New(name, name)
	must(t, err)
	f := &fixture{ctx: context.Background(), js: js, names: deployment}
	layout := streams.Layout{Names: deployment, Subjects: []string{">"}, Partitions: partitions, Replicas: 1}
	log, pages, _, err := jetstream.OpenStreams(f.ctx, js, layout, quiet)
	must(t, err)
	f.log = log
	f.streams = Streams{Log: log, Pages: pages}
	t.Cleanup(func() {
		for _, stream := range []string{deployment.LogStream(), deployment.DeadStream(), deployment.PagesStream(), deployment.IndexStream()} {
			must(t, js.DeleteStream(f.ctx, stream))
		}
	})
	must(t, f.streams.Initialize(f.ctx, func(finding string) { t.Fatal(finding) }))
	return f
}

func (f *fixture) publish(t tester, record bool) (seq uint64, timestamp int64) {
	subject := f.names.Publish("a")
	if record {
		subject = f.names.InPartition(0, "rec")
	}
	ack, err := f.js.Publish(f.ctx, subject, nil)
	must(t, err)
	stored, err := follow.Get(f.ctx, f.js, f.log.Name(), follow.Query{Seq: ack.Sequence})
	must(t, err)
	return ack.Sequence, stored.Time.UnixNano()
}

// heldFetches are the fetches that a store has started. They run only when the test says so.
type heldFetches []PageFetch

func (h *heldFetches) runNext(t tester, store *BodyStore) {
	fetch := (*h)[0]
	*h = (*h)[1:]
	must(t, store.OnFetched(fetch.Run(context.Background())))
}

func (f *fixture) load(t tester, fetches *heldFetches) *BodyStore {
	store, err := Load(f.ctx, StoreConfig{
		Streams:    f.streams,
		Budget:     smallCacheBudget(),
		StartFetch: func(fetch PageFetch) { *fetches = append(*fetches, fetch) },
		OnDamage:   func(finding string) { t.Fatal(finding) },
	})
	must(t, err)
	return store
}

func smallCacheBudget() *CacheBudget {
	budget := NewCacheBudget(1)
	budget.shared = 2000
	budget.guaranteed = 0
	return budget
}

// loadHistory reads the history and attaches it, as a job and the partition's goroutine do between them.
func (s *BodyStore) loadHistory(ctx context.Context) error {
	result := historyJob{load: s.newHistoryLoad()}.Run(ctx)
	if loader := result.History(); loader != nil {
		s.AttachHistory(loader)
	}
	return result.err
}
