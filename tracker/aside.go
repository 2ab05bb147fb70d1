package tracker

import (
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// A release sets a message aside if it has to wait for the turn of a rate limit. The message keeps its due time, and
// later messages of its subject can be released before it. The log does not say for how long it waits: the owner offers
// the message when its turn has come, or when the processors have changed, and it is then proposed like any other.

// setAside takes a waiting row out of the way of its subject's other messages. If isGate is set, those are not proposed
// before it.
func (p *Partition) setAside(row *liveRow, isGate bool) {
	wasAside := row.SetAside
	if wasAside {
		p.queues.DeleteAside(row.queue, row.key())
	} else {
		p.queues.Delete(row.queue, row.key())
	}
	p.queues.SetAside(row.queue, row.key(), isGate)
	if !wasAside {
		row.SetAside = true
		p.save(row)
	}
}

// dequeueAside takes a row that is set aside out of its queue. The row is then no longer set aside.
func (p *Partition) dequeueAside(row *liveRow) {
	p.queues.DeleteAside(row.queue, row.key())
	row.SetAside = false
	p.table.Update(&row.Row, row.queue.ID())
	p.effects.Changed = append(p.effects.Changed, row.Seq)
	p.effects.NoLongerAside = append(p.effects.NoLongerAside, row.Seq)
}

// isNext reports whether no waiting message comes before a row. Those that are set aside do not count.
func (r *liveRow) isNext() bool {
	first := r.queue.First()
	return first.Seq == 0 || !first.Less(r.key())
}

// keepsPlace reports whether a move leaves a row's due time as it is. A message that waits for a turn is overdue, so
// a move to the present would only put it behind the others that wait. A message that expires needs the new time.
func (p *Partition) keepsPlace(row *liveRow, due int64, unresolvedBy uint64) bool {
	return row.SetAside && row.Expires == 0 && unresolvedBy == 0 && row.Due <= due && due <= p.now
}

// IsSetAside reports whether a message is set aside, and has the given due time.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) IsSetAside(_ private.Key, seq uint64, due int64) bool {
	ref, found := p.table.Find(seq)
	return found && ref.IsSetAside() && ref.Key().Due == due
}

// Offer has a message that is set aside proposed again, until its next release, and returns its subject. For any other
// message it does nothing, and returns "".
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) Offer(_ private.Key, seq uint64) (subject string) {
	ref, found := p.table.Find(seq)
	if !found || !ref.IsSetAside() {
		return ""
	}
	q := p.queues.ByID(ref.QueueID())
	p.queues.Offer(q, ref.Key())
	return q.Subject()
}

// IsHeldBack reports whether a subject is paused, backs off, or has been told to wait by a processor.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) IsHeldBack(_ private.Key, subject string, now int64) bool {
	q := p.queues.Find(subject)
	return q != nil && p.isHeldBack(q, now)
}

// isHeldBack allows for the log's clock being a little ahead of now. Serving a queue delays it until the log's time.
func (p *Partition) isHeldBack(q *queue.Queue, now int64) bool {
	return q.Paused() || q.NotBefore() > max(now, p.now)
}

// StepRegrouping moves a scan on to the next subject that may still bring a message to a rate limit, and reports
// whether there is none. That message was due when the scan began, and has not had a release since. Subjects that are
// held back do not count.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) StepRegrouping(_ private.Key, scan *model.RegroupScan, now int64) (done bool) {
	for q := range p.queues.From(queue.ID(scan.Cursor)) {
		next := q.Next()
		isDue := next.Seq != 0 && next.Due <= scan.Began && !p.isHeldBack(q, now)
		if isDue && (q.AsideCount() > 0 || scan.IsLimited(q.Subject())) {
			scan.Cursor = uint32(q.ID())
			return false
		}
	}
	return true
}

// OfferAll offers every message that is set aside.
//
// It is for the sidecar, and is not part of the public API.
func (p *Partition) OfferAll(private.Key) { p.queues.OfferAll() }

// WaitsForTurn reports whether a pending message is set aside, or is behind one that holds up its whole subject.
func (p *Partition) WaitsForTurn(m *model.Message) bool {
	q := p.queues.Find(m.Subject)
	return m.SetAside || q != nil && m.State == model.Pending && q.IsBehindGate(queue.Key{Due: m.Due, Seq: m.Seq})
}
