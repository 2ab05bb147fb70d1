package cancel

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// putTimeout is how long the server may take to acknowledge a write, other than a barrier.
const putTimeout = 5 * time.Second

// Bucket is one instance's access to the cancellation bucket.
//
// Call OpenBucket, then Guard, then Run. While Run is running, any goroutine may call the other
// methods:
//
//   - To check messages against the blocks, call Barrier. Once the barrier has passed, call Blocked
//     for each message, and ConfirmBlock for each key that Blocked is unsure of.
//   - To store what came of a cancel, call QueueRecord. FlushRecords waits until it is stored.
//
// It is for the sidecar, and is not part of the public API.
type Bucket struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	store  blockstore.Store
	logger *slog.Logger

	mirror   *mirror
	barriers *barriers
	records  *recordQueue
	recorder *recorder
	// loss is nil unless Guard has been called.
	loss *lossGuard

	// sawBarrier is true from when the barrier in flight is read until it passes. Only onMessage
	// uses it.
	sawBarrier bool
}

// OpenBucket opens the cancellation bucket, creating it if it is missing, and checks its settings.
//
// It is for the sidecar, and is not part of the public API.
func OpenBucket(ctx context.Context, js natsjs.JetStream, options buckets.CancelOptions) (*Bucket, error) {
	config := buckets.CancelConfig(options.Names, options.Replicas)
	kv, err := provision.OpenBucket(ctx, js, config)
	if err != nil {
		return nil, err
	}
	return &Bucket{
		js:       js,
		kv:       kv,
		store:    blockstore.New(js, options.Names),
		logger:   options.Logger,
		mirror:   newMirror(),
		barriers: newBarriers(js, kv, options),
		records:  newRecordQueue(),
		recorder: &recorder{conn: js.Conn(), kv: kv, history: options.History, logger: options.Logger},
	}, nil
}

// Guard returns an error if the bucket was deleted or purged after it had held a block, which is
// what lossMarker shows. It also makes Run fail if the bucket is deleted or purged later. Call it
// before Run.
func (b *Bucket) Guard(ctx context.Context, lossMarker *marker.Loss) error {
	if lossMarker == nil {
		return nil
	}
	b.loss = &lossGuard{js: b.js, kv: b.kv, marker: lossMarker}
	return b.loss.start(ctx)
}

// Run keeps the mirror up to date, and writes barriers and cancel records, until the context ends.
// If the bucket is deleted or purged, it returns an error that matches follow.ErrChanged.
func (b *Bucket) Run(ctx context.Context) error {
	reader := follow.Reader{
		JetStream: b.js,
		Log:       b.logger,
		Stream:    b.kv.Stream,
		Filters:   []string{b.kv.Root + blockPrefix + ">", b.kv.Root + b.barriers.key},
		Handle:    b.onMessage,
		Restart:   b.mirror.startLoading,
	}
	if b.loss != nil {
		reader.Verify = func(ctx context.Context, _ uint64) error { return b.loss.check(ctx) }
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error {
		b.barriers.retryOverdue(ctx)
		return nil
	})
	group.Go(func() error { return b.recorder.run(ctx, b.records) })
	if b.loss != nil {
		group.Go(func() error { return b.loss.watch(ctx, b.mirror.sawBlock) })
	}
	return group.Wait()
}

// onMessage handles each block and each barrier of this instance, in the order of the bucket's
// stream.
func (b *Bucket) onMessage(msg follow.Message) {
	key := strings.TrimPrefix(msg.Subject, b.kv.Root)
	b.mirror.apply(key, msg)
	if !b.sawBarrier && key == b.barriers.key {
		b.sawBarrier = b.barriers.isInFlight(msg.Data)
	}

	// Seeing the barrier is not enough: it passes only when nothing is left to read. If a block was
	// put again, its revision from before the barrier may be gone, and its new revision is behind
	// the barrier.
	if b.sawBarrier && msg.Pending == 0 {
		b.sawBarrier = false
		b.barriers.pass(msg.Time)
	}
}

