// Package wait has the few ways in which delayer's goroutines wait for time and for each other.
package wait

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// Sleep waits for a duration. It reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Closed reports whether a channel has been closed. It is for channels on which nothing is ever sent.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Backoff gives the pauses between retries. They double from Min up to Max. Each is shortened by up to a
// quarter at random, so that instances which failed together do not retry together.
type Backoff struct {
	Min, Max time.Duration
	// last is the previous pause, before it was shortened.
	last time.Duration
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	// The clock's nanoseconds differ enough between instances. Unlike a shared generator, they also give
	// the same jitter each time the simulation replays a seed.
	random := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), uint64(b.last)))
	return b.last - time.Duration(random.Int64N(int64(b.last)/4+1))
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits for the next pause. It reports false if the context ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Signal wakes one goroutine. Raising it never blocks, and several raises before a receive count as one.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the goroutine that receives from s, now or at its next receive.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Queue passes values from any goroutine to one receiver, which takes them in batches. Put never blocks,
// so each sender must limit how many values it has outstanding.
type Queue[T any] struct {
	// Ready is raised whenever a value is added.
	Ready Signal

	mu     sync.Mutex
	values []T
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{Ready: NewSignal()} }

// Put adds a value and raises Ready.
func (q *Queue[T]) Put(value T) {
	q.mu.Lock()
	q.values = append(q.values, value)
	q.mu.Unlock()
	q.Ready.Raise()
}

// Take removes and returns all values, oldest first.
func (q *Queue[T]) Take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	values := q.values
	q.values = nil
	return values
}
