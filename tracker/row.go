package tracker

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
	"github.com/nats-delayer/delayer/tracker/internal/rows"
)

// This file keeps a row's places in the table, the lookup table and the queues in step. The rules in
// the other files change rows only through these functions.

// liveRow is a row that has been unpacked to be worked on. A change to the Row lasts only if the row
// is then saved. While a row is in flight, Partition.inFlight keeps its liveRow.
type liveRow struct {
	model.Row
	queue *queue.Queue

	// inFlight is set from a release until its settle. At other times the row waits in its queue.
	inFlight   bool
	releasedAt int64
	// postponed lists what entries have asked of the row while it was in flight, in log order.
	postponed []action
}

func (r *liveRow) key() queue.Key { return queue.Key{Due: r.Due, Seq: r.Seq} }

// leaving reports whether the message is on its way, or may already have arrived.
func (r *liveRow) leaving() bool { return r.inFlight || r.MaybeSent }

// view returns the message as a user sees it, with the State Releasing if it is leaving.
func (r *liveRow) view() model.Message {
	message := r.Message
	if message.State == model.Pending && r.leaving() {
		message.State = model.Releasing
	}
	return message
}

// estimateRowBytes estimates the memory of a row. Admission depends on it, so it must not change.
func estimateRowBytes(row *model.Row) int64 {
	bytes := 112 + len(row.ID) + row.Fault.Bytes()
	for _, tag := range row.Tags {
		bytes += 32 + len(tag)
	}
	if row.Series != nil {
		bytes += 16 + len(row.Series.Cron) + len(row.Series.Zone)
	}
	if row.Debounce != nil {
		bytes += 24
	}
	if row.RetryOf != nil {
		bytes += 48
	}
	return int64(bytes)
}

// load returns the row with the given sequence, or nil if there is none.
func (p *Partition) load(seq uint64) *liveRow {
	if row := p.inFlight[seq]; row != nil {
		return row
	}
	ref, found := p.table.Find(seq)
	if !found {
		return nil
	}
	row := &liveRow{}
	p.unpack(ref, row)
	return row
}

// unpack fills in a zero liveRow from the table. It does not check whether the row is in flight.
func (p *Partition) unpack(ref rows.Ref, row *liveRow) {
	row.queue = p.queues.ByID(ref.QueueID())
	ref.Unpack(&row.Row, row.queue.Subject())
}

// pendingByID returns the pending message that owns an ID and is no retry, or nil. Like pendingBySeq,
// it returns a cancelled row only to a query, and otherwise removes it.
func (p *Partition) pendingByID(subject, id string) *liveRow {
	seq := p.lookup.Candidate(subject, id)
	if seq == 0 {
		return nil
	}
	row := p.load(seq)
	if row.Subject != subject || row.ID != id {
		return nil // another ID has the same hash
	}
	if p.removeIfCancelled(seq) {
		return nil
	}
	return row
}

// appendPendingWithID appends all the pending messages that own an ID. The retries come last. There is seldom
// more than one message, so a caller that passes room for one saves an allocation.
func (p *Partition) appendPendingWithID(to []*liveRow, subject, id string) []*liveRow {
	if row := p.pendingByID(subject, id); row != nil {
		to = append(to, row)
	}
	return append(to, slices.DeleteFunc(p.pendingRetries(subject, id), isSuperseded)...)
}

// pendingBySeq returns the pending message with the given sequence if it is for that subject, or nil.
func (p *Partition) pendingBySeq(subject string, seq uint64) *liveRow {
	row := p.load(seq)
	if row == nil || row.State != model.Pending || row.Subject != subject || p.removeIfCancelled(seq) {
		return nil
	}
	return row
}

// pendingByTag yields a subject's pending messages that have a tag, in no particular order. An empty
// subject means every subject.
func (p *Partition) pendingByTag(subject, tag string) iter.Seq[rows.Ref] {
	return func(yield func(rows.Ref) bool) {
		queueID := rows.AnyQueue
		if subject != "" {
			q := p.queues.Find(subject)
			if q == nil {
				return
			}
			queueID = q.ID()
		}
		for ref := range p.lookup.WithTag(&p.table, p.pending, queueID, tag) {
			if !p.isCancelled(ref) && !yield(ref) {
				return
			}
		}
	}
}