// Barrier calls done once the mirror has every block that the broker stored before this call. done
// gets the broker's time up to which the mirror is complete, and must not block. Calls that come
// close together share one write to the bucket.
func (b *Bucket) Barrier(done func(brokerTime int64)) {
	b.barriers.request(done)
}

// BarrierProblem says why barriers cannot be written at the moment. It returns "" if they can.
func (b *Bucket) BarrierProblem() string {
	return b.barriers.currentProblem()
}

// Blocked reports whether a block matches a message's ID, its default ID or one of its tags. Call it
// after a barrier has passed. id is empty for a message that has only its default ID.
//
// If the bucket has more blocks than the mirror can hold, Blocked may also return keys that it is
// unsure of. Pass each of those to ConfirmBlock.
func (b *Bucket) Blocked(subject, id string, seq uint64, tags []string) (blocked bool, unsure []string) {
	return b.mirror.check(subject, id, seq, tags)
}

// ConfirmBlock asks the bucket's leader whether a key that Blocked was unsure of is a block which
// is in place at a barrier's time. It retries until the context ends.
func (b *Bucket) ConfirmBlock(ctx context.Context, key string, brokerTime int64) (bool, error) {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		msg, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Query{LastOn: b.kv.Root + blockPrefix + key})
		if err == nil {
			return isInPlace(msg, brokerTime), nil
		}
		if !backoff.Sleep(ctx) {
			return false, err
		}
	}
}

// isInPlace reports whether the last message of a block's key is a block that has not expired at a
// time.
func isInPlace(msg follow.StoredMessage, brokerTime int64) bool {
	if msg.Seq == 0 {
		return false
	}
	headers, _ := nats.DecodeHeadersMsg(msg.Headers) // Headers that cannot be decoded count as none.
	return !provision.IsRemoval(headers) && expiryOf(headers, msg.Time.UnixNano()) > brokerTime
}

// ListBlocks returns one page of the blocks, as blockstore.Store.List does.
func (b *Bucket) ListBlocks(
	ctx context.Context, after uint64, limit int,
) (blocks []blockstore.Block, next uint64, err error) {
	return b.store.List(ctx, after, limit)
}

// PutBlock writes a key and a value that ListBlocks returned. With a ttl of zero, the block never
// expires. If the key is there already and would stay for longer, it still does.
func (b *Bucket) PutBlock(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := blockkey.CheckStorable(key); err != nil {
		return err
	}
	return b.store.Put(ctx, key, value, ttl)
}

// QueueRecord queues a cancel record to be written. It waits while the queue is full, and drops the
// cancel record if the context ends first.
//
// Once this cancel record is written, all the partition's cancel records up to logTime must be
// written too. RecordedUpTo may return logTime from then on.
func (b *Bucket) QueueRecord(ctx context.Context, partition int, logTime int64, record Record) {
	b.records.add(ctx, queuedRecord{record: record, partition: partition, logTime: logTime})
}

// FlushRecords has every cancel record that is queued written without delay, and waits until they
// are.
func (b *Bucket) FlushRecords(ctx context.Context) error {
	return b.records.flush(ctx)
}

// RecordsHeldBack reports whether cancel records are waiting for a storm of cancels to end.
func (b *Bucket) RecordsHeldBack() bool {
	return b.records.heldBack()
}

// RecordedUpTo returns the log time up to which a partition's cancel records are known to be
// written, so that a replay of the log does not have to write them again. It returns 0 if nothing
// is known. The position is a time and not a sequence, because a new log repeats sequences but not
// times.
func (b *Bucket) RecordedUpTo(ctx context.Context, partition int) (int64, error) {
	msg, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Query{LastOn: b.kv.Root + progressKey(partition)})
	if err != nil {
		return 0, err
	}
	logTime, _ := strconv.ParseInt(string(msg.Data), 10, 64) // A missing or unreadable value gives 0.
	return logTime, nil
}
