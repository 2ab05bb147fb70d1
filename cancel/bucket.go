package cancel

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// putTimeout is how long the server may take to acknowledge a write, other than a barrier.
const putTimeout = 5 * time.Second

// Bucket is one instance's access to the cancellation bucket.
//
// Call OpenBucket, then Guard, then Run. While Run is running, any goroutine may call the other
// methods:
//
//   - To check messages against the blocks, call Barrier. Once the barrier has passed, call MayBlock
//     for each message, and then ConfirmBlocks with all that it returned.
//   - To store what came of a cancel, call WriteRecords.
//
// It is for the sidecar, and is not part of the public API.
type Bucket struct {
	js    natsjs.JetStream
	kv    provision.Bucket
	store blockstore.Store

	mirror *mirror
	reader *reader
	finder *finder
	// scanChecker has the checks that need a scan of the keys, so that they hold up no others.
	checker, scanChecker *checker
	mistakes             *mistakeWatch
	barriers             *barriers
	recorder             *recorder
	room                 *room
	// loss is nil unless Guard has been called.
	loss *lossGuard

	// clockOffset is how far the broker's clock was ahead of this host's at the last barrier.
	clockOffset atomic.Int64

	// unread belongs to readBarrier.
	unread unreadBlock
}

// OpenBucket opens the cancellation bucket, creating it if it is missing, and checks its settings.
//
// It is for the sidecar, and is not part of the public API.
func OpenBucket(ctx context.Context, js natsjs.JetStream, options buckets.CancelOptions) (*Bucket, error) {
	layout := streams.Layout{Names: options.Names, Replicas: options.Replicas, Budget: options.Budget}
	kv, err := provision.OpenBucket(ctx, js, buckets.CancelConfig(layout))
	if err != nil {
		return nil, err
	}
	info, err := follow.Info(ctx, js, kv.Stream)
	if err != nil {
		return nil, fmt.Errorf("reading the settings of bucket %s: %w", kv.Name, err)
	}
	store := blockstore.New(js, options.Names)
	blocks := newMirror(!info.Config.DenyDelete)
	room := newRoom(js, kv, options.RoomIsScarce, options.Logger)
	recorder, err := newRecorder(js.Conn(), kv, options.History, room)
	if err != nil {
		return nil, err
	}
	b := &Bucket{
		js:       js,
		kv:       kv,
		store:    store,
		mirror:   blocks,
		mistakes: &mistakeWatch{js: js, kv: kv, store: store, mirror: blocks, logger: options.Logger},
		barriers: newBarriers(js, kv, options),
		room:     room,
		recorder: recorder,
	}
	b.reader = &reader{
		js: js, kv: kv, logger: options.Logger, mirror: blocks, barriers: b.barriers, checkIntact: b.checkIntact,
		nextUnfiltered: info.State.NumSubjects > manyBlocks,
	}
	b.barriers.read = b.readBarrier
	b.barriers.onPass = func(sent time.Time, brokerTime int64, isMirrored bool) {
		blocks.isBehind.Store(!isMirrored)
		b.clockOffset.Store(brokerTime - time.Now().UnixNano())
		options.OnBarrier(sent, brokerTime)
	}
	b.finder = &finder{js: js, kv: kv, store: store, mirror: blocks, checkIntact: b.checkIntact}
	b.checker = newChecker(b.finder, 0)
	b.scanChecker = newChecker(b.finder, 1)
	return b, nil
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

// checkIntact returns follow.ErrChanged if Guard has been called, and the bucket was purged.
func (b *Bucket) checkIntact(ctx context.Context) error {
	if b.loss == nil {
		return nil
	}
	return b.loss.check(ctx)
}

// Run keeps the mirror up to date, and writes barriers, until the context ends.
// If the bucket is deleted or purged, it returns an error that matches follow.ErrChanged.
func (b *Bucket) Run(ctx context.Context) error {
	defer b.recorder.close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.reader.run(ctx) })
	for _, c := range []*checker{b.checker, b.scanChecker} {
		group.Go(func() error {
			c.run(ctx)
			return nil
		})
	}
	group.Go(func() error {
		b.barriers.retryOverdue(ctx)
		return nil
	})
	group.Go(func() error {
		b.barriers.passInFloods(ctx)
		return nil
	})
	group.Go(func() error {
		b.mistakes.run(ctx)
		return nil
	})
	group.Go(func() error {
		b.room.run(ctx)
		return nil
	})
	if b.loss != nil {
		group.Go(func() error { return b.loss.watch(ctx, b.mirror.sawBlock) })
	}
	return group.Wait()
}

