package cancel

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// barrierPatience is how long a barrier may take before it is written again.
	barrierPatience = 100 * time.Millisecond
	barrierTimeout  = time.Second
	// barrierTTL only tidies up after an instance that is gone.
	barrierTTL = time.Minute
)

// barriers has one write in flight. It asks for no acknowledgement: the mirror knows the barrier by
// its value, and seeing it there is the proof.
type barriers struct {
	mu       sync.Mutex
	inFlight []func(brokerTime int64)
	next     []func(brokerTime int64)
	prefix   string
	count    uint64
	value    string
	sent     time.Time
	overdue  *time.Timer
	// trouble is why the one in flight is not being stored.
	trouble string
}

func newBarriers() *barriers {
	overdue := time.NewTimer(barrierPatience)
	overdue.Stop()
	return &barriers{prefix: rand.Text()[:10] + "-", overdue: overdue}
}

// Barrier calls done once the mirror holds every block that the broker stored before this call.
// done gets the broker's time up to which the mirror is whole, and must not block. Calls that come
// together share one write.
func (b *Bucket) Barrier(done func(brokerTime int64)) {
	q := b.barriers
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next = append(q.next, done); q.inFlight == nil {
		b.launchBarrier()
	}
}

func (b *Bucket) launchBarrier() {
	q := b.barriers
	q.inFlight, q.next, q.count, q.sent = q.next, nil, q.count+1, time.Now()
	q.value = q.prefix + strconv.FormatUint(q.count, 36)
	_ = b.js.Conn().PublishMsg(b.kv.Put(b.barrierKey, []byte(q.value), barrierTTL)) // if it is lost, it is written again
	q.overdue.Reset(barrierPatience)
}

// awaits reports whether a value of the barrier key is the one in flight.
func (q *barriers) awaits(value []byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inFlight != nil && string(value) == q.value
}

// passBarrier is for when the mirror has seen the barrier in flight, and has nothing more to read.
func (b *Bucket) passBarrier(brokerTime int64) {
	q := b.barriers
	q.mu.Lock()
	passed, sent := q.inFlight, q.sent
	if q.inFlight, q.trouble = nil, ""; q.next != nil {
		b.launchBarrier()
	} else {
		q.overdue.Stop()
	}
	q.mu.Unlock()

	b.config.OnBarrier(sent, brokerTime)
	for _, done := range passed {
		done(brokerTime)
	}
}

// Trouble is why no barrier passes, or "".
func (b *Bucket) Trouble() string {
	b.barriers.mu.Lock()
	defer b.barriers.mu.Unlock()
	return b.barriers.trouble
}

// repeatBarriers writes a barrier that is overdue again, this time asking why not.
func (b *Bucket) repeatBarriers(ctx context.Context) {
	q := b.barriers
	defer q.overdue.Stop()
	for reported := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-q.overdue.C:
		}
		q.mu.Lock()
		value := q.value
		q.mu.Unlock()

		putCtx, stop := context.WithTimeout(ctx, barrierTimeout)
		_, err := b.js.PublishMsg(putCtx, b.kv.Put(b.barrierKey, []byte(value), barrierTTL), natsjs.WithRetryAttempts(0))
		stop()
		if err != nil && value != reported && ctx.Err() == nil && b.js.Conn().IsConnected() {
			reported = value
			b.config.Logger.Warn("cannot check the blocks, so nothing leaves; trying again", "bucket", b.config.Bucket, "error", err)
		}
		q.mu.Lock()
		if q.inFlight != nil {
			if err != nil && value == q.value {
				q.trouble = fmt.Sprintf("bucket %s takes no barrier, so the blocks cannot be checked and nothing leaves: %v", b.config.Bucket, err)
			}
			q.overdue.Reset(barrierPatience)
		}
		q.mu.Unlock()
	}
}
