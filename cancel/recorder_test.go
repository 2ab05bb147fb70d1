package cancel

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

func TestOnlyAFewCancelRecordsAreAheadOfABarrier(t *testing.T) {
	js := connect(t)
	conn := js.Conn()
	kv := provision.BucketNamed(js, "CANCEL")
	// This subscriber takes the writes, and acknowledges none.
	writes, err := conn.SubscribeSync(kv.Root + ">")
	require(t, err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	// The grant saves the recorder from measuring a bucket that does not exist.
	room := newRoom(js, kv, nil, slog.Default())
	room.grant = maxGrant
	room.grantedAt = time.Now().Add(time.Hour)
	r, err := newRecorder(conn, kv, func() time.Duration { return time.Hour }, room)
	require(t, err)
	defer r.close()

	const partitions = 8
	records := slices.Repeat([]Record{{Subject: "a", ID: "x", Time: time.Now()}}, 4*maxRecordsInFlight)
	results := make(chan error)
	for range partitions {
		go func() { results <- r.write(ctx, records) }()
	}
	for range minRecordsInFlight {
		_, err = writes.NextMsgWithContext(ctx)
		require(t, err)
	}
	stop()
	for range partitions {
		if <-results == nil {
			t.Error("cancel records count as written, although they were not acknowledged")
		}
	}

	require(t, conn.Publish(kv.Root+"end", nil))
	next, err := writes.NextMsgWithContext(t.Context())
	require(t, err)
	if next.Subject != kv.Root+"end" {
		t.Errorf("more than %d cancel records were on their way", minRecordsInFlight)
	}
}
