package dispatch

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
)

// settleDelay is how long a delivery's settle waits to share a record with the next release. At a
// steady rate that saves one write in three. After a crash in that time, the message is sent again.
const settleDelay = 50 * time.Millisecond

// settleQueue holds the settles that are not in the log yet, oldest first.
type settleQueue struct {
	waiting []waitingSettle
	// writeBy is when they get a record of their own. Zero means at once.
	writeBy int64
	// written counts all settles that have reached the log.
	written int
}

type waitingSettle struct {
	settle  model.Settle
	subject string
	// refunds gives back the turns of a message that certainly did not arrive.
	refunds []model.Refund
}

func (q *settleQueue) empty() bool { return len(q.waiting) == 0 }

func (q *settleQueue) hurry() { q.writeBy = 0 }

// first returns the oldest settles, as many as fit in a record, and their refunds. They stay in the queue.
func (q *settleQueue) first(room *recordRoom) (settles []model.Settle, refunds []model.Refund) {
	for _, w := range q.waiting {
		if !room.take(w.settle.Fault, len(w.refunds)) {
			break
		}
		settles = append(settles, w.settle)
		refunds = append(refunds, w.refunds...)
	}
	return settles, refunds
}

// addSettle queues the outcome of one attempt for the next record. The ticket may be nil.
func (d *Dispatcher) addSettle(subject string, settle model.Settle, ticket *turns.Ticket) {
	if settle.Outcome != model.Accepted {
		d.noteFailure(subject, &settle)
		d.settles.hurry()
	} else if d.settles.empty() {
		d.settles.writeBy = d.shared.Clock.Now() + int64(settleDelay)
	}
	waiting := waitingSettle{settle: settle, subject: subject}
	if settle.Outcome == model.Refused || settle.Outcome == model.Rejected {
		waiting.refunds = ticket.Refunds()
	}
	d.settles.waiting = append(d.settles.waiting, waiting)
}

// noteFailure counts a failed attempt. When several of a subject's messages have to be tried again,
// only the first settle keeps its fault, which keeps the record small.
func (d *Dispatcher) noteFailure(subject string, settle *model.Settle) {
	state := d.subjects.of(subject)
	state.failures++
	switch settle.Outcome {
	case model.Refused:
		d.partition.Counts.Refused++
	case model.Unsure:
		d.partition.Counts.Unsure++
	default:
		return // A rejected message becomes a dead letter, which needs its own fault.
	}
	if state.failures > 1 {
		settle.Fault = nil
		return
	}

	if _, known := d.partition.Tracker.Refusal(subject); known || settle.Fault == nil {
		return
	}
	if subject == model.DeadLetterQueue {
		subject = d.shared.Names.Dead(">")
	}
	d.shared.Warnings.Warn("a target refuses; trying again", "subject", subject, "reason", settle.Fault.Text())
}

// onSettlesWritten drops the oldest count settles, which the tracker has now applied.
func (d *Dispatcher) onSettlesWritten(count int) {
	q := &d.settles
	for _, w := range q.waiting[:count] {
		if w.settle.Outcome != model.Accepted {
			d.subjects[w.subject].failures--
			d.subjects.dropIfIdle(w.subject)
			d.declineIfHeldBack(w.subject)
		}
	}
	q.waiting = slices.Delete(q.waiting, 0, count)
	q.written += count
	// The settles that came meanwhile get a delay of their own, unless something has hurried them.
	if count > 0 && q.writeBy != 0 {
		q.writeBy = d.shared.Clock.Now() + int64(settleDelay)
	}
}

// SettleMark stands for the settles that were waiting at one moment.
type SettleMark int

// HurrySettles has the waiting settles written without their usual delay. Give the result to
// SettlesWritten to learn when they are in the log.
func (d *Dispatcher) HurrySettles() SettleMark {
	d.settles.hurry()
	return SettleMark(d.settles.written + len(d.settles.waiting))
}

// SettlesWritten reports whether the tracker has applied the settles that a mark stands for.
func (d *Dispatcher) SettlesWritten(mark SettleMark) bool { return d.settles.written >= int(mark) }