// insert adds a new row, which is a pending message or a dead letter.
func (p *Partition) insert(row *liveRow) {
	p.enqueue(row)
	p.table.Add(&row.Row, row.queue.ID())
	p.updateSideTables(row)
	p.rowBytes += estimateRowBytes(&row.Row)
	if row.State == model.Pending {
		p.pending++
		p.lookup.Add(&row.Row, row.queue.ID())
	}
}

// save stores the changes that have been made to a row.
func (p *Partition) save(row *liveRow) {
	p.table.Update(&row.Row, row.queue.ID())
	p.updateSideTables(row)
	p.effects.Changed = append(p.effects.Changed, row.Seq)
}

// updateSideTables brings unresolved and supersededRuns up to date with a row.
func (p *Partition) updateSideTables(row *liveRow) {
	if row.UnresolvedBy != 0 {
		p.unresolved.Set(row.Seq, struct{}{})
	} else {
		p.unresolved.Delete(row.Seq)
	}
	if row.Series != nil && row.Superseded {
		p.supersededRuns[row.runName()] = row.Seq
	}
}

// remove deletes a row whose message has ended, and does not have to be sent anywhere.
func (p *Partition) remove(row *liveRow) {
	p.dequeue(row)
	p.table.Remove(row.Seq)
	p.unresolved.Delete(row.Seq)
	if row.Series != nil && row.Superseded {
		delete(p.supersededRuns, row.runName())
	}
	p.rowBytes -= estimateRowBytes(&row.Row)
	p.effects.Gone = append(p.effects.Gone, model.GoneRow{Seq: row.Seq, Size: row.Size})
}

// setFault sets or clears a row's fault, whose length counts toward the estimated memory.
func (p *Partition) setFault(row *liveRow, fault *model.Fault) {
	p.rowBytes += int64(fault.Bytes() - row.Fault.Bytes())
	row.Fault = fault
}

// enqueue puts a row that is in no queue into the one that its state calls for.
func (p *Partition) enqueue(row *liveRow) {
	if row.State == model.Dead {
		row.queue = p.queues.Open(model.DeadLetterQueue)
	} else {
		row.queue = p.queues.Open(row.Subject)
	}
	if row.SetAside {
		p.queues.SetAside(row.queue, row.key(), false)
	} else {
		p.queues.Insert(row.queue, row.key())
	}
}

// dequeue takes a row out of its queue, whether it waits there, is set aside or is in flight.
func (p *Partition) dequeue(row *liveRow) {
	if row.SetAside {
		p.dequeueAside(row)
		return
	}
	if !row.inFlight {
		p.queues.Delete(row.queue, row.key())
		return
	}
	row.inFlight = false
	delete(p.inFlight, row.Seq)
	p.queues.RemoveInFlight(row.queue)
}

// requeue makes a row wait in its queue with the given due time. The row may have been in flight.
func (p *Partition) requeue(row *liveRow, due int64) {
	p.dequeue(row)
	row.Due = due
	p.queues.Insert(row.queue, row.key())
}

// setInFlight marks a waiting row as released at the given time.
func (p *Partition) setInFlight(row *liveRow, releasedAt int64) {
	p.dequeue(row)
	row.inFlight = true
	row.releasedAt = releasedAt
	p.inFlight[row.Seq] = row
	p.queues.AddInFlight(row.queue)
}

// rowsInFlight returns the rows that are released and not yet settled. They are sorted by sequence,
// so that the order of a map cannot affect the state.
func (p *Partition) rowsInFlight() []*liveRow {
	return slices.SortedFunc(maps.Values(p.inFlight), func(a, b *liveRow) int {
		return cmp.Compare(a.Seq, b.Seq)
	})
}
