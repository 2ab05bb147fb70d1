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
	"github.com/nats-delayer/delayer/internal/wait"
)

const blockRoot = "block."

// mirror holds the bucket's block keys, each with the time at which it expires.
type mirror struct {
	root     string
	advanced wait.Signal

	mu     sync.RWMutex
	blocks map[string]int64
	// loading takes the place of blocks once it is whole, so that a check never sees half of it.
	loading map[string]int64
	// The mirror is whole up to this message, and had nothing more to read.
	currentSeq  uint64
	currentTime int64
}

func (m *mirror) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loading, m.currentSeq = map[string]int64{}, 0
}

func (m *mirror) apply(msg follow.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	blocks := m.blocks
	if m.loading != nil {
		blocks = m.loading
	}
	if key, isBlock := strings.CutPrefix(msg.Subject[len(m.root):], blockRoot); isBlock {
		if provision.IsRemoval(msg.Header) {
			delete(blocks, key)
		} else {
			blocks[key] = expiry(msg)
		}
	}
	if msg.Pending == 0 {
		m.blocks, m.loading = blocks, nil
		m.currentSeq, m.currentTime = msg.Seq, msg.Time
		m.advanced.Raise()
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

// reached returns the broker's time up to which the mirror is whole, if that includes seq.
func (m *mirror) reached(seq uint64) (brokerTime int64, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.currentTime, m.currentSeq >= seq
}

// Blocked reports whether a key blocks the message. Ask after a barrier.
func (b *Bucket) Blocked(subject string, id func() string, tags []string) bool {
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
	return m.blocks["id."+messageKey(subject, id())] > m.currentTime
}

func messageKey(subject, id string) string {
	return names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}
