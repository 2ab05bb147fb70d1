package queue

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	minBackoff = int64(10 * time.Millisecond)
	maxBackoff = int64(30 * time.Second)
	// A stream refuses while it elects a leader, which is over within longestElection. Until then the backoff is
	// at most electionBackoff, so that the queue resumes as soon as the stream does.
	longestElection = int64(12 * time.Second)
	electionBackoff = int64(250 * time.Millisecond)
)

// BackOff notes that a queue's target did not take a message. The queue waits for a quarter of the
// time that the target has been refusing, and then probes it with a single message. If fault is nil,
// the reason of the previous refusal stays.
func (s *Set) BackOff(q *Queue, now int64, fault *model.Fault) {
	if q.refusals == nil {
		s.setRefusals(q, &refusals{since: now})
	}
	q.refusals.last = now
	if fault != nil {
		q.refusals.reason = fault.Recorded()
	}
	q.window = 1

	refusingFor := now - q.refusals.since
	backoff := min(max(refusingFor/4, minBackoff), maxBackoff)
	if refusingFor < longestElection {
		backoff = min(backoff, electionBackoff)
	}
	s.SetNotBefore(q, now+backoff)
}

// Recover widens a queue's window by one message, and ends its backoff if it has one.
func (s *Set) Recover(q *Queue, now int64) {
	q.window = min(q.window+1, maxWindow)
	if q.refusals != nil {
		s.setRefusals(q, nil)
		s.SetNotBefore(q, now)
	}
}

// RequireRefusal makes it seem that a refusing queue's target has refused only once. So none of the queue's
// messages is out of retries until the target refuses again.
func (s *Set) RequireRefusal(q *Queue) { q.refusals.last = q.refusals.since }

// ProbeAll lets every queue that is backing off try its target now.
func (s *Set) ProbeAll(now int64) {
	for q := range s.Refusing {
		s.SetNotBefore(q, now)
	}
}

// Refusing yields the queues whose targets refuse messages. The last to begin refusing comes first.
func (s *Set) Refusing(yield func(*Queue) bool) {
	s.refusing.Descend(func(next readyQueue) bool { return yield(s.byID[next.id]) })
}

// setRefusals replaces a queue's refusals, which are nil if its target does not refuse.
func (s *Set) setRefusals(q *Queue, r *refusals) {
	if q.refusals != nil {
		s.refusing.Delete(q.amongRefusing())
	}
	q.refusals = r
	if r != nil {
		s.refusing.ReplaceOrInsert(q.amongRefusing())
	}
}

// amongRefusing returns a refusing queue's element of Set.refusing.
func (q *Queue) amongRefusing() readyQueue {
	return readyQueue{key: Key{Due: q.refusals.since, Seq: uint64(q.id)}, id: q.id}
}

// RestoreBackoff puts back what [Queue.Backoff] returned. It does nothing if the queue is not open.
func (s *Set) RestoreBackoff(backoff model.Backoff) {
	q := s.Find(backoff.Subject)
	if q == nil {
		return
	}
	s.setRefusals(q, &refusals{since: backoff.Since, last: backoff.Last, reason: backoff.Reason})
	q.window = 1
	s.SetNotBefore(q, backoff.NotBefore)
}
