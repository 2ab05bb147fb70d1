package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Every message ends exactly once, through one of the functions in this file. They all call remember.

// end gives a pending message its final state, and removes its row. If the message is a series, the
// whole series ends. endRun ends only the next run.
func (p *Partition) end(row *liveRow, state model.State) {
	if state != model.Dead {
		p.setFault(row, nil)
	}
	p.endPending(row, state)
	p.remove(row)
}

// deadLetter ends a pending message as Dead, and moves its row to the dead-letter queue. If the
// message is a series, only its next run is dead-lettered.
func (p *Partition) deadLetter(row *liveRow, fault *model.Fault) {
	if row.Series != nil {
		p.deadLetterRun(row, fault)
		return
	}
	p.setFault(row, fault)
	p.endPending(row, model.Dead)
	p.dequeue(row)
	row.Due = min(row.Due, p.now)
	row.UnresolvedBy = 0
	p.enqueue(row)
	p.save(row)
}

// endPending gives a pending message its final state, and leaves its row to the caller.
func (p *Partition) endPending(row *liveRow, state model.State) {
	p.pending--
	p.lookup.Remove(&row.Row, row.queue.ID())
	p.remember(row, state, row.OwnsID())
}

// endOnArrival ends a new message that never becomes pending. older is the pending message with the
// same ID, or nil. If there is such a message, the ID goes on referring to it.
func (p *Partition) endOnArrival(row, older *liveRow, state model.State) {
	takesID := row.ID != "" && older == nil
	if takesID && state == model.Dead && !row.IsExhausted() {
		takesID = p.refusalTakesID(row.Subject, row.ID)
		if p.AwaitsHistory() {
			p.history.AmendNext(func(final *model.FinalState) { final.Named = p.refusalTakesID(final.Subject, final.ID) })
		}
	}
	row.Series = nil
	p.remember(row, state, takesID)
}

// refusalTakesID reports whether a lookup of an ID is to find a message that is being refused. Such a
// message was never scheduled, so it must not change the answer that a cancel of its ID gets. It takes the
// ID only from a dead letter that certainly did not reach its target.
func (p *Partition) refusalTakesID(subject, id string) bool {
	earlier := p.history.Find(subject, id)
	if earlier == nil {
		return !p.AwaitsHistory()
	}
	return earlier.State == model.Dead && !earlier.MaybeSent
}

// remember sets a row's State, and adds its final state to the history. takesID says whether a lookup
// of the row's ID will find that final state. A run of a series is always found by the run's ID.
func (p *Partition) remember(row *liveRow, state model.State, takesID bool) {
	row.State = state
	p.ended[state]++
	final := model.FinalState{
		Subject:   row.Subject,
		ID:        row.ID,
		Seq:       row.Seq,
		Due:       row.Due,
		At:        p.now,
		Stored:    row.Stored,
		State:     state,
		MaybeSent: row.MaybeSent,
		Named:     takesID,
		Fault:     row.Fault,
		RetryOf:   row.RetryOf,
	}
	if row.Series != nil {
		final.ID = row.RunID()
		final.Named = true
		final.EndsSeries = takesID
	}
	p.history.Add(&final)
}
