package cancel

import (
	"context"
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
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const blockRoot = "block."

// mirror holds the bucket's block keys.
type mirror struct {
	mu     sync.RWMutex
	blocks *blocks
	// loading takes the place of blocks once it is whole, so that a check never sees half of it.
	loading *blocks
	// currentTime is the broker's time up to which blocks is whole.
	currentTime int64
	// blocked is raised for each block.
	blocked wait.Signal

	// sawBarrier is the reader's alone.
	sawBarrier bool
}

func (m *mirror) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loading = newBlocks()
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
			blocks.remove(key)
		} else {
			blocks.put(strings.Clone(key), expiry(msg.Header, msg.Time), msg.Time)
			m.blocked.Raise()
		}
	}
	if msg.Pending == 0 {
		m.blocks, m.loading, m.currentTime = blocks, nil, msg.Time
	}
}

// expiry reads a key's own TTL, because the server removes such a key without a word.
func expiry(h nats.Header, stored int64) int64 {
	text := h.Get(natsjs.MsgTTLHeader)
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	if ttl, err := time.ParseDuration(text); err == nil && ttl > 0 && int64(ttl) < math.MaxInt64-stored {
		return stored + int64(ttl)
	}
	return math.MaxInt64
}

// Blocked reports whether a key blocks the message, by a tag, its ID or its default ID. Ask after a
// barrier. If the bucket has more blocks than the mirror holds, it may also return keys to Confirm.
func (b *Bucket) Blocked(subject, id string, seq uint64, tags []string) (blocked bool, unsure []string) {
	m := &b.mirror
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.blocks.empty() {
		return false, nil
	}
	check := func(key string) {
		if expiry, held := m.blocks.expiry[key]; held {
			blocked = blocked || expiry > m.currentTime
		} else if m.blocks.mayHaveSpilled(key) {
			unsure = append(unsure, key)
		}
	}
	for _, tag := range tags {
		check("tag." + names.EscapeToken(tag))
	}
	if check("id." + messageKey(subject, "#"+strconv.FormatUint(seq, 10))); id != "" {
		check("id." + messageKey(subject, id))
	}
	return blocked, unsure
}

// Confirm asks the bucket's leader whether a block is in place at a barrier's time. It tries until the context ends.
func (b *Bucket) Confirm(ctx context.Context, key string, brokerTime int64) (bool, error) {
	for backoff := (wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		stored, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Which{LastOn: b.kv.Root + blockRoot + key})
		if err == nil {
			h, _ := nats.DecodeHeadersMsg(stored.Headers) // none, if they cannot be read
			return stored.Seq > 0 && !provision.IsRemoval(h) && expiry(h, stored.Time.UnixNano()) > brokerTime, nil
		}
		if !backoff.Sleep(ctx) {
			return false, err
		}
	}
}

func messageKey(subject, id string) string {
	return names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}
