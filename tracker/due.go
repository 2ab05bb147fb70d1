package tracker

import (
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// The functions in this file tell the owner what to release next. They change nothing. A message
// leaves only when a record releases it.

// maxBackloggedSkips bounds the search for a queue that has no backlog.
const maxBackloggedSkips = 256

// NextReady returns the time from which DueBatches has something to propose, or model.Never.
func (p *Partition) NextReady(filter model.QueueFilter) int64 {
	for _, readyAt := range p.eligibleQueues(filter) {
		return readyAt
	}
	return model.Never
}

// eligibleQueues yields the queues that pass a filter and have room in their windows, each with its
// ready time. The earliest comes first.
func (p *Partition) eligibleQueues(filter model.QueueFilter) iter.Seq2[*queue.Queue, int64] {
	return func(yield func(*queue.Queue, int64) bool) {
		skipped := 0
		for q, readyAt := range p.queues.Ready {
			if filter.SkipBacklogged && q.Backlogged() {
				skipped++
				if skipped == maxBackloggedSkips {
					return
				}
				continue
			}
			if isEligible(q, filter) && !yield(q, readyAt) {
				return
			}
		}
	}
}

// isEligible reports whether a queue has room in its window, and is not busy.
func isEligible(q *queue.Queue, filter model.QueueFilter) bool {
	return q.InFlight() < q.Window() && (filter.Busy == nil || !filter.Busy(q.Subject()))
}

// DueBatches proposes messages that are due at now, shared fairly among the subjects that are ready.
// It returns at most limit messages in all, and stops after the message that takes their size past
// maxBytes.
func (p *Partition) DueBatches(now int64, limit, maxBytes int, filter model.QueueFilter) []model.SubjectBatch {
	var ready []*queue.Queue
	for q, readyAt := range p.eligibleQueues(filter) {
		if readyAt > now || len(ready) == limit {
			break
		}
		ready = append(ready, q)
	}
	return p.shareAmong(ready, now, limit, maxBytes)
}

// shareAmong returns a batch for each of the ready queues, as far as the limits go.
func (p *Partition) shareAmong(ready []*queue.Queue, now int64, limit, maxBytes int) []model.SubjectBatch {
	batches := make([]model.SubjectBatch, 0, len(ready))
	for i, q := range ready {
		if maxBytes <= 0 {
			break
		}
		// Each queue gets an equal share of what the queues before it have left.
		sharers := len(ready) - i
		batch, size := p.dueBatch(q, now, limit/sharers, maxBytes/sharers)
		batches = append(batches, batch)
		limit -= len(batch.Messages)
		maxBytes -= size
	}
	return batches
}

// dueBatch returns the first messages of a ready queue, and their size. The batch has at least one
// message. Either all of its messages have expired, or none has.
func (p *Partition) dueBatch(q *queue.Queue, now int64, limit, maxBytes int) (batch model.SubjectBatch, size int) {
	batch.Subject = q.Subject()
	messages := p.batchScratch[:0]
	for key := range q.Waiting {
		if key.Due > now {
			break
		}
		var row liveRow
		ref, _ := p.table.Find(key.Seq)
		p.unpack(ref, &row)
		expired := p.expired(&row, now) || p.outOfRetries(&row)
		if len(messages) > 0 && expired != batch.Expired {
			break
		}
		batch.Expired = expired
		messages = append(messages, row.Message)
		size += row.Size

		// Expired messages are not sent, so the window does not limit them.
		fillsWindow := !expired && q.InFlight()+len(messages) >= q.Window()
		if len(messages) >= limit || size >= maxBytes || fillsWindow {
			break
		}
	}
	batch.Messages = slices.Clone(messages)
	clear(messages)
	p.batchScratch = messages
	return batch, size
}

// Upcoming returns the sequences of up to limit messages that are due by the given time, in about the
// order in which DueBatches will propose them. The owner uses it to fetch their bodies in advance.
func (p *Partition) Upcoming(until int64, limit int) []uint64 {
	var ready []*queue.Queue
	for q, readyAt := range p.queues.Ready {
		if readyAt > until || len(ready) == limit {
			break
		}
		ready = append(ready, q)
	}

	perQueue := make([][]uint64, len(ready))
	for i, q := range ready {
		share := min(limit/(len(ready)-i), 2*q.Window())
		perQueue[i] = firstDue(q, until, share)
		limit -= len(perQueue[i])
	}

	// Take the first message of every queue, then the second of every queue, and so on.
	var seqs []uint64
	for depth := 0; len(perQueue) > 0; depth++ {
		perQueue = slices.DeleteFunc(perQueue, func(queued []uint64) bool { return len(queued) == depth })
		for _, queued := range perQueue {
			seqs = append(seqs, queued[depth])
		}
	}
	return seqs
}

// firstDue returns the sequences of a queue's first limit messages that are due by the given time.
func firstDue(q *queue.Queue, until int64, limit int) []uint64 {
	var seqs []uint64
	for key := range q.Waiting {
		if key.Due > until {
			break
		}
		seqs = append(seqs, key.Seq)
		if len(seqs) >= limit {
			break
		}
	}
	return seqs
}

// Throttled reports whether at least half of a subject's window is in flight. Its next messages may
// then have to wait for settles, so the owner should write those without delay.
func (p *Partition) Throttled(subject string) bool {
	q := p.queues.Find(subject)
	return q != nil && 2*q.InFlight() >= q.Window()
}

// Refusal reports whether a subject's target is refusing messages, and why.
func (p *Partition) Refusal(subject string) (reason string, refusing bool) {
	q := p.queues.Find(subject)
	if q == nil || !q.Refusing() {
		return "", false
	}
	return q.Backoff().Reason, true
}

// RateLimited reports whether a processor's rate limit is making a subject wait.
func (p *Partition) RateLimited(subject string) bool {
	q := p.queues.Find(subject)
	return q != nil && !q.Refusing() && q.NotBefore() > p.now
}
