package cancel

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// barrierRetryAfter is how long a barrier may take to come back before it is written again.
	barrierRetryAfter = 100 * time.Millisecond
	// hurriedRetryAfter takes its place while no barrier is expected back soon, because the bucket has no room
	// or the mirror is behind.
	hurriedRetryAfter = 5 * time.Millisecond
	// floodPatience is how long a barrier may take to come back while blocks are streaming in.
	floodPatience = 20 * time.Millisecond
	// barrierAckTimeout is how long to wait for the acknowledgement of a barrier that is written
	// again.
	barrierAckTimeout = time.Second
	// barrierTTL only serves to remove the key of an instance that is gone.
	barrierTTL = time.Minute
)

// barriers writes this instance's barriers.
//
// A barrier is a write of a new value to the instance's own key in the bucket. The bucket's stream
// puts that write in order with the blocks. So when the instance reads the value back, it has also
// read every block that was stored earlier. Reading the value back proves that it was stored, so
// the first attempt asks for no acknowledgement.
//
// If the bucket has no room for the write, or the mirror is slow to reach it, the barrier passes by reading
// instead. See readBarrier.
//
// Only one barrier is in flight at a time. Requests that come meanwhile share the next barrier.
//
// Any goroutine calls request. The bucket's reader calls valueInFlight, noteLateReturn and pass.
// retryOverdue and passInFloods each run on a goroutine of their own, and may lead to pass too.
type barriers struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	key    string
	logger *slog.Logger
	// onPass is told of each barrier that passes, and whether the mirror has reached it.
	onPass func(sent time.Time, brokerTime int64, isMirrored bool)
	// read tries to make a barrier pass that has not come back.
	read func(ctx context.Context, value string, isFull bool) error
	// valuePrefix is random, so that a value which an earlier process wrote is never taken for ours.
	valuePrefix string
	// overdue fires when the barrier in flight has not come back in time, or when it is time to see whether the
	// mirror has caught up.
	overdue *time.Timer
	// flooded is raised each time that the mirror has read floodBlocks more blocks.
	flooded wait.Signal

	// passing keeps the callbacks of two barriers in order. It is locked before mu.
	passing sync.Mutex

	mu sync.Mutex
	// waiting has the callbacks that wait for the barrier in flight. It is nil if no barrier is in
	// flight.
	waiting []func(brokerTime int64)
	// waitingForNext has the callbacks that came too late for the barrier in flight.
	waitingForNext []func(brokerTime int64)
	// count, value and sent describe the barrier that was written last.
	count uint64
	value string
	sent  time.Time
	// problem says why the barrier in flight could not be stored. It is empty if there is no
	// problem.
	problem string
	// full is true from when the bucket has no room for a barrier until a barrier is stored.
	full bool
	// unmirrored is true if the last barrier passed without the mirror.
	unmirrored bool
	// cameBackLate is true if the mirror has caught up with an earlier barrier since the last was written.
	cameBackLate bool
}

func newBarriers(js natsjs.JetStream, kv provision.Bucket, options buckets.CancelOptions) *barriers {
	overdue := time.NewTimer(barrierRetryAfter)
	overdue.Stop()
	return &barriers{
		js:          js,
		kv:          kv,
		key:         barrierPrefix + options.Instance,
		logger:      options.Logger,
		valuePrefix: rand.Text()[:10] + "-",
		overdue:     overdue,
		flooded:     wait.NewSignal(),
	}
}

// request has done called when a barrier that is written after this call has passed.
func (b *barriers) request(done func(brokerTime int64)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waitingForNext = append(b.waitingForNext, done)
	if b.waiting == nil {
		b.writeNext()
	}
}

// writeNext writes a new barrier for the callbacks in waitingForNext. The caller holds b.mu.
func (b *barriers) writeNext() {
	b.waiting = b.waitingForNext
	b.waitingForNext = nil
	b.count++
	b.value = b.valuePrefix + strconv.FormatUint(b.count, 36)
	b.sent = time.Now()
	// If this publish fails or is lost, retryOverdue writes the barrier again.
	_ = b.js.Conn().PublishMsg(b.kv.PutMsg(b.key, []byte(b.value), barrierTTL))
	if b.full || b.unmirrored && !b.cameBackLate {
		b.overdue.Reset(hurriedRetryAfter)
	} else {
		b.overdue.Reset(barrierRetryAfter)
	}
	b.cameBackLate = false
}

