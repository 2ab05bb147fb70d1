package history

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// A start does not wait for the stored history. Restore begins with none of it, and new final states
// are added as usual. Meanwhile a Loader collects the stored ones, and Attach puts them in front.

// missing describes the stored part of the history while it has not been attached.
type missing struct {
	// first and next are the range of its numbers.
	first uint64
	next  uint64

	// mustForget is set once a call of Forget has been postponed. Only the latest call matters.
	mustForget bool
	// forgetBefore is the time given in that call.
	forgetBefore int64
	// bytesAtForget is what the final states added since Restore took at that call.
	bytesAtForget int64
}

func (m *missing) postponeForget(before, estimatedBytes int64) {
	m.mustForget = true
	m.forgetBefore = before
	m.bytesAtForget = estimatedBytes
}

// Restore returns a history whose final states numbered from first up to next are still missing.
func Restore(hasher compact.Hasher, first, next uint64) *History {
	h := &History{hasher: hasher, first: next, next: next}
	if first < next {
		h.missing = &missing{first: first, next: next}
	}
	return h
}

// Incomplete reports whether the history still needs Attach.
func (h *History) Incomplete() bool { return h.missing != nil }

// Loader collects the missing final states. It shares nothing with its History, so any one goroutine
// may fill it.
type Loader struct {
	loaded History
	// first and next are the range of numbers that is wanted.
	first uint64
	next  uint64
}

// NewLoader returns an empty loader. The history must be Incomplete.
func (h *History) NewLoader() *Loader {
	return &Loader{loaded: History{hasher: h.hasher}, first: h.missing.first, next: h.missing.next}
}

// Add takes the next final state and its number. If numbers were skipped, because a stored page was
// lost, everything before the gap is forgotten.
func (l *Loader) Add(number uint64, final *model.FinalState) {
	if number < l.first {
		return
	}
	l.continueAt(number)
	l.loaded.Add(final)
}

// continueAt empties the loader, unless number is the next one that it expects.
func (l *Loader) continueAt(number uint64) {
	if l.loaded.next != number {
		l.loaded = History{hasher: l.loaded.hasher, first: number, next: number}
	}
}

// Attach puts the loaded final states in front of the newer ones, and leaves the history as if it
// had held them all along. limit is the limit that Forget was given. A second call does nothing.
func (h *History) Attach(l *Loader, limit int64) {
	m := h.missing
	if m == nil {
		return
	}
	l.continueAt(l.next)
	addedSinceForget := h.estimatedBytes - m.bytesAtForget

	h.pages = append(l.loaded.pages, h.pages...)
	h.first = l.loaded.first
	h.estimatedBytes += l.loaded.estimatedBytes
	h.missing = nil
	if m.mustForget {
		// What was added after the postponed call must not count against its limit.
		h.Forget(m.forgetBefore, limit+addedSinceForget)
	}
}
