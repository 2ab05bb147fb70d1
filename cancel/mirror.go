package cancel

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// mirror knows which blocks may be in the bucket.
//
// It can rule a block out, but cannot vouch for one. The server tells a consumer of each revision that
// it stores, but not of those that it removes, by a TTL, a purge of the stream or its limit on a key's
// history. So the mirror keeps a key for as long as any of its puts may be left, and a finder asks the
// bucket about each key that matches a message.
//
// The bucket's reader calls startLoading each time that it reads from the start, and then apply for each
// message. Any goroutine may call the other methods.
type mirror struct {
	// sawBlock is raised for each block that is read.
	sawBlock wait.Signal
	// sawMistake is raised when the mirror has a new put of a key that can match nothing.
	sawMistake wait.Signal
	// allowsDeletes is true if single messages can be deleted from the bucket's stream.
	allowsDeletes bool
	// isBehind is true if the last barrier passed without the mirror. The mirror then rules nothing out.
	isBehind atomic.Bool

	mu     sync.RWMutex
	blocks *blockSet
	// loading is not nil while the bucket is being read from the start. It replaces blocks only
	// once it is complete, so that nobody sees half of the bucket.
	loading *blockSet
	// completeAt is the broker's time up to which blocks is complete.
	completeAt int64
	// readSeq is the sequence of the last message that was applied since startLoading.
	readSeq uint64
	// hasNewMistake is true from when a mistake is read until sawMistake is raised for it.
	hasNewMistake bool
}

func newMirror(allowsDeletes bool) *mirror {
	return &mirror{
		blocks:        newBlockSet(maxBlockBytes),
		sawBlock:      wait.NewSignal(),
		sawMistake:    wait.NewSignal(),
		allowsDeletes: allowsDeletes,
	}
}

// startLoading begins a new copy of the blocks. The old copy stays in use until the new one is
// complete.
func (m *mirror) startLoading() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loading = newBlockSet(m.blocks.maxBytes)
	m.readSeq = 0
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

	if strings.HasPrefix(key, blockkey.Prefix) {
		m.applyRevision(blocks, key, msg)
	}
	m.readSeq = msg.Seq
	if msg.Pending == 0 {
		m.complete(msg.Time)
	}
}

// position returns the sequence up to which the bucket has been read.
func (m *mirror) position() uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.readSeq
}

// completeFrom notes that the bucket had no block after a position at a time. It reports false if the
// mirror has since begun to read the bucket again, and is not yet back at that position.
func (m *mirror) completeFrom(position uint64, brokerTime int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.readSeq < position {
		return false
	}
	m.complete(brokerTime)
	return true
}

// complete notes that every block up to a time has been read. The caller holds m.mu.
func (m *mirror) complete(brokerTime int64) {
	if m.loading != nil {
		m.blocks = m.loading
		m.loading = nil
	}
	// A load passes through the minutes of the bucket's whole life, so it must not sweep in each.
	m.blocks.sweep(brokerTime)
	m.completeAt = brokerTime
	if m.hasNewMistake {
		m.hasNewMistake = false
		m.sawMistake.Raise()
	}
}

// applyRevision notes one revision of a block's key. The caller holds m.mu.
func (m *mirror) applyRevision(blocks *blockSet, key string, msg follow.Message) {
	expiry := blockstore.ExpiryOf(msg.Header, msg.Time)
	isRemoval := provision.IsRemoval(msg.Header)
	// A delete marker that can itself be removed only hides the earlier revisions.
	isLastingRemoval := isRemoval && expiry == blockstore.Never && !m.allowsDeletes
	if isLastingRemoval || blockstore.IsRollup(msg.Header) {
		blocks.remove(key)
	}
	if isRemoval {
		delete(blocks.mistakes, key)
		return
	}
	// The clone keeps the rest of the subject from staying in memory.
	if blocks.put(strings.Clone(key), heldKey{until: expiry, seq: msg.Seq}) {
		m.hasNewMistake = true
	}
	m.sawBlock.Raise()
}

// targetsOf returns everything by which a message can be blocked.
func targetsOf(m *model.Message) []blockkey.Target {
	targets := make([]blockkey.Target, 0, len(m.Tags)+3)
	if m.ID != "" {
		targets = append(targets, blockkey.Target{Subject: m.Subject, ID: m.ID})
	}
	if m.Series != nil {
		targets = append(targets, blockkey.Target{Subject: m.Subject, ID: m.RunID()})
	}
	if seriesID := m.RetriedSeries(); seriesID != "" {
		targets = append(targets, blockkey.Target{Subject: m.Subject, ID: seriesID})
	}
	for _, tag := range m.Tags {
		targets = append(targets, blockkey.Target{Tag: tag})
	}
	return append(targets, blockkey.Target{Subject: m.Subject, ID: model.DefaultID(m.Seq)})
}

// mayBlock returns those of a message's targets that the mirror cannot rule out.
func (m *mirror) mayBlock(message *model.Message) []blockkey.Target {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.blocks.isEmpty() {
		return nil
	}
	return slices.DeleteFunc(targetsOf(message), func(target blockkey.Target) bool {
		keys, incomplete := m.blocks.candidates(target, m.completeAt)
		return len(keys) == 0 && !incomplete
	})
}

// candidates is as blockSet.candidates, for the time up to which the mirror is complete.
func (m *mirror) candidates(target blockkey.Target) (keys []candidate, incomplete bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.blocks.candidates(target, m.completeAt)
}

// forget removes a key that has left the bucket, unless it has been put again since seq.
func (m *mirror) forget(key string, seq uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blocks.held[key].seq == seq || m.blocks.mistakes[key].seq == seq {
		m.blocks.remove(key)
	}
}

// mistakes returns the keys that can match nothing.
func (m *mirror) mistakes() map[string]heldKey {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.blocks.mistakes)
}
