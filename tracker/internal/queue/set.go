// Package queue decides which messages are next. It knows a message only by its sort key.
//
// Each target subject has its own Queue, a btree ordered by due time and then arrival. A second
// btree orders the queues by their ready times. So one subject's backlog is never in the way of
// another subject.
package queue

import (
	"strings"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// manyIDs is the number of IDs above which the list of IDs is freed once every queue has closed.
const manyIDs = 512

// Set holds the subject queues of one partition. It belongs to the partition's goroutine.
//
// For each entry or record, make any number of changes, and then call Reorder once. Ready is
// correct only after that call.
type Set struct {
	// ready and retrying order the queues that have a waiting message, and are neither paused nor parked.
	// retrying has those whose targets refuse messages, and ready has the rest.
	ready, retrying *btree.BTreeG[readyQueue]
	// lines has the parked queues, by the reason for which they wait.
	lines map[string]*line
	// changed lists the queues that have changed since the last Reorder.
	changed []*Queue

	bySubject compact.Map[string, *Queue]
	// byID is nil at 0, and at each of freeIDs.
	byID    []*Queue
	freeIDs []ID
	// refusing has all the queues whose targets refuse messages, by when the refusals began.
	refusing *btree.BTreeG[readyQueue]

	// pauses is shared with callers, so it is replaced and never modified.
	pauses []model.Pause
	// freeNodes is shared by the btrees of all the queues.
	freeNodes      *btree.FreeListG[Key]
	estimatedBytes int64
}

// readyQueue is an element of one of a Set's btrees. In Set.ready and Set.retrying, the due time in its key
// is the queue's ready time.
type readyQueue struct {
	key Key
	id  ID
}

func (a readyQueue) less(b readyQueue) bool { return a.key.Less(b.key) }

// NewSet returns a set with no queues.
func NewSet() *Set {
	return &Set{
		ready:     btree.NewG(btreeDegree, readyQueue.less),
		retrying:  btree.NewG(btreeDegree, readyQueue.less),
		refusing:  btree.NewG(btreeDegree, readyQueue.less),
		lines:     map[string]*line{},
		byID:      make([]*Queue, 1),
		freeNodes: btree.NewFreeListG[Key](btree.DefaultFreeListSize),
	}
}

// Len returns the number of open queues.
func (s *Set) Len() int { return s.bySubject.Len() }

// EstimatedBytes returns about how much memory the queues take, not counting their messages. The
// result is the same on every instance.
func (s *Set) EstimatedBytes() int64 { return s.estimatedBytes }

// queueBytes estimates the memory of one queue. Admission depends on it, so it must not change.
func queueBytes(subject string) int64 { return int64(208 + len(subject)) }

// Find returns a subject's queue, or nil if the subject has no messages.
func (s *Set) Find(subject string) *Queue { return s.bySubject.Get(subject) }

// ByID returns the open queue with the given ID.
func (s *Set) ByID(id ID) *Queue { return s.byID[id] }

// Open returns a subject's queue, and creates it if necessary. The caller must insert a message.
// Reorder closes a queue when its last message has gone.
func (s *Set) Open(subject string) *Queue {
	if q := s.Find(subject); q != nil {
		return q
	}
	q := &Queue{
		// The subject may be part of a longer string, which the queue should not keep alive.
		subject: strings.Clone(subject),
		id:      s.takeID(),
		window:  maxWindow,
		paused:  s.PausedBy(subject) != "",
	}
	s.byID[q.id] = q
	s.bySubject.Set(q.subject, q)
	s.estimatedBytes += queueBytes(subject)
	return q
}

// takeID returns an ID that no open queue has.
func (s *Set) takeID() ID {
	if len(s.freeIDs) == 0 {
		s.byID = append(s.byID, nil)
		return ID(len(s.byID) - 1)
	}
	last := len(s.freeIDs) - 1
	id := s.freeIDs[last]
	s.freeIDs = s.freeIDs[:last]
	return id
}

func (s *Set) close(q *Queue) {
	s.leaveLine(q)
	s.bySubject.Delete(q.subject)
	s.setRefusals(q, nil)
	s.byID[q.id] = nil
	s.freeIDs = append(s.freeIDs, q.id)
	s.estimatedBytes -= queueBytes(q.subject)
	if s.Len() == 0 && len(s.byID) > manyIDs {
		s.byID = make([]*Queue, 1)
		s.freeIDs = nil
	}
}

// Insert adds a waiting message to a queue.
func (s *Set) Insert(q *Queue, key Key) {
	q.waiting.insert(key, s.freeNodes)
	s.markChanged(q)
}

// Delete removes a waiting message from a queue.
func (s *Set) Delete(q *Queue, key Key) {
	q.waiting.delete(key)
	s.markChanged(q)
}

// AddInFlight counts one more of a queue's messages as in flight.
func (s *Set) AddInFlight(q *Queue) {
	q.inFlight++
	s.markChanged(q)
}

// RemoveInFlight counts one less of a queue's messages as in flight.
func (s *Set) RemoveInFlight(q *Queue) {
	q.inFlight--
	s.markChanged(q)
}

// Serve notes that a queue's message with the given due time has had its turn. That puts the queue
// behind those that have waited longer.
func (s *Set) Serve(q *Queue, due, now int64) {
	if q.notBefore <= now {
		s.SetNotBefore(q, now)
		q.servedDue = due
	}
}

// Delay keeps a queue from being ready before the given time. It never shortens an earlier delay.
func (s *Set) Delay(q *Queue, until int64) { s.SetNotBefore(q, max(q.notBefore, until)) }

// SetNotBefore is like Delay, but replaces any earlier delay.
func (s *Set) SetNotBefore(q *Queue, notBefore int64) {
	q.notBefore = notBefore
	q.servedDue = model.Never
	s.markChanged(q)
}

func (s *Set) markChanged(q *Queue) {
	if !q.changed {
		q.changed = true
		s.changed = append(s.changed, q)
	}
}

// Reorder gives each changed queue its new place among the ready queues, and closes the empty ones.
// Doing this once for a whole record is much cheaper than doing it for each message.
func (s *Set) Reorder(now int64) {
	// All the old keys are removed before any new key is added. A message that moves to the
	// dead-letter queue keeps its sequence, so one queue's new key can equal another's old key.
	for _, q := range s.changed {
		nothingToProbeWith := q.inFlight == 0 && q.aside == nil && q.First().Due > now
		if q.Refusing() && nothingToProbeWith {
			// There is no way to tell whether the target still refuses.
			s.Recover(q, now)
		}
		if q.paused || q.readyKey != q.currentReadyKey() || q.listedRefusing != q.Refusing() {
			s.unlist(q)
		}
	}
	for _, q := range s.changed {
		q.changed = false
		if q.Len() == 0 {
			s.close(q)
		} else {
			s.list(q)
		}
	}
	s.changed = compact.Reuse(s.changed)
}

// list adds a queue to the ready queues, if it belongs there and is not there yet.
func (s *Set) list(q *Queue) {
	if q.readyKey.Seq == 0 && q.Next().Seq != 0 && !q.paused && q.line == nil {
		q.readyKey = q.currentReadyKey()
		q.listedRefusing = q.Refusing()
		s.orderOf(q).ReplaceOrInsert(readyQueue{key: q.readyKey, id: q.id})
	}
}

// unlist removes a queue from the ready queues, if it is there.
func (s *Set) unlist(q *Queue) {
	if q.readyKey.Seq != 0 {
		s.orderOf(q).Delete(readyQueue{key: q.readyKey})
		q.readyKey = Key{}
	}
}

// orderOf returns the btree in which a queue is listed.
func (s *Set) orderOf(q *Queue) *btree.BTreeG[readyQueue] {
	if q.listedRefusing {
		return s.retrying
	}
	return s.ready
}
