// Package wait holds the few ways in which delayer's goroutines wait for each other and for time.
package wait

import (
	"context"
	"sync"
	"time"
)

// Sleep reports false if the context ended first.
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

// Closed reports whether a channel that is only ever closed has been.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Backoff is a pause that doubles from Min to Max.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep takes the next pause, and reports false if the context ended first.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Signal wakes one goroutine. Raising it never blocks, and several raises count as one.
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

// Mailbox passes values to one goroutine, which takes them in batches. Put never blocks, so the
// senders must have a bound of their own.
type Mailbox[T any] struct {
	Ready Signal

	mu     sync.Mutex
	values []T
}

// NewMailbox returns an empty mailbox.
func NewMailbox[T any]() *Mailbox[T] { return &Mailbox[T]{Ready: NewSignal()} }

// Put adds a value and raises Ready.
func (m *Mailbox[T]) Put(value T) {
	m.mu.Lock()
	m.values = append(m.values, value)
	m.mu.Unlock()
	m.Ready.Raise()
}

// Take empties the mailbox.
func (m *Mailbox[T]) Take() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := m.values
	m.values = nil
	return values
}
