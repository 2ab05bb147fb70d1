package queue

import (
	"container/list"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// maxWindow is the most messages of one queue that may be in flight at once. It limits only what the
	// owner proposes, so a replay does not depend on it. Far from the server, half of these may have
	// been answered, and only wait for their settles.
	maxWindow = 6144
	// minBacklog is the number of messages that make a backlog.
	minBacklog = 32
	// onTime is how late a queue's first message may be, while the queue still counts as keeping up.
	onTime = int64(250 * time.Millisecond)
)

// ID is a small number that identifies a queue while it is open, so that a row can refer to its
// queue without a pointer. No queue has the ID zero. The ID of a closed queue is used again.
type ID uint32

// Queue holds the sort keys of one subject's waiting messages, and counts its messages in flight.
// Its methods only read it. Every change goes through the Set, which keeps the queues in order.
type Queue struct {
	waiting sortedKeys
	// aside is nil unless some message is set aside. Such a message is not in waiting.
	aside    *aside
	subject  string
	inFlight int
	// window is how many messages may be in flight. It falls to 1 when the target refuses a message,
	// and grows by 1 with each message that the target takes.
	window int
	// notBefore is the earliest time at which the queue is ready, whatever is due. Serving a queue sets
	// it to the current time, which puts the queue behind those that have waited longer. A backoff or a
	// processor's Wait sets it to a later time.
	notBefore int64
	// servedDue is the due time of the message that was served at notBefore. It is model.Never if
	// notBefore is a delay.
	servedDue int64
	// refusals is nil unless the target refuses messages.
	refusals *refusals
	// line and inLine are nil unless the queue is parked.
	line   *line
	inLine *list.Element

	// readyKey is the queue's key in Set.ready, or in Set.retrying if listedRefusing is set. It is the
	// zero Key if the queue is in neither.
	readyKey       Key
	id             ID
	listedRefusing bool
	// changed is set while the queue is listed in Set.changed.
	changed bool
	paused  bool
}

// refusals describes consecutive refusals by a queue's target.
type refusals struct {
	since  int64
	last   int64
	reason string
}

// ID returns the queue's ID.
func (q *Queue) ID() ID { return q.id }

// Subject returns the target subject, or model.DeadLetterQueue.
func (q *Queue) Subject() string { return q.subject }

// Len returns the number of messages that wait, are set aside or are in flight.
func (q *Queue) Len() int { return q.waiting.count + q.AsideCount() + q.inFlight }

// First returns the key of the first waiting message, or the zero Key if no message waits.
func (q *Queue) First() Key { return q.waiting.first }

// InFlight returns the number of messages that are released and not yet settled.
func (q *Queue) InFlight() int { return q.inFlight }

// Window returns the number of messages that may be in flight at once.
func (q *Queue) Window() int { return q.window }

// Paused reports whether a pause covers the queue's subject.
func (q *Queue) Paused() bool { return q.paused }

// NotBefore returns the earliest time at which the queue is ready, whatever is due.
func (q *Queue) NotBefore() int64 { return q.notBefore }

// ReadyKey returns the queue's place among the ready queues. Its due time is the queue's ready time. It is
// the zero Key if the queue is paused or parked, or has nothing to propose.
func (q *Queue) ReadyKey() Key { return q.readyKey }

// Refusing reports whether the queue's target refuses messages.
func (q *Queue) Refusing() bool { return q.refusals != nil }

// Backoff describes the target's refusals. The queue must be Refusing.
func (q *Queue) Backoff() model.Backoff {
	return model.Backoff{
		Subject:   q.subject,
		Since:     q.refusals.since,
		Last:      q.refusals.last,
		NotBefore: q.notBefore,
		Reason:    q.refusals.reason,
	}
}

// Backlogged reports whether many messages were already due when the queue was last served, and are
// still waiting.
func (q *Queue) Backlogged() bool {
	count := 0
	for key := range q.Proposable {
		if key.Due >= q.notBefore {
			return false
		}
		count++
		if count == minBacklog {
			return true
		}
	}
	return false
}

// currentReadyKey returns the key that the queue should have in Set.ready. Queues that are ready at
// the same time are ordered by the arrival of their first messages.
func (q *Queue) currentReadyKey() Key {
	first := q.Next()
	// A message that came due while the one before it was being released has not had a turn yet.
	if first.Due > q.servedDue && first.Due > q.notBefore-onTime {
		return first
	}
	return Key{Due: max(first.Due, q.notBefore), Seq: first.Seq}
}
