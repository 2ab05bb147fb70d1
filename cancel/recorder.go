package cancel

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

// encodedAtOnce is how many cancel records are made into messages at a time.
const encodedAtOnce = maxRecordsInFlight / 2

// recorder writes cancel records and the partitions' progress keys to the bucket. It is safe for
// concurrent use, and its callers take turns.
type recorder struct {
	// publisher is used for nothing else, so that its timeouts and its inbox are the recorder's own.
	publisher natsjs.JetStream
	kv        provision.Bucket
	// history is how long a cancel record is kept, counted from the time of its cancel.
	history func() time.Duration
	room    *room
	window  recordWindow
	// inFlight is shared out among the batches by their parts of the window.
	inFlight *semaphore.Weighted
}

func newRecorder(conn *nats.Conn, kv provision.Bucket, history func() time.Duration, room *room) (*recorder, error) {
	publisher, err := natsjs.New(conn, natsjs.WithPublishAsyncTimeout(putTimeout))
	if err != nil {
		return nil, err
	}
	inFlight := semaphore.NewWeighted(maxRecordsInFlight)
	return &recorder{publisher: publisher, kv: kv, history: history, room: room, inFlight: inFlight}, nil
}

// close waits for the writes that are under way, and ends the subscription for their answers. Later
// writes wait until their contexts end.
func (r *recorder) close() {
	_ = r.inFlight.Acquire(context.Background(), maxRecordsInFlight) // This context never ends.
	r.publisher.CleanupPublisher()
}

// write stores cancel records in order. It fails only if the context ends.
func (r *recorder) write(ctx context.Context, records []Record) error {
	for batch := range slices.Chunk(records, encodedAtOnce) {
		if err := r.putAll(ctx, r.recordMessages(batch)); err != nil {
			return err
		}
	}
	return nil
}

// recordMessages returns the messages that write a batch of cancel records. It leaves out each
// cancel record that is so old that it would already have expired, as can happen in a replay of the
// log.
func (r *recorder) recordMessages(batch []Record) []*nats.Msg {
	var messages []*nats.Msg
	history := r.history()
	for _, record := range batch {
		record.Format = recordFormat
		ttl := min(history-time.Since(record.Time), history)
		value, err := json.Marshal(record)
		if err == nil && ttl > 0 {
			messages = append(messages, r.kv.PutMsg(recordKey(record.Subject, record.ID), value, ttl))
		}
	}
	return messages
}

// writeProgress stores a partition's progress key. It fails only if the context ends.
func (r *recorder) writeProgress(ctx context.Context, partition int, logTime int64) error {
	value := strconv.AppendInt(nil, logTime, 10)
	return r.putAll(ctx, []*nats.Msg{r.kv.PutMsg(progressKey(partition), value, 0)})
}

// putAll publishes as many of the messages as the bucket has room for, and drops the others. It tries
// again until the server has answered for every message, and fails only if the context ends first.
func (r *recorder) putAll(ctx context.Context, messages []*nats.Msg) error {
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for len(messages) > 0 {
		done, err := r.putSome(ctx, messages)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		stall.Work{Failure: "cannot write cancel records"}.Note(ctx, err)
		if err == nil {
			messages = messages[done:]
		} else if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
	return nil
}

// putSome makes one attempt, and returns how many of the messages are then stored or dropped.
func (r *recorder) putSome(ctx context.Context, messages []*nats.Msg) (done int, _ error) {
	all := len(messages)
	window := r.window.size()
	messages = messages[:min(len(messages), window/2)]
	share := int64(len(messages) * maxRecordsInFlight / window)
	if err := r.inFlight.Acquire(ctx, share); err != nil {
		return 0, err
	}
	defer r.inFlight.Release(share)

	count, err := r.room.admit(ctx, messages)
	if count == 0 {
		return all, err
	}
	started := time.Now()
	err = putBatch(ctx, r.publisher, messages[:count])
	if err == nil {
		r.window.observe(count, time.Since(started))
	}
	if isRefusal(err) {
		r.room.refused(err)
		return count, nil
	}
	return count, err
}

// putBatch publishes messages without waiting, and then waits for all their answers. It returns at
// once on any error but a refusal. Otherwise it returns the last refusal, or nil if there was none.
func putBatch(ctx context.Context, js natsjs.JetStream, batch []*nats.Msg) error {
	futures := make([]natsjs.PubAckFuture, len(batch))
	for i, msg := range batch {
		// nats.go sets the reply subject of the message that it is given, and a retry needs the
		// original.
		clone := &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data}
		future, err := js.PublishMsgAsync(clone, natsjs.WithRetryAttempts(0))
		if err != nil {
			return err
		}
		futures[i] = future
	}

	var lastRefusal error
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			if !isRefusal(err) {
				return err
			}
			lastRefusal = err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return lastRefusal
}

// isRefusal reports whether an error is an answer from JetStream, and not a failure to get an
// answer.
func isRefusal(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal)
}
