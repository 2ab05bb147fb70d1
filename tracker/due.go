package tracker

import (
	"cmp"
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// The functions in this file tell the owner what to release next. They change nothing. A message
// leaves only when a record releases it.

// NextReady returns the time from which DueBatches has something to propose, or model.Never.
func (p *Partition) NextReady(filter model.QueueFilter) int64 {
	next := firstReadyTime(p.queues.Ready, filter)
	if !filter.SkipRefusing {
		next = min(next, p.NextRetry(filter))
	}
	return next
}

// NextRetry returns the time from which RetryBatches has something to propose, or model.Never.
func (p *Partition) NextRetry(filter model.QueueFilter) int64 {
	return firstReadyTime(p.queues.Retrying, filter)
}

// NextReadyAfter returns the next time after now at which a subject comes due whose target does not refuse,
// or model.Never.
func (p *Partition) NextReadyAfter(now int64) int64 { return p.queues.ReadyAfter(now) }

func firstReadyTime(queues iter.Seq[*queue.Queue], filter model.QueueFilter) int64 {
	for q := range queues {
		if isEligible(q, filter) {
			return q.ReadyKey().Due
		}
	}
	return model.Never
}

// firstReady returns up to limit of the first queues that are ready at now, and eligible.
func firstReady(queues iter.Seq[*queue.Queue], now int64, limit int, filter model.QueueFilter) []*queue.Queue {
	var ready []*queue.Queue
	for q := range queues {
		if q.ReadyKey().Due > now || len(ready) >= limit {
			break
		}
		if isEligible(q, filter) {
			ready = append(ready, q)
		}
	}
	return ready
}

// isEligible reports whether a queue has room in its window, and is not busy.
func isEligible(q *queue.Queue, filter model.QueueFilter) bool {
	return q.InFlight() < q.Window() && (filter.Busy == nil || !filter.Busy(q.Subject()))
}

// oldestReady returns up to limit of the queues that have been ready for longest.
func (p *Partition) oldestReady(now int64, limit int, filter model.QueueFilter) []*queue.Queue {
	ready := firstReady(p.queues.Ready, now, limit, filter)
	if filter.SkipRefusing {
		return ready
	}
	ready = append(ready, firstReady(p.queues.Retrying, now, limit, filter)...)
	slices.SortFunc(ready, func(a, b *queue.Queue) int {
		first, second := a.ReadyKey(), b.ReadyKey()
		return cmp.Or(cmp.Compare(first.Due, second.Due), cmp.Compare(first.Seq, second.Seq))
	})
	return ready[:min(len(ready), limit)]
}

// DueBatches proposes messages that are due at now, shared fairly among the subjects that are ready. If many
// are, a part goes to those that came due most recently, and the rest to those that have waited longest.
// It returns at most limit messages in all. Each of the two parts stops after the message that takes it past
// its share of maxBytes.
func (p *Partition) DueBatches(now int64, limit, maxBytes int, filter model.QueueFilter) []model.SubjectBatch {
	oldest := p.oldestReady(now, limit, filter)
	hasAll := len(oldest) < limit
	if hasAll && len(oldest) <= fewSubjects {
		if batches := p.shareAmong(oldest, now, limit, maxBytes); len(batches) == len(oldest) {
			for i, q := range oldest {
				batches[i].Light = isLight(q, &batches[i])
			}
			return batches
		}
	}

	recent := recentPart{limit: limit / recentShare, maxBytes: maxBytes / recentShare, onlyWhole: hasAll}
	p.fillRecent(&recent, now, filter)
	limit -= recent.messages
	oldest = slices.DeleteFunc(oldest, func(q *queue.Queue) bool { return recent.taken[q] })
	oldest = oldest[:min(len(oldest), limit)]
	return append(recent.batches, p.shareAmong(oldest, now, limit, maxBytes-recent.bytes)...)
}

// RetryBatches is like DueBatches, for at most so many subjects whose targets refuse. Most are those whose
// backoffs ended first. A part are those that began to refuse last, because their trouble is the most likely
// to be over.
func (p *Partition) RetryBatches(
	now int64, subjects, limit, maxBytes int, filter model.QueueFilter,
) []model.SubjectBatch {
	subjects = min(subjects, limit)
	oldest := firstReady(p.queues.Retrying, now, subjects, filter)
	if len(oldest) < subjects || subjects < recentShare {
		return p.shareAmong(oldest, now, limit, maxBytes)
	}
	latest := p.latestToRefuse(now, subjects/recentShare, filter)
	oldest = slices.DeleteFunc(oldest, func(q *queue.Queue) bool { return slices.Contains(latest, q) })
	// The oldest of all comes first, so that it has its turn however large the other messages are.
	return p.shareAmong(slices.Concat(oldest[:1], latest, oldest[1:])[:subjects], now, limit, maxBytes)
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
	for key := range q.Proposable {
		if key.Due > now {
			break
		}
		var row liveRow
		ref, _ := p.table.Find(key.Seq)
		p.unpack(ref, &row)
		// A cancelled row goes the way of an expired one: past the processors, to a release that removes it.
		expired := p.expired(&row, now) || p.outOfRetries(&row) || p.isCancelled(ref)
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
// order in which DueBatches will propose them to the subjects that have waited longest. The owner uses it to
// fetch their bodies in advance.
func (p *Partition) Upcoming(until int64, limit int) []uint64 {
	ready := p.oldestReady(until, limit, model.QueueFilter{})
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
	for key := range q.Proposable {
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

// ToldToWait reports whether a processor is making a whole subject wait until a given time.
func (p *Partition) ToldToWait(subject string) bool {
	q := p.queues.Find(subject)
	return q != nil && !q.Refusing() && q.NotBefore() > p.now
}
