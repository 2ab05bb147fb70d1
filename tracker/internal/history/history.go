// Package history remembers how recent messages ended, so that a cancel or a lookup that comes after
// the end still gets the true answer.
package history

import (
	"bytes"
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// History holds final states in the order in which the messages ended, and forgets the oldest first.
// The final states are numbered from the start of the log. It belongs to the partition's goroutine.
type History struct {
	hasher compact.Hasher
	pages  []*page
	// first is the number of the oldest final state that is remembered. next is the number that the
	// next one to be added will get.
	first uint64
	next  uint64

	estimatedBytes int64
	// missing is set from Restore until Attach.
	missing *missing
}

// New returns an empty history.
func New(hasher compact.Hasher) *History { return &History{hasher: hasher} }

// Bytes estimates the memory of a final state whose subject, ID and fault are textBytes long in all.
// What is forgotten depends on it, so it must not change.
func Bytes(textBytes int) int64 { return int64(32 + textBytes) }

// retryBytes is what a retry adds to the texts of its final state. It must not change either.
const retryBytes = 16

// maxNamesakes limits how many retries with one ID, attempt and due time FindRetry compares. Replays depend on it.
const maxNamesakes = 256

// Range returns the number of the oldest final state that is remembered, and the number that the
// next one will get.
func (h *History) Range() (first, next uint64) { return h.first, h.next }

// Add remembers a final state.
func (h *History) Add(final *model.FinalState) {
	if len(h.pages) == 0 || h.lastPage().len() == pageSize {
		h.addPage(final.At)
	}
	textBytes := len(final.Subject) + len(final.ID) + final.Fault.Bytes()
	if final.RetryOf != nil {
		textBytes += retryBytes
	}
	h.lastPage().add(final, textBytes)
	h.next++
	h.estimatedBytes += Bytes(textBytes)
}

func (h *History) lastPage() *page { return h.pages[len(h.pages)-1] }

func (h *History) addPage(baseTime int64) {
	next := &page{firstNumber: h.next, baseTime: baseTime}
	if len(h.pages) > 0 {
		// The full page gives up its spare capacity. The new page will probably be about as large.
		full := h.lastPage()
		full.packed = bytes.Clone(full.packed)
		next.packed = make([]byte, 0, len(full.packed)*9/8)
		next.offsets = make([]uint32, 0, pageSize)
	}
	h.pages = append(h.pages, next)
}

// Forget drops the oldest final states, until none is from before the given time and the rest fit in
// limit estimated bytes. While the older part of the history is missing, that is left for Attach.
func (h *History) Forget(before, limit int64) {
	if h.missing != nil {
		h.missing.postponeForget(h.next, before, limit)
		return
	}
	for h.first < h.next {
		oldest := h.pages[0]
		i := int(h.first - oldest.firstNumber)
		endedAt, textBytes := oldest.peek(i)
		if endedAt >= before && h.estimatedBytes <= limit {
			return
		}
		h.first++
		h.estimatedBytes -= Bytes(textBytes)
		if i == oldest.len()-1 {
			h.pages = slices.Delete(h.pages, 0, 1)
		}
	}
}

// Find returns the latest final state under an ID, or nil if none is remembered. The ID may be one
// that a publisher gave, a run's ID, or a default ID. A default ID finds the message with that sequence.
func (h *History) Find(subject, id string) *model.FinalState {
	return h.find(compact.Name{Subject: subject, Text: id})
}

// FindKeeperOf returns the latest final state of a retry that kept a default ID, or nil.
func (h *History) FindKeeperOf(subject, defaultID string) *model.FinalState {
	return h.find(compact.Name{Subject: subject, Text: nameOfID(defaultID)})
}

// FindRetry returns the latest final state of a retry that had an ID, and followed the same failure. It returns nil
// if none is remembered.
func (h *History) FindRetry(subject, id string, failure header.Failure) *model.FinalState {
	name := compact.Name{Subject: subject, Text: nameOfRetry(id, &failure)}
	hash := hashName(h.hasher, name)
	compared := 0
	for _, p := range slices.Backward(h.pages) {
		for i, found := p.find(h.hasher, name, hash); found; i, found = p.hidden[i] {
			if p.firstNumber+uint64(i) < h.first || compared == maxNamesakes {
				return nil
			}
			compared++
			if final := p.unpack(i); final.RetryOf.SameAs(failure) {
				return &final
			}
		}
	}
	return nil
}

// Reaches reports whether every message that has ended since a time is still remembered. before and limit are
// the arguments that Forget gets.
func (h *History) Reaches(since, before, limit int64) bool {
	// A history that the limit has cut short stays nearly full.
	if h.first == 0 || since >= before && h.estimatedBytes < limit/2 {
		return true
	}
	if h.first == h.next {
		return false
	}
	oldest := h.pages[0]
	endedAt, _ := oldest.peek(int(h.first - oldest.firstNumber))
	return endedAt < since
}

func (h *History) find(name compact.Name) *model.FinalState {
	hash := hashName(h.hasher, name)
	for _, p := range slices.Backward(h.pages) {
		i, found := p.find(h.hasher, name, hash)
		if !found {
			continue
		}
		if p.firstNumber+uint64(i) < h.first {
			return nil // it has been forgotten, though its page is still here
		}
		final := p.unpack(i)
		return &final
	}
	return nil
}

// From yields the final states that are remembered now, beginning with the given number. The result
// is not affected by later changes, and may be used on any goroutine.
func (h *History) From(number uint64) iter.Seq[model.FinalState] {
	number = max(number, h.first)
	var copies []page
	for _, p := range h.pages {
		if number >= p.firstNumber+uint64(p.len()) {
			continue
		}
		skipped := max(number, p.firstNumber) - p.firstNumber
		copies = append(copies, page{baseTime: p.baseTime, packed: p.packed, offsets: p.offsets[skipped:]})
	}
	return func(yield func(model.FinalState) bool) {
		for _, p := range copies {
			for i := range p.len() {
				if !yield(p.unpack(i)) {
					return
				}
			}
		}
	}
}
