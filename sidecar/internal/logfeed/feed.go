// Package logfeed reads the log and routes each message to its partition.
//
// [Readers] runs the JetStream consumers. Each partition has a [Feed], which is the queue between
// those consumers and the partition's goroutine. The package does not look inside a message.
package logfeed

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// Depth is how many messages may wait in a feed. A partition applies at most this many before it
	// looks at what is due.
	Depth = 512
	// Messages larger than smallBytes also take from budgetBytes, which all of an instance's feeds share.
	smallBytes  = 2 << 10
	budgetBytes = 16 << 20
)

// NewBudget returns the semaphore that bounds the large messages in all of an instance's feeds.
func NewBudget() *semaphore.Weighted { return semaphore.NewWeighted(budgetBytes) }

// cost returns how much of the budget a message takes.
func cost(m *streams.LogMessage) int64 {
	if m.Size <= smallBytes {
		return 0
	}
	return int64(min(m.Size, budgetBytes))
}

// Position is a place in the log: a message's sequence and its timestamp.
type Position struct {
	Seq  uint64
	Time int64
}

// FeedConfig connects a feed to its partition.
type FeedConfig struct {
	Partition int
	// After is the last message that the partition has applied.
	After  Position
	Budget *semaphore.Weighted
	// Wake wakes the partition's goroutine.
	Wake wait.Signal
	// Stop stops the partition, so that it is loaded again. Stopped is closed once it is stopping.
	Stop    func()
	Stopped <-chan struct{}
}

// Feed is the queue of log messages for one partition. It is safe for concurrent use.
//
// Readers call Push. Several readers may have the same messages, each with no gap, and whichever has
// a message first passes it on. The partition receives from Messages, calls Taken for each message,
// and calls Discard when it has stopped.
type Feed struct {
	config   FeedConfig
	messages chan streams.LogMessage
	// pushing is held while a reader passes a message on, which may have to wait for room.
	pushing sync.Mutex
	last    atomic.Pointer[Position]
	// connected is set once the server is sending to a reader of this feed.
	connected atomic.Bool
	caughtUp  atomic.Bool
}

// NewFeed returns an empty feed.
func NewFeed(config FeedConfig) *Feed {
	f := &Feed{config: config, messages: make(chan streams.LogMessage, Depth)}
	f.last.Store(&config.After)
	return f
}

// Messages returns the channel from which the partition receives.
func (f *Feed) Messages() <-chan streams.LogMessage { return f.messages }

// Taken gives back the budget of a message that was received from Messages.
func (f *Feed) Taken(m *streams.LogMessage) {
	if cost := cost(m); cost > 0 {
		f.config.Budget.Release(cost)
	}
}

// Push adds a message, and waits for room if it must. It drops a message that the feed has had already.
// It also drops the message if the partition or the reader, whose context this is, is stopping.
func (f *Feed) Push(ctx context.Context, m *streams.LogMessage) {
	f.pushing.Lock()
	defer f.pushing.Unlock()
	// A stopping reader may have dropped a message, so it must not pass on a later one.
	if m.Seq <= f.LastSeq() || ctx.Err() != nil || f.stopped() {
		return
	}
	if cost := cost(m); cost > 0 && f.config.Budget.Acquire(ctx, cost) != nil {
		return
	}
	select {
	case f.messages <- *m:
		f.last.Store(&Position{Seq: m.Seq, Time: m.Time})
	case <-ctx.Done():
		f.Taken(m)
	case <-f.config.Stopped:
		f.Taken(m)
	}
}

// Discard empties the feed of a partition that has stopped, and gives back the messages' budget.
func (f *Feed) Discard() {
	// A reader that holds the lock may be waiting for this very budget.
	f.takeAll()
	f.pushing.Lock()
	defer f.pushing.Unlock()
	f.takeAll()
}

func (f *Feed) takeAll() {
	for len(f.messages) > 0 {
		m := <-f.messages
		f.Taken(&m)
	}
}

// LastSeq returns the sequence of the last message that was added.
func (f *Feed) LastSeq() uint64 { return f.last.Load().Seq }

// SetConnected says that the server is sending to a reader of this feed.
func (f *Feed) SetConnected() {
	f.connected.Store(true)
	f.config.Wake.Raise()
}

// Connected reports whether SetConnected has been called.
func (f *Feed) Connected() bool { return f.connected.Load() }

// SetCaughtUp says that the partition has applied all that the log held when the partition was loaded.
func (f *Feed) SetCaughtUp() { f.caughtUp.Store(true) }

// CaughtUp reports whether SetCaughtUp has been called.
func (f *Feed) CaughtUp() bool { return f.caughtUp.Load() }

func (f *Feed) stopped() bool { return wait.Closed(f.config.Stopped) }
