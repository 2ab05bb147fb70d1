package cancel

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

func TestNoProgressIsWrittenForABatchThatWasNotAcknowledged(t *testing.T) {
	js := connect(t)
	conn := js.Conn()
	kv := provision.BucketNamed(js, "CANCEL")
	// This subscriber takes the writes, and acknowledges none.
	writes, err := conn.SubscribeSync(kv.Root + ">")
	require(t, err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	queue := newRecordQueue()
	queue.add(ctx, queuedRecord{record: Record{Subject: "a", ID: "x", Time: time.Now()}, logTime: 1})
	queue.flushUpTo = 1
	// The grant saves the recorder from measuring a bucket that does not exist.
	room := newRoom(js, kv, nil, slog.Default())
	room.grant = maxGrant
	room.grantedAt = time.Now().Add(time.Hour)
	r := &recorder{conn: conn, kv: kv, history: func() time.Duration { return time.Hour }, room: room}
	stopped := make(chan error)
	go func() { stopped <- r.run(ctx, queue) }()
	_, err = writes.NextMsgWithContext(ctx)
	require(t, err)
	stop()
	require(t, <-stopped)

	require(t, conn.Publish(kv.Root+"end", nil))
	next, err := writes.NextMsgWithContext(t.Context())
	require(t, err)
	if next.Subject != kv.Root+"end" {
		t.Errorf("%s was written, although the cancel record was not acknowledged", next.Subject)
	}
}
