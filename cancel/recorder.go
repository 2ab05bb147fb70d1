package cancel

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	recordFormat = 1
	recordBatch  = 512
	putTimeout   = 5 * time.Second
	markInterval = time.Second
)

// Record is the value of a cancelled.<id>.<subject> key.
type Record struct {
	Format  int       `json:"format"`
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Seq     uint64    `json:"seq,omitempty"`
	Result  string    `json:"result"`
	By      string    `json:"by"`
	Time    time.Time `json:"time"`
}

// Position is a place in a partition's log. It goes by time, which a new log does not repeat.
type Position struct {
	Partition int
	Time      int64
}

// Recorded is the log time before which a partition's records are known to be written, so that a
// replay need not write them again.
func (b *Bucket) Recorded(ctx context.Context, partition int) (int64, error) {
	msg, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Which{LastOn: b.kv.Root + markKey(partition)})
	if err != nil {
		return 0, err
	}
	mark, _ := strconv.ParseInt(string(msg.Data), 10, 64) // a missing or unreadable mark is no mark
	return mark, nil
}

func markKey(partition int) string { return "recorded." + strconv.Itoa(partition) }

func (b *Bucket) writeRecords(ctx context.Context) error {
	js, err := natsjs.New(b.js.Conn(), natsjs.WithPublishAsyncTimeout(putTimeout), natsjs.WithPublishAsyncMaxPending(2*recordBatch))
	if err != nil {
		return err
	}
	defer js.CleanupPublisher()

	marks, marked := map[int]int64{}, time.Now()
	for {
		batch, hurried := b.backlog.next(ctx)
		var puts []*nats.Msg
		for _, j := range batch {
			puts, marks[j.at.Partition] = b.appendPut(puts, j.Record), j.at.Time
		}
		if b.putAll(ctx, js, puts); hurried || time.Since(marked) > markInterval {
			b.putAll(ctx, js, b.markPuts(marks))
			marks, marked = map[int]int64{}, time.Now()
		}
		if ctx.Err() != nil {
			return nil
		}
		b.backlog.done(batch)
	}
}

func (b *Bucket) appendPut(puts []*nats.Msg, record Record) []*nats.Msg {
	record.Format = recordFormat
	ttl := min(b.config.History-time.Since(record.Time), b.config.History)
	if value, err := json.Marshal(record); err == nil && ttl > 0 {
		puts = append(puts, b.kv.Put("cancelled."+messageKey(record.Subject, record.ID), value, ttl))
	}
	return puts
}

func (b *Bucket) markPuts(marks map[int]int64) []*nats.Msg {
	var puts []*nats.Msg
	for partition, mark := range marks {
		puts = append(puts, b.kv.Put(markKey(partition), strconv.AppendInt(nil, mark, 10), 0))
	}
	return puts
}

// putAll repeats a batch until the server has answered for all of it. A record that the bucket
// refuses is given up: the log holds the truth, and waiting for room would stop the partition.
func (b *Bucket) putAll(ctx context.Context, js natsjs.JetStream, puts []*nats.Msg) {
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for len(puts) > 0 {
		batch := puts[:min(len(puts), recordBatch)]
		var refusal *natsjs.APIError
		if err := putBatch(ctx, js, batch); errors.As(err, &refusal) {
			b.config.Logger.Warn("the bucket refused the record of a cancel; the cancel itself holds", "bucket", b.config.Bucket, "error", err)
		} else if err != nil {
			if !backoff.Sleep(ctx) {
				return
			}
			continue
		}
		puts = puts[len(batch):]
	}
}

func putBatch(ctx context.Context, js natsjs.JetStream, batch []*nats.Msg) (err error) {
	futures := make([]natsjs.PubAckFuture, len(batch))
	for i, put := range batch {
		// A copy, because nats.go sets its reply subject.
		msg := &nats.Msg{Subject: put.Subject, Header: put.Header, Data: put.Data}
		if futures[i], err = js.PublishMsgAsync(msg, natsjs.WithRetryAttempts(0)); err != nil {
			return err
		}
	}
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err = <-future.Err():
			if refusal := (*natsjs.APIError)(nil); !errors.As(err, &refusal) {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}