// Barrier calls done once MayBlock and ConfirmBlocks will find every block that the broker stored before
// this call. done gets the broker's time up to which that holds, and must not block. Calls that come
// close together share one write to the bucket. A barrier does not wait long for a mirror that is behind.
func (b *Bucket) Barrier(done func(brokerTime int64)) {
	b.barriers.request(done)
}

// BarrierProblem says why barriers cannot be written at the moment. It returns "" if they can.
func (b *Bucket) BarrierProblem() string {
	return b.barriers.currentProblem()
}

// MirrorIsBehind reports whether the last barrier passed without the mirror.
func (b *Bucket) MirrorIsBehind() bool { return b.mirror.isBehind.Load() }

// MayBlock returns those of a message's targets that the mirror cannot rule out. Call it after a
// barrier has passed, and pass the result to ConfirmBlocks.
//
// needsMirror is true if the mirror is behind, and a target has too many spellings to ask the bucket about them
// all. Begin again with Barrier once the mirror is no longer behind.
func (b *Bucket) MayBlock(m *model.Message) (_ []blockkey.Target, needsMirror bool) {
	if !b.MirrorIsBehind() {
		return b.mirror.mayBlock(m), false
	}
	targets := targetsOf(m)
	return targets, slices.ContainsFunc(targets, func(t blockkey.Target) bool { return len(t.AllKeys()) == 0 })
}

// ConfirmBlocks asks the bucket's leader about the checks, and returns at once. It retries each until it is done
// or the context ends. The caller must bound the checks that it has waiting.
func (b *Bucket) ConfirmBlocks(ctx context.Context, checks []blockstore.Check) {
	var quick, slow []blockstore.Check
	for _, c := range checks {
		if b.finder.needsScan(c) {
			slow = append(slow, c)
		} else {
			quick = append(quick, c)
		}
	}
	b.checker.add(ctx, quick)
	b.scanChecker.add(ctx, slow)
}

// BlockedBy returns the key of a block that will still be in place after a delay, and that matches
// a message. It returns "" if there is none. It needs no barrier.
func (b *Bucket) BlockedBy(ctx context.Context, m *model.Message, delay time.Duration) (string, error) {
	at := time.Now().Add(time.Duration(b.clockOffset.Load())).Add(delay)
	return b.finder.blockedBy(ctx, targetsOf(m), at)
}

// Spellings is a blockstore.Speller that waits for a barrier and then uses the mirror, so that it
// seldom needs a scan.
func (b *Bucket) Spellings(ctx context.Context, target blockkey.Target) ([]string, error) {
	passed := make(chan struct{})
	b.Barrier(func(int64) { close(passed) })
	select {
	case <-passed:
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting to read bucket %s: %w", b.kv.Name, ctx.Err())
	}
	isBehind := b.MirrorIsBehind()
	keys, incomplete := b.mirror.candidates(target)
	if isBehind || incomplete {
		return b.store.Spellings(ctx, target)
	}
	spellings := target.UsualKeys()
	for _, candidate := range keys {
		spellings = append(spellings, candidate.key)
	}
	return spellings, nil
}

// KeyProblems names the keys under "block." that can match no message, each with its fix.
func (b *Bucket) KeyProblems() []string {
	return b.mistakes.problems()
}

// RoomProblems says whether the bucket is nearly full, and whether cancel records are being dropped.
func (b *Bucket) RoomProblems() []string {
	return b.room.problems()
}

// WriteRecords stores cancel records, in order. A cancel record for which there is no room counts as
// written. It retries until the context ends, and fails only then.
func (b *Bucket) WriteRecords(ctx context.Context, records []Record) error {
	return b.recorder.write(ctx, records)
}

// NoteDroppedRecords reports that cancel records were given up, because a checkpoint had no room for them.
func (b *Bucket) NoteDroppedRecords() {
	b.room.drop("there is no room to keep them until the bucket takes them; raise --max-bytes or the storage limit")
}

// SetRecordedUpTo stores the log time up to which all of a partition's cancel records are written. It
// retries until the context ends, and fails only then.
func (b *Bucket) SetRecordedUpTo(ctx context.Context, partition int, logTime int64) error {
	return b.recorder.writeProgress(ctx, partition, logTime)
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
