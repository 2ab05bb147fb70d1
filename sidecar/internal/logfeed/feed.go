// Package logfeed reads the log and routes each message to its partition.
//
// [Readers] runs the JetStream consumers. Each partition has a [Feed], which is the queue between
// those consumers and the partition's goroutine. The package does not look inside a message.
package logfeed

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// Depth is how many messages may wait in a feed. A partition applies at most this many before it
	// looks at what is due.
	Depth = 512
	// maxBytes limits the size of those messages together. A feed with less takes one more of any size.
	maxBytes = 1 << 20
)

// Position is a place in the log: a message's sequence and its timestamp.
type Position struct {
	Seq  uint64
	Time int64
}

// FeedConfig connects a feed to its partition.
type FeedConfig struct {
	Partition int
	// After is the last message that the partition has applied.
	After Position
	// Slow is raised when the feed has kept a reader waiting for too long. It is Config.Slow.
	Slow wait.Signal
	// Wake wakes the partition's goroutine.
	Wake wait.Signal
	// Stop stops the partition, so that it is loaded again. Stopped is closed once it is stopping.
	Stop    func()
	Stopped <-chan struct{}
}

// Feed is the queue of log messages for one partition. It is safe for concurrent use.
//
// Readers call Push. Several readers may have the same messages, each with no gap, and whichever has
// a message first passes it on. The partition receives from Messages, and calls Taken for each message.
type Feed struct {
	config   FeedConfig
	messages chan streams.LogMessage
	// bytes is the size of the messages that have not been taken, and taken is raised when it falls.
	bytes  atomic.Int64
	taken  wait.Signal
	holdUp holdUp
	// pushing is a lock that a stopped reader need not wait for. It is held while a reader passes a message on,
	// which may have to wait for room.
	pushing *semaphore.Weighted
	last    atomic.Pointer[Position]
	// connected is set once the server is sending to a reader of this feed.
	connected atomic.Bool
	caughtUp  atomic.Bool
}

// NewFeed returns an empty feed.
func NewFeed(config FeedConfig) *Feed {
	f := &Feed{
		config:   config,
		messages: make(chan streams.LogMessage, Depth),
		taken:    wait.NewSignal(),
		pushing:  semaphore.NewWeighted(1),
	}
	f.last.Store(&config.After)
	return f
}

// Messages returns the channel from which the partition receives.
func (f *Feed) Messages() <-chan streams.LogMessage { return f.messages }

// Taken frees the room of a message that was received from Messages.
func (f *Feed) Taken(m *streams.LogMessage) {
	f.bytes.Add(-int64(m.Size))
	f.taken.Raise()
}

// Push adds a message, and waits for room if it must. It drops a message that the feed has had already.
// It also drops the message if the partition or the reader, whose context this is, is stopping.
func (f *Feed) Push(ctx context.Context, m *streams.LogMessage) {
	if f.pushing.Acquire(ctx, 1) != nil {
		return
	}
	defer f.pushing.Release(1)
	// A stopping reader may have dropped a message, so it must not pass on a later one.
	if m.Seq <= f.LastSeq() || ctx.Err() != nil || f.stopped() {
		return
	}
	if !f.hasRoom() && !f.awaitRoom(ctx) {
		return
	}
	f.bytes.Add(int64(m.Size))
	f.messages <- *m
	f.last.Store(&Position{Seq: m.Seq, Time: m.Time})
}

func (f *Feed) hasRoom() bool { return len(f.messages) < Depth && f.bytes.Load() < maxBytes }

// awaitRoom reports false if the partition or the reader stops first.
func (f *Feed) awaitRoom(ctx context.Context) bool {
	becomesSlow := time.NewTimer(f.holdUp.begin(time.Now()))
	defer becomesSlow.Stop()
	defer func() { f.holdUp.end(time.Now()) }()
	for !f.hasRoom() {
		select {
		case <-f.taken:
		case <-becomesSlow.C:
			f.config.Slow.Raise()
		case <-ctx.Done():
			return false
		case <-f.config.Stopped:
			return false
		}
	}
	return true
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
