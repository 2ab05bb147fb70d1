package cancel

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

const (
	// readBytesPerSecond is how fast the server sends the bucket. At full speed, it would queue megabytes
	// ahead of the barriers and records that deliveries wait for, and take the CPU from the lookups.
	readBytesPerSecond = 8 << 20

	// manyBlocks is how many blocks make a consumer with filters too dear. To create one, the server goes
	// through every key that matches, and stores nothing in the bucket meanwhile. That takes half a second
	// for a million keys. A consumer with no filter costs it nothing, but gets the cancel records too.
	manyBlocks = 50_000
	// A load with no filter is given up once it has read more other keys than freeOthers, plus othersPerBlock
	// for each block.
	freeOthers     = 10_000
	othersPerBlock = 8

	// floodBlocks is after how many blocks the reader has a slow barrier passed by reading.
	floodBlocks = 128
)

var errRewritten = errors.New("the bucket is not the one that was read, so it is read again from the start")

// reader feeds the mirror, and passes the barriers that it reads back. Each of its consumers goes on where the last
// one stopped, so an election or a reconnect does not cost a load of every block.
//
// It belongs to the goroutine that calls run.
type reader struct {
	js       natsjs.JetStream
	kv       provision.Bucket
	logger   *slog.Logger
	mirror   *mirror
	barriers *barriers
	// checkIntact returns follow.ErrChanged if the bucket was purged.
	checkIntact func(context.Context) error

	// unfiltered is true while the consumer has no filter, and nextUnfiltered if the next is to have none.
	unfiltered, nextUnfiltered bool
	// replace ends the consumer.
	replace func()
	// mustReload is true if the next consumer is to read from the start.
	mustReload bool
	progress   progress
	// seenBarrier is the value of the last barrier that was read, until it passes.
	seenBarrier string
}

// progress is what has been read since the start of the bucket.
type progress struct {
	// created is when the bucket's stream was created.
	created time.Time
	// seq and time are those of the last message.
	seq  uint64
	time int64
	// These count the revisions of blocks and of other keys.
	blocks, others int
	// isLoaded is true once the server has had nothing more to send.
	isLoaded bool
}

// run reads until the context ends, or until it returns an error that matches follow.ErrChanged.
func (r *reader) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := r.readUntilReplaced(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readUntilReplaced(ctx context.Context) error {
	ctx, r.replace = context.WithCancel(ctx)
	defer r.replace()
	stream := &follow.Reader{
		JetStream:      r.js,
		Log:            r.logger,
		Stream:         r.kv.Stream,
		BytesPerSecond: readBytesPerSecond,
		Handle:         r.onMessage,
		Verify:         r.verify,
		// An earlier revision of a key comes back into force when a later one expires.
		AllRevisions: true,
	}
	// A follow.Reader that goes on by itself needs its last message to be there still, and a bucket removes any.
	stream.Restart = func() { stream.StartSeq, stream.Filters = r.nextConsumer() }
	return stream.Run(ctx)
}

// nextConsumer returns where a new consumer starts, and its filters.
func (r *reader) nextConsumer() (startSeq uint64, filters []string) {
	if r.mustReload || r.progress.seq == 0 {
		r.mustReload = false
		r.progress = progress{}
		r.mirror.startLoading()
	}
	r.unfiltered = r.nextUnfiltered
	if !r.unfiltered {
		filters = []string{r.kv.Root + blockkey.Prefix + ">", r.kv.Root + r.barriers.key}
	}
	return r.progress.seq + 1, filters
}

// verify checks that the stream goes on from what was read. A restore makes a new stream, and a power loss cuts
// off its end and uses those sequences again.
func (r *reader) verify(ctx context.Context, _ uint64) error {
	if err := r.checkIntact(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	info, err := follow.Info(ctx, r.js, r.kv.Stream)
	if err != nil {
		return err
	}
	read := &r.progress
	if read.seq == 0 {
		read.created = info.Created
		return nil
	}
	later, err := follow.Get(ctx, r.js, r.kv.Stream, follow.Query{NextOn: ">", From: time.Unix(0, read.time+1)})
	if err != nil {
		return err
	}
	reusesSequences := info.State.LastSeq < read.seq || later.Seq != 0 && later.Seq <= read.seq
	if reusesSequences || !info.Created.Equal(read.created) {
		r.mustReload = true
		return errRewritten
	}
	return nil
}

// onMessage handles each block and each barrier of this instance, in the order of the bucket's stream.
func (r *reader) onMessage(msg follow.Message) {
	// A consumer on a replica that lags can start too early.
	if msg.Seq <= r.progress.seq {
		return
	}
	key := strings.TrimPrefix(msg.Subject, r.kv.Root)
	r.mirror.apply(key, msg)
	isBlock := strings.HasPrefix(key, blockkey.Prefix)
	r.progress.add(msg, isBlock)
	if isBlock && r.progress.blocks%floodBlocks == 0 {
		r.barriers.flooded.Raise()
	}
	r.chooseFilters()
	switch {
	case key != r.barriers.key:
	case string(msg.Data) == r.barriers.valueInFlight():
		r.seenBarrier = string(msg.Data)
	case msg.Pending == 0:
		r.barriers.noteLateReturn()
	}

	// Seeing the barrier is not enough: it passes only when nothing is left to read. If a block was
	// put again, its revision from before the barrier may be gone, and its new revision is behind
	// the barrier.
	if r.seenBarrier != "" && msg.Pending == 0 {
		r.barriers.pass(r.seenBarrier, msg.Time, true)
		r.seenBarrier = ""
	}
}

func (p *progress) add(msg follow.Message, isBlock bool) {
	p.seq = msg.Seq
	p.time = msg.Time
	p.isLoaded = p.isLoaded || msg.Pending == 0
	if isBlock {
		p.blocks++
	} else {
		p.others++
	}
}

// chooseFilters decides whether the next consumer has filters, and replaces a consumer that should have them.
func (r *reader) chooseFilters() {
	read := &r.progress
	switch {
	case r.mustReload:
	case r.unfiltered && !read.isLoaded && read.others > freeOthers+othersPerBlock*read.blocks:
		// From the middle of the stream, the server would count what matches by reading all the rest.
		r.mustReload = true
		r.nextUnfiltered = false
		r.replace()
	case read.blocks > manyBlocks:
		r.nextUnfiltered = true
	case r.unfiltered && read.isLoaded:
		r.nextUnfiltered = false
		r.replace()
	}
}
