package cancel

import (
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// neverExpires is the expiry time of a block that has no TTL.
const neverExpires = math.MaxInt64

// mirror is this instance's copy of the bucket's blocks. It holds their keys without blockPrefix.
//
// The bucket's reader calls startLoading each time that it starts to read, and then apply for each
// message. Any goroutine may call check.
type mirror struct {
	// sawBlock is raised for each block that is read.
	sawBlock wait.Signal

	mu     sync.RWMutex
	blocks *blockSet
	// loading is not nil while the bucket is being read from the start. It replaces blocks only
	// once it is complete, so that check never sees half of the bucket.
	loading *blockSet
	// completeAt is the broker's time up to which blocks is complete.
	completeAt int64
}

func newMirror() *mirror {
	return &mirror{blocks: newBlockSet(), sawBlock: wait.NewSignal()}
}

// startLoading begins a new copy of the blocks. The old copy stays in use until the new one is
// complete.
func (m *mirror) startLoading() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loading = newBlockSet()
}

// apply updates the mirror with a message from the bucket's stream. A message that is not about a
// block only moves the mirror's time forward.
func (m *mirror) apply(key string, msg follow.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	blocks := m.blocks
	if m.loading != nil {
		blocks = m.loading
	}

	if block, isBlock := strings.CutPrefix(key, blockPrefix); isBlock {
		if provision.IsRemoval(msg.Header) {
			blocks.remove(block)
		} else {
			// The clone keeps the rest of the subject from staying in memory.
			blocks.put(strings.Clone(block), expiryOf(msg.Header, msg.Time), msg.Time)
			m.sawBlock.Raise()
		}
	}

	if msg.Pending == 0 {
		m.blocks = blocks
		m.loading = nil
		m.completeAt = msg.Time
	}
}

// check does the work of Bucket.Blocked.
func (m *mirror) check(subject, id string, seq uint64, tags []string) (blocked bool, unsure []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.blocks.isEmpty() {
		return false, nil
	}

	// The capacity is a constant so that the slice stays on the stack.
	keys := make([]string, 0, header.MaxTags+2)
	for _, tag := range tags {
		keys = append(keys, tagBlock(tag))
	}
	keys = append(keys, idBlock(subject, defaultID(seq)))
	if id != "" {
		keys = append(keys, idBlock(subject, id))
	}

	for _, key := range keys {
		expiry, held := m.blocks.expiry[key]
		switch {
		case held && expiry > m.completeAt:
			blocked = true
		case !held && m.blocks.mayHaveOverflowed(key):
			unsure = append(unsure, key)
		}
	}
	return blocked, unsure
}

// expiryOf returns when a key expires, given its headers and the time when it was stored. The
// mirror has to work that out, because the server tells no consumer when it removes an expired key.
func expiryOf(headers nats.Header, stored int64) int64 {
	text := headers.Get(natsjs.MsgTTLHeader)
	// The server takes a bare number to be seconds.
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	ttl, err := time.ParseDuration(text)
	if err != nil || ttl <= 0 || int64(ttl) >= neverExpires-stored {
		return neverExpires
	}
	return stored + int64(ttl)
}
