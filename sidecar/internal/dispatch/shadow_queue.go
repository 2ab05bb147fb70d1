package dispatch

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const (
	// maxShadowMessages and maxShadowBytes limit the copies that an instance keeps for its shadow steps.
	maxShadowMessages = 16384
	maxShadowBytes    = 16 << 20
	// shadowWorkers is how many subjects the shadow steps work on at once.
	shadowWorkers = 8
	// shadowRest is how many times as long as they have computed the shadow steps then rest, so that they take at
	// most a quarter of one core. They save up rests that are shorter than minShadowRest.
	shadowRest    = 3
	minShadowRest = 3 * time.Millisecond
)

// ShadowQueue runs an instance's shadow steps beside its deliveries. Offering it a message never waits: a message for
// which it has no room is counted as missed. Subjects take turns, and each has one message under way at a time.
//
// Get it from NewShadowQueue, and call Run once. It is safe for concurrent use.
type ShadowQueue struct {
	rules processing.Rules
	// turns has each subject that has messages and no worker. It has room for all of them.
	turns chan string

	// mu guards the fields below.
	mu sync.Mutex
	// waiting has each subject's messages. The first stays while it is under way.
	waiting  map[string][]*shadowItem
	messages int
	bytes    int
}

// shadowItem is a message in a ShadowQueue.
type shadowItem struct {
	size int
	// trail is nil for a message that no live step has seen. Its trail is made from the other fields only when its
	// turn comes, which takes that work off the partition's goroutine.
	trail *swap.Trail

	chain   *swap.Chain
	message model.Message
	body    codec.Body
	now     int64
}

// NewShadowQueue returns an empty queue. allowed checks a subject that a step would route to.
func NewShadowQueue(allowed func(subject string) *problem.Error) *ShadowQueue {
	return &ShadowQueue{
		rules:   processing.Rules{Allowed: allowed},
		turns:   make(chan string, maxShadowMessages),
		waiting: map[string][]*shadowItem{},
	}
}

func (q *ShadowQueue) offerTrail(subject string, trail *swap.Trail) {
	size := trail.Bytes()
	if !q.reserve(size) {
		trail.Miss()
		return
	}
	trail.Detach()
	q.push(subject, &shadowItem{size: size, trail: trail})
}

func (q *ShadowQueue) offerUnprocessed(chain *swap.Chain, m *model.Message, body *codec.Body, now int64) {
	size := len(body.Header) + len(body.Data)
	if !q.reserve(size) {
		chain.MissShadows(m.Subject)
		return
	}
	copied := codec.Body{Header: body.Header, Data: bytes.Clone(body.Data)}
	q.push(m.Subject, &shadowItem{size: size, chain: chain, message: *m, body: copied, now: now})
}

// reserve takes the room for a message, and reports whether there was any.
func (q *ShadowQueue) reserve(size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.messages == maxShadowMessages || q.bytes+size > maxShadowBytes {
		return false
	}
	q.messages++
	q.bytes += size
	return true
}

func (q *ShadowQueue) push(subject string, item *shadowItem) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting[subject] = append(q.waiting[subject], item)
	if len(q.waiting[subject]) == 1 {
		q.turns <- subject
	}
}

func (q *ShadowQueue) first(subject string) *shadowItem {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting[subject][0]
}

// removeFirst gives back the room of a subject's first message, and has the subject wait for its next turn.
func (q *ShadowQueue) removeFirst(subject string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.waiting[subject]
	q.messages--
	q.bytes -= items[0].size
	items[0] = nil
	if len(items) == 1 {
		delete(q.waiting, subject)
		return
	}
	q.waiting[subject] = items[1:]
	q.turns <- subject
}

// Run works off the queue until the context ends. What is left then counts as missed.
func (q *ShadowQueue) Run(ctx context.Context) {
	cpu := &cpuShare{ctx: ctx}
	var workers sync.WaitGroup
	for range shadowWorkers {
		workers.Go(func() {
			for ctx.Err() == nil {
				select {
				case subject := <-q.turns:
					q.takeTurn(ctx, subject, cpu)
				case <-ctx.Done():
				}
			}
		})
	}
	workers.Wait()
	for len(q.turns) > 0 {
		q.takeTurn(ctx, <-q.turns, cpu)
	}
}

func (q *ShadowQueue) takeTurn(ctx context.Context, subject string, cpu *cpuShare) {
	cpu.Lock()
	defer cpu.Unlock()
	item := q.first(subject)
	trail := item.trail
	if trail == nil {
		trail = item.chain.UnprocessedTrail(processorInput(&item.message, &item.body, item.now))
	}
	trail.RunShadows(ctx, q.rules, cpu)
	q.removeFirst(subject)
}

// cpuShare is a lock that rests after it has been held. The shadow steps hold it while they compute, so that even a
// costly expression leaves the processor to the deliveries.
type cpuShare struct {
	// ctx cuts the rests short.
	ctx context.Context

	mu    sync.Mutex
	since time.Time
	owed  time.Duration
}

func (c *cpuShare) Lock() {
	c.mu.Lock()
	if c.owed >= minShadowRest {
		wait.Sleep(c.ctx, c.owed)
		c.owed = 0
	}
	c.since = time.Now()
}

func (c *cpuShare) Unlock() {
	c.owed += shadowRest * time.Since(c.since)
	c.mu.Unlock()
}
