package cancel

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

func TestNoProgressIsWrittenForABatchThatWasNotAcknowledged(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	broker, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	must(err)
	broker.Start()
	defer broker.WaitForShutdown()
	defer broker.Shutdown()
	conn, err := nats.Connect("", nats.InProcessServer(broker))
	must(err)
	defer conn.Close()
	js, err := natsjs.New(conn)
	must(err)
	kv := provision.BucketNamed(js, "CANCEL")
	// This subscriber takes the writes, and acknowledges none.
	writes, err := conn.SubscribeSync(kv.Root + ">")
	must(err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	queue := newRecordQueue()
	queue.add(ctx, queuedRecord{record: Record{Subject: "a", ID: "x", Time: time.Now()}, logTime: 1})
	queue.flushUpTo = 1
	r := &recorder{conn: conn, kv: kv, history: func() time.Duration { return time.Hour }, logger: slog.Default()}
	stopped := make(chan error)
	go func() { stopped <- r.run(ctx, queue) }()
	_, err = writes.NextMsgWithContext(ctx)
	must(err)
	stop()
	must(<-stopped)

	must(conn.Publish(kv.Root+"end", nil))
	next, err := writes.NextMsgWithContext(t.Context())
	must(err)
	if next.Subject != kv.Root+"end" {
		t.Errorf("%s was written, although the cancel record was not acknowledged", next.Subject)
	}
}
