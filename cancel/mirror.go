package cancel

import (
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/provision"
)

const blockRoot = "block."

// mirror holds the bucket's block keys, each with the time at which it expires.
type mirror struct {
	mu     sync.RWMutex
	blocks map[string]int64
	// loading takes the place of blocks once it is whole, so that a check never sees half of it.
	loading map[string]int64
	// currentTime is the broker's time up to which blocks is whole.
	currentTime int64

	// sawBarrier is the reader's alone.
	sawBarrier bool
}

func (m *mirror) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loading = map[string]int64{}
}

// observe passes a barrier only when nothing is left to read. A block that was put again may have
// left the stream before the barrier, and be waiting behind it.
func (b *Bucket) observe(msg follow.Message) {
	m, key := &b.mirror, strings.TrimPrefix(msg.Subject, b.kv.Root)
	m.apply(key, msg)
	m.sawBarrier = m.sawBarrier || key == b.barrierKey && b.barriers.awaits(msg.Data)
	if m.sawBarrier && msg.Pending == 0 {
		m.sawBarrier = false
		b.passBarrier(msg.Time)
	}
}

func (m *mirror) apply(key string, msg follow.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	blocks := m.blocks
	if m.loading != nil {
		blocks = m.loading
	}
	if key, isBlock := strings.CutPrefix(key, blockRoot); isBlock {
		if provision.IsRemoval(msg.Header) {
			delete(blocks, key)
		} else {
			blocks[key] = expiry(msg)
		}
	}
	if msg.Pending == 0 {
		m.blocks, m.loading, m.currentTime = blocks, nil, msg.Time
	}
}

// expiry reads a key's own TTL, because the server removes such a key without a word.
func expiry(msg follow.Message) int64 {
	text := msg.Header.Get(natsjs.MsgTTLHeader)
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	if ttl, err := time.ParseDuration(text); err == nil && ttl > 0 && int64(ttl) < math.MaxInt64-msg.Time {
		return msg.Time + int64(ttl)
	}
	return math.MaxInt64
}

// Blocked reports whether a key blocks the message, by a tag, its ID or its default ID. Ask after a barrier.
func (b *Bucket) Blocked(subject, id string, seq uint64, tags []string) bool {
	m := &b.mirror
	m.mu.RLock()
	defer m.mu.RUnlock()
	if len(m.blocks) == 0 {
		return false
	}
	for _, tag := range tags {
		if m.blocks["tag."+names.EscapeToken(tag)] > m.currentTime {
			return true
		}
	}
	return m.blocks["id."+messageKey(subject, "#"+strconv.FormatUint(seq, 10))] > m.currentTime ||
		id != "" && m.blocks["id."+messageKey(subject, id)] > m.currentTime
}

func messageKey(subject, id string) string {
	return names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}
