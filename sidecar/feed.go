package sidecar

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
)

const (
	// feedDepth is how many messages of the log may wait for a partition, and how many it applies
	// before it looks at what is due.
	feedDepth = 512
	// Messages over smallBytes also share feedBytes among all of an instance's partitions.
	smallBytes = 2 << 10
	feedBytes  = 16 << 20
)

// feed is the way from the log to one partition. Several readers may have the same messages, each
// with no gap. Whichever has one first passes it on.
type feed struct {
	messages chan jetstream.Stored
	// passing is held by the reader that passes one on, which may have to wait for room.
	passing sync.Mutex
	last    atomic.Pointer[logPlace]
	// open is set once the server is sending to a reader of it.
	open atomic.Bool
}

type logPlace struct {
	seq   uint64
	stamp int64
}

func feedWeight(m *jetstream.Stored) int64 {
	if m.Size <= smallBytes {
		return 0
	}
	return int64(min(m.Size, feedBytes))
}

// pass gives the partition a message, unless it has had it or the reader is stopping.
func (p *partition) pass(ctx context.Context, m *jetstream.Stored) {
	f := &p.feed
	f.passing.Lock()
	defer f.passing.Unlock()
	// A reader that has dropped one message must pass on no later one.
	if m.Seq <= f.last.Load().seq || ctx.Err() != nil || wait.Closed(p.ended) {
		return
	}
	weight := feedWeight(m)
	if weight > 0 && p.feeding.Acquire(ctx, weight) != nil {
		return
	}
	select {
	case f.messages <- *m:
		f.last.Store(&logPlace{m.Seq, m.Time})
		return
	case <-ctx.Done():
	case <-p.ended:
	}
	p.feeding.Release(weight)
}

// emptyFeed gives back what the messages that will never be applied hold of the shared bytes.
func (p *partition) emptyFeed() {
	drop := func() {
		for len(p.feed.messages) > 0 {
			m := <-p.feed.messages
			p.feeding.Release(feedWeight(&m))
		}
	}
	drop() // a reader may be waiting for those very bytes
	p.feed.passing.Lock()
	defer p.feed.passing.Unlock()
	drop()
}

// Fed implements service.Partition.
func (p *partition) Fed() uint64 { return p.feed.last.Load().seq }
