package cancel

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

// progressInterval is the shortest time between two writes of the partitions' progress keys, unless
// a flush asks for them.
const progressInterval = time.Second

// recorder writes the queued cancel records to the bucket. From time to time it also writes each
// partition's progress key, which Bucket.RecordedUpTo reads. run has a goroutine of its own.
type recorder struct {
	conn *nats.Conn
	kv   provision.Bucket
	// history is how long a cancel record is kept, counted from the time of its cancel.
	history func() time.Duration
	room    *room
}

// run writes what arrives in the queue, until the context ends.
func (r *recorder) run(ctx context.Context, queue *recordQueue) error {
	js, err := natsjs.New(r.conn,
		natsjs.WithPublishAsyncTimeout(putTimeout), natsjs.WithPublishAsyncMaxPending(2*maxBatchRecords))
	if err != nil {
		return err
	}
	defer js.CleanupPublisher()

	// progress has the log time that each partition has reached, if that has not been written yet.
	progress := map[int]int64{}
	progressWritten := time.Now()
	for {
		batch, flushing := queue.next(ctx)
		r.putAll(ctx, js, r.recordMessages(batch))
		// The batch may not be stored. A progress key would make a replay of the log skip it for good.
		if ctx.Err() != nil {
			return nil
		}
		for i := range batch {
			progress[batch[i].partition] = batch[i].logTime
		}

		if flushing || time.Since(progressWritten) > progressInterval {
			r.putAll(ctx, js, r.progressMessages(progress))
			clear(progress)
			progressWritten = time.Now()
		}
		if ctx.Err() != nil {
			return nil
		}
		queue.remove(batch)
	}
}

// recordMessages returns the messages that write a batch of cancel records. It leaves out each
// cancel record that is so old that it would already have expired, as can happen in a replay of the
// log.
func (r *recorder) recordMessages(batch []queuedRecord) []*nats.Msg {
	var messages []*nats.Msg
	for i := range batch {
		record := batch[i].record
		record.Format = recordFormat
		history := r.history()
		ttl := min(history-time.Since(record.Time), history)
		value, err := json.Marshal(record)
		if err == nil && ttl > 0 {
			messages = append(messages, r.kv.PutMsg(recordKey(record.Subject, record.ID), value, ttl))
		}
	}
	return messages
}

// progressMessages returns the messages that write the partitions' progress keys.
func (r *recorder) progressMessages(progress map[int]int64) []*nats.Msg {
	var messages []*nats.Msg
	for partition, logTime := range progress {
		value := strconv.AppendInt(nil, logTime, 10)
		messages = append(messages, r.kv.PutMsg(progressKey(partition), value, 0))
	}
	return messages
}

// putAll publishes as many of the messages as the bucket has room for, in batches. It repeats a batch
// until the server has answered for every message in it, or the context ends.
//
// The other messages are dropped. The log remains the source of truth for a cancel, and waiting for
// room in the bucket would stop the partition.
func (r *recorder) putAll(ctx context.Context, js natsjs.JetStream, messages []*nats.Msg) {
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for len(messages) > 0 {
		count, err := r.room.admit(ctx, messages[:min(len(messages), maxBatchRecords)])
		if err == nil && count == 0 {
			return
		}
		if err == nil {
			err = putBatch(ctx, js, messages[:count])
		}
		if count > 0 && isRefusal(err) {
			r.room.refused(err)
			err = nil
		}
		stall.Work{Failure: "cannot write cancel records, so no checkpoint is written"}.Note(ctx, err)
		if err == nil {
			messages = messages[count:]
		} else if !backoff.Sleep(ctx) {
			return
		}
	}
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