// noteLateReturn gives the next barrier its full time. A mirror on a distant replica would never be quick enough
// for a hurried one, and so would count as behind for good.
func (b *barriers) noteLateReturn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cameBackLate = true
}

// valueInFlight returns the value of the barrier in flight, or "" if there is none.
func (b *barriers) valueInFlight() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		return ""
	}
	return b.value
}

// pass calls the callbacks of the barrier in flight, and writes the next barrier if one was
// requested. isMirrored says whether the mirror is complete for the barrier with this value. It does
// nothing if that barrier has passed already.
func (b *barriers) pass(value string, brokerTime int64, isMirrored bool) {
	b.passing.Lock()
	defer b.passing.Unlock()
	b.mu.Lock()
	if b.waiting == nil || value != b.value {
		b.mu.Unlock()
		return
	}
	callbacks := b.waiting
	sent := b.sent
	b.waiting = nil
	b.problem = ""
	b.unmirrored = !isMirrored
	switch {
	case b.waitingForNext != nil:
		b.writeNext()
	case b.unmirrored:
		b.overdue.Reset(barrierRetryAfter)
	default:
		b.overdue.Stop()
	}
	b.mu.Unlock()

	b.onPass(sent, brokerTime, isMirrored)
	for _, done := range callbacks {
		done(brokerTime)
	}
}

func (b *barriers) currentProblem() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.problem
}

// retryOverdue writes each overdue barrier again, until the context ends. These writes ask for an
// acknowledgement, to learn why the barrier is not being stored.
func (b *barriers) retryOverdue(ctx context.Context) {
	defer b.overdue.Stop()
	// lastWarned is the value of the last barrier that a warning was logged for.
	var lastWarned string
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.overdue.C:
		}
		value := b.valueInFlight()
		if value == "" {
			// Only a barrier can show that the mirror has caught up.
			b.request(func(int64) {})
			continue
		}

		err := b.writeWithAck(ctx, value)
		b.noteFull(api.IsFull(err))
		switch {
		case api.IsFull(err):
			err = b.read(ctx, value, true)
		case err == nil && b.valueInFlight() == value:
			_ = b.read(ctx, value, false) // If this fails, the barrier still passes once the mirror reaches it.
		}
		if err != nil {
			err = stall.Explain(ctx, err)
		}
		bucketAtFault := err != nil && ctx.Err() == nil && b.js.Conn().IsConnected()
		if bucketAtFault && value != lastWarned {
			lastWarned = value
			b.logger.Warn("deliveries are paused: cannot write to the KV bucket to check its block keys; trying again",
				"bucket", b.kv.Name, "error", err)
		}
		b.finishRetry(value, err)
	}
}

// passInFloods makes slow barriers pass by reading while blocks are streaming in, until the context ends. A write
// would wait behind the blocks that are being put, and its acknowledgement behind those that the mirror is sent.
func (b *barriers) passInFloods(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.flooded:
		}
		b.mu.Lock()
		value := b.value
		// If the last barrier did not come back in time, neither will this one.
		isSlow := b.waiting != nil && (b.unmirrored || time.Since(b.sent) > floodPatience)
		b.mu.Unlock()
		if isSlow && b.read(ctx, value, false) != nil {
			wait.Sleep(ctx, barrierRetryAfter)
		}
	}
}

func (b *barriers) writeWithAck(ctx context.Context, value string) error {
	ctx, stop := context.WithTimeout(ctx, barrierAckTimeout)
	defer stop()
	_, err := election.Resend(ctx, b.js, b.kv.Stream, func(ctx context.Context) (*natsjs.PubAck, error) {
		return b.js.PublishMsg(ctx, b.kv.PutMsg(b.key, []byte(value), barrierTTL), natsjs.WithRetryAttempts(0))
	})
	return err
}

func (b *barriers) noteFull(full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.full = full
}

// finishRetry notes the result of writing a barrier again, and sets the timer for the next retry if
// that barrier is still in flight.
func (b *barriers) finishRetry(value string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A later barrier has set the timer for itself.
	if b.waiting == nil || value != b.value {
		return
	}
	if err != nil {
		b.problem = fmt.Sprintf("deliveries are paused: cannot write to KV bucket %s, "+
			"which is needed to check block keys: %v", b.kv.Name, err)
	}
	b.overdue.Reset(barrierRetryAfter)
}
