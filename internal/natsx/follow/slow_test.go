package follow_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wait"
)

// slowness is longer than a Reader first waits for a consumer, or for its messages.
const slowness = 2500 * time.Millisecond

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// streamWithOneMessage starts a server that has the stream S.
func streamWithOneMessage(t *testing.T) natsjs.JetStream {
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), quiet)
	must(t, err)
	t.Cleanup(server.Stop)
	conn, err := nats.Connect(server.ClientURL())
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn, natsjs.WithDefaultTimeout(time.Minute))
	must(t, err)
	_, err = js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "S"})
	must(t, err)
	_, err = js.Publish(t.Context(), "S", nil)
	must(t, err)
	return js
}

func readFirstMessage(t *testing.T, js natsjs.JetStream) {
	t.Helper()
	ctx, stop := context.WithTimeout(wait.RememberTimeouts(t.Context(), js.Conn().LastError), time.Minute)
	defer stop()
	reader := follow.Reader{JetStream: js, Log: quiet, Stream: "S", Handle: func(follow.Message) { stop() }}
	must(t, reader.Run(ctx))
	if reader.LastSeq != 1 {
		t.Fatal("the message was never read")
	}
}

// slowToCreate is a server that is slow to create a consumer, as it is with millions of subjects.
type slowToCreate struct {
	natsjs.JetStream
	requests []string
}

func (s *slowToCreate) CreatePushConsumer(
	ctx context.Context, stream string, config natsjs.ConsumerConfig,
) (natsjs.PushConsumer, error) {
	s.requests = append(s.requests, "create")
	if !wait.Sleep(ctx, slowness) {
		return nil, ctx.Err()
	}
	return s.JetStream.CreatePushConsumer(ctx, stream, config)
}

func (s *slowToCreate) Stream(ctx context.Context, name string) (natsjs.Stream, error) {
	s.requests = append(s.requests, "info")
	return s.JetStream.Stream(ctx, name)
}

func TestAReaderOutwaitsASlowCreationAndAsksAgainOnlyOnceTheServerAnswers(t *testing.T) {
	t.Parallel()
	js := &slowToCreate{JetStream: streamWithOneMessage(t)}
	readFirstMessage(t, js)
	if !slices.Equal(js.requests[:min(len(js.requests), 3)], []string{"create", "info", "create"}) {
		t.Errorf("the requests were %v", js.requests)
	}
}

// slowToSend is a server whose consumers are silent at first, as they are while they search a large stream.
type slowToSend struct {
	natsjs.JetStream
	starting sync.WaitGroup
}

type createdConsumer struct{ natsjs.PushConsumer }

func (createdConsumer) CachedInfo() *natsjs.ConsumerInfo { return &natsjs.ConsumerInfo{} }

func (s *slowToSend) CreatePushConsumer(
	_ context.Context, stream string, config natsjs.ConsumerConfig,
) (natsjs.PushConsumer, error) {
	s.starting.Go(func() { //nolint:contextcheck // The server goes on after the request has ended.
		wait.Sleep(context.Background(), slowness)
		_, _ = s.JetStream.CreatePushConsumer(context.Background(), stream, config)
	})
	return createdConsumer{}, nil
}

func TestAReaderOutwaitsAConsumerThatIsSlowToFindItsFirstMessage(t *testing.T) {
	t.Parallel()
	js := &slowToSend{JetStream: streamWithOneMessage(t)}
	defer js.starting.Wait()
	readFirstMessage(t, js)
}
