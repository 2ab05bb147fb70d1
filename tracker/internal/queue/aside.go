package queue

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A message that waits for the turn of a rate limit is set aside. It keeps its key, but is out of the way of its
// subject's other messages, and does not make the queue ready. Which messages are set aside follows from the log.
//
// The owner offers such a message when it wants to process it again. An offer changes only what is proposed. It is not
// stored, and has no effect on what an entry or a record does.

// aside has a queue's messages that are set aside.
type aside struct {
	resting, offered sortedKeys
	// gate is the key of a message that the rest of the queue waits behind, or the zero Key.
	gate Key
}

// AsideCount returns the number of messages that are set aside.
func (q *Queue) AsideCount() int {
	if q.aside == nil {
		return 0
	}
	return q.aside.resting.count + q.aside.offered.count
}

// IsGate reports whether a key is that of a message that is set aside and holds up the whole queue.
func (q *Queue) IsGate(key Key) bool { return q.aside != nil && q.aside.gate == key }

// IsBehindGate reports whether a key sorts after such a message.
func (q *Queue) IsBehindGate(key Key) bool {
	return q.aside != nil && q.aside.gate.Seq != 0 && q.aside.gate.Less(key)
}

// isShutOut reports whether a key is behind a gate that has not been offered.
func (q *Queue) isShutOut(key Key) bool {
	return q.IsBehindGate(key) && !q.aside.offered.has(q.aside.gate)
}

// Next returns the first key of Proposable, or the zero Key.
func (q *Queue) Next() Key {
	first := q.waiting.first
	if q.aside == nil {
		return first
	}
	if first.Seq != 0 && q.isShutOut(first) {
		// An offered message must not pass it, so only those before it are left.
		if offered := q.aside.offered.first; offered.Less(first) {
			return offered
		}
		return Key{}
	}
	if offered := q.aside.offered.first; offered.Seq != 0 && (first.Seq == 0 || offered.Less(first)) {
		return offered
	}
	return first
}

// Proposable yields the keys of the messages that the owner may propose, in order. They are the waiting messages, and
// those that are set aside and offered.
func (q *Queue) Proposable(yield func(Key) bool) {
	if q.aside == nil {
		q.waiting.ascend(yield)
		return
	}
	offered := q.aside.offered.first
	// yieldOffered yields the offered keys before a key.
	yieldOffered := func(before Key) bool {
		for offered.Seq != 0 && offered.Less(before) {
			if !yield(offered) {
				return false
			}
			offered = q.aside.offered.after(offered)
		}
		return true
	}
	for key := range q.waiting.ascend {
		if !yieldOffered(key) || q.isShutOut(key) || !yield(key) {
			return
		}
	}
	yieldOffered(Key{Due: model.Never})
}

// SetAside adds a message that is set aside to a queue. If isGate is set, the later messages wait behind it.
func (s *Set) SetAside(q *Queue, key Key, isGate bool) {
	if q.aside == nil {
		q.aside = &aside{}
	}
	q.aside.resting.insert(key, s.freeNodes)
	if isGate {
		q.aside.gate = key
	}
	s.markChanged(q)
}

// DeleteAside removes a message that is set aside from a queue.
func (s *Set) DeleteAside(q *Queue, key Key) {
	a := q.aside
	if a.offered.has(key) {
		a.offered.delete(key)
	} else {
		a.resting.delete(key)
	}
	if a.gate == key {
		a.gate = Key{}
	}
	if q.AsideCount() == 0 {
		q.aside = nil
	}
	s.markChanged(q)
}

// Offer makes a message that is set aside proposable. It takes effect at once, without Reorder.
func (s *Set) Offer(q *Queue, key Key) {
	if !q.aside.resting.has(key) {
		return
	}
	q.aside.resting.delete(key)
	q.aside.offered.insert(key, s.freeNodes)
	s.relist(q)
}

// From yields the open queues by ID, starting at the given one.
func (s *Set) From(first ID) iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) {
		for _, q := range s.byID[min(int(first), len(s.byID)):] {
			if q != nil && !yield(q) {
				return
			}
		}
	}
}

// OfferAll offers every message that is set aside.
func (s *Set) OfferAll() {
	for _, q := range s.byID {
		if q == nil || q.aside == nil {
			continue
		}
		a := q.aside
		// Only the smaller set is copied, so one long backlog costs nothing.
		if a.resting.count > a.offered.count {
			a.resting, a.offered = a.offered, a.resting
		}
		for key := range a.resting.ascend {
			a.offered.insert(key, s.freeNodes)
		}
		a.resting = sortedKeys{}
		s.relist(q)
	}
}

func (s *Set) relist(q *Queue) {
	if q.readyKey != q.currentReadyKey() {
		s.unlist(q)
		s.list(q)
	}
}
