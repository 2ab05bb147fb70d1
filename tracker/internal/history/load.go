package history

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// A start does not wait for the stored history. Restore begins with none of it, and new final states
// are added as usual. Whatever depends on the stored ones is postponed. Meanwhile a Loader collects
// those, and Attach then goes through the new final states and the postponed steps again, in order.

// missing describes the stored part of the history while it has not been attached.
type missing struct {
	// first and next are the range of its numbers.
	first uint64
	next  uint64
	steps []step
	// retryKeys has the keys of its retries, in sorted lists, if knowsRetries is set.
	retryKeys    [][]model.RetryKey
	knowsRetries bool
}

// step is a call of Forget, Later or AmendNext that waits for Attach.
type step struct {
	// number is that of the final state which was added next.
	number uint64
	// do is nil for a call of Forget, which had the other two as its arguments.
	do     func(next *model.FinalState)
	before int64
	limit  int64
}

func (m *missing) postponeForget(number uint64, before, limit int64) {
	if len(m.steps) > 0 {
		last := m.steps[len(m.steps)-1]
		if last.do == nil && last.limit == limit && last.before <= before {
			// The new call forgets all that the last one would have.
			m.steps = m.steps[:len(m.steps)-1]
		}
	}
	m.steps = append(m.steps, step{number: number, before: before, limit: limit})
}

// Later has Attach call look, with the history as it would be now if it were complete. The history must
// be Incomplete.
func (h *History) Later(look func()) { h.AmendNext(func(*model.FinalState) { look() }) }

// AmendNext is like Later, but amend may also change the final state that is added next.
func (h *History) AmendNext(amend func(next *model.FinalState)) {
	h.missing.steps = append(h.missing.steps, step{number: h.next, do: amend})
}

// Postponed returns how many steps wait for Attach. The history must be Incomplete.
func (h *History) Postponed() int { return len(h.missing.steps) }

// Restore returns a history whose final states numbered from first up to next are still missing.
func Restore(hasher compact.Hasher, first, next uint64) *History {
	h := &History{hasher: hasher, first: next, next: next}
	if first < next {
		h.missing = &missing{first: first, next: next}
	}
	return h
}

// SetRetryKeys gives the keys of the retries in the missing part, in sorted lists.
func (h *History) SetRetryKeys(lists [][]model.RetryKey) {
	if h.missing != nil {
		h.missing.retryKeys = lists
		h.missing.knowsRetries = true
	}
}

// MayHaveRetry reports whether FindRetry could find anything, now or after Attach. The history must be Incomplete.
func (h *History) MayHaveRetry(subject, id string, failure header.Failure) bool {
	if !h.missing.knowsRetries || h.FindRetry(subject, id, failure) != nil {
		return true
	}
	key := model.KeyOfRetry(subject, id, &failure)
	return slices.ContainsFunc(h.missing.retryKeys, func(keys []model.RetryKey) bool {
		_, found := slices.BinarySearch(keys, key)
		return found
	})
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

// FillTables prepares what has been loaded for lookups.
func (l *Loader) FillTables() {
	for _, p := range l.loaded.pages {
		p.fillTable(l.loaded.hasher)
	}
}

// continueAt empties the loader, unless number is the next one that it expects.
func (l *Loader) continueAt(number uint64) {
	if l.loaded.next != number {
		l.loaded = History{hasher: l.loaded.hasher, first: number, next: number}
	}
}

// Attach puts the loaded final states in front of the newer ones, and leaves the history as if it
// had held them all along. A second call does nothing.
func (h *History) Attach(l *Loader) {
	if h.missing == nil {
		return
	}
	steps := h.missing.steps
	newer := h.From(h.missing.next)
	l.continueAt(l.next)
	*h = l.loaded
	for final := range newer {
		steps = h.takeSteps(steps, &final)
		h.Add(&final)
	}
	h.takeSteps(steps, nil)
}

// takeSteps takes the steps that come before the next final state, and returns the others.
func (h *History) takeSteps(steps []step, next *model.FinalState) []step {
	for ; len(steps) > 0 && steps[0].number == h.next; steps = steps[1:] {
		if s := steps[0]; s.do != nil {
			s.do(next)
		} else {
			h.Forget(s.before, s.limit)
		}
	}
	return steps
}
