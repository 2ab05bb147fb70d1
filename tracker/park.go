package tracker

import (
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// The owner parks a subject that has to wait for something that is not in the log, such as the pace for
// core subscribers. NextReady, DueBatches and Upcoming then leave the subject out, at no cost however
// many subjects are parked. Parking changes only what is proposed. It is not stored, and it has no
// effect on what an entry or a record does.

// Park puts a subject at the end of the line of those that wait for the same reason. The reason is
// shown to users. With the reason "", the subject is no longer parked. A subject is also unparked when
// its last message has gone.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) Park(_ private.Key, subject, reason string) {
	if q := p.queues.Find(subject); q != nil {
		p.queues.Park(q, reason)
	}
}

// ParkedFor returns the reason for which a subject is parked, or "".
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) ParkedFor(_ private.Key, subject string) string {
	if q := p.queues.Find(subject); q != nil {
		return q.ParkedFor()
	}
	return ""
}

// HasLine reports whether any subject is parked for a reason, even if it has nothing to propose now.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) HasLine(_ private.Key, reason string) bool { return p.queues.HasLine(reason) }

// UnparkAll unparks the subjects that are parked for a reason.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) UnparkAll(_ private.Key, reason string) {
	p.queues.Parked(reason, func(q *queue.Queue) bool {
		p.queues.Park(q, "")
		return true
	})
}

// AnyParked reports whether ParkedBatches has something to propose.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) AnyParked(reason string, now int64, filter model.QueueFilter) bool {
	return len(p.firstParked(reason, now, 1, filter)) > 0
}

// ParkedBatches is like DueBatches, for the first subjects that are parked for a reason. They stay parked.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) ParkedBatches(
	reason string, now int64, limit, maxBytes int, filter model.QueueFilter,
) []model.SubjectBatch {
	return p.FirstParkedBatches(reason, now, limit, limit, maxBytes, filter)
}

// FirstParkedBatches is like ParkedBatches, for at most so many subjects.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) FirstParkedBatches(
	reason string, now int64, subjects, limit, maxBytes int, filter model.QueueFilter,
) []model.SubjectBatch {
	return p.shareAmong(p.firstParked(reason, now, min(subjects, limit), filter), now, limit, maxBytes)
}

// firstParked returns up to limit queues of a line that pass a filter. On the way it unparks the queues
// that have nothing to send now, because their messages were cancelled, moved, paused or refused.
func (p *Partition) firstParked(reason string, now int64, limit int, filter model.QueueFilter) []*queue.Queue {
	var ready []*queue.Queue
	p.queues.Parked(reason, func(q *queue.Queue) bool {
		// The log's clock can be a little ahead of now, and serving a queue delays it until the log's time.
		isDelayed := q.NotBefore() > max(now, p.now)
		switch {
		case q.Next().Seq == 0 || q.Next().Due > now || q.Paused() || isDelayed:
			p.queues.Park(q, "")
		case isEligible(q, filter):
			ready = append(ready, q)
		}
		return len(ready) < limit
	})
	return ready
}

// CountDue returns how many of a subject's waiting messages are due at now. It stops counting at limit.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) CountDue(_ private.Key, subject string, now int64, limit int) int {
	q := p.queues.Find(subject)
	if q == nil {
		return 0
	}
	return countDue(q, now, limit)
}

func countDue(q *queue.Queue, now int64, limit int) int {
	count := 0
	for key := range q.Proposable {
		if key.Due > now || count == limit {
			break
		}
		count++
	}
	return count
}
