package tracker

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Apply applies the next entry of the log, as Admit returned it. The effects are valid until the next
// entry or record is applied.
func (p *Partition) Apply(entry *model.Entry) *model.Effects {
	p.beginApply(entry.Seq, entry.Time)
	answer := newOpenAnswer(entry.Ask)
	if entry.Sourced.Seq > 0 {
		p.noteSourced(entry.Sourced)
	}

	p.applyCancels(entry, answer)
	switch {
	case entry.Admin != nil:
		p.applyAdmin(entry.Admin, answer)
	case entry.Content != nil:
		p.applyMessage(entry, answer)
	case entry.Move != "":
		p.actOnID(entry.Subject, entry.Move, action{
			kind:         move,
			answer:       answer,
			due:          dueWithJitter(entry),
			unresolvedBy: unresolvedBy(entry),
		})
	}
	// The hold comes last, because it is for later messages and must not catch this entry's own.
	if entry.Hold > 0 {
		p.holds.addCancels(entry, p.now+entry.Hold)
	}

	if p.isAtIndexLimit() {
		p.removeSomeCancelled()
	}

	p.finishPart(answer)
	return p.finishApply()
}

func dueWithJitter(entry *model.Entry) int64 {
	return entry.Due + jitter(entry.Seq, entry.Due, entry.Jitter)
}

// unresolvedBy returns the entry's sequence if its due time needs a resolve, and otherwise zero.
func unresolvedBy(entry *model.Entry) uint64 {
	if entry.Zoned {
		return entry.Seq
	}
	return 0
}

// applyMessage applies an entry that is itself a message, whether it is scheduled or refused.
func (p *Partition) applyMessage(entry *model.Entry, answer *openAnswer) {
	row := &liveRow{}
	row.Message = model.Message{
		Content: *entry.Content,
		Subject: entry.Subject,
		Seq:     entry.Seq,
		Stored:  entry.Time,
		Due:     dueWithJitter(entry),
		State:   model.Pending,
		Fault:   entry.Fault,
	}
	row.UnresolvedBy = unresolvedBy(entry)
	// An exported message comes with its wait, and with a due time that has been bounded or moved already.
	if row.Debounce != nil && row.Debounce.Since == 0 {
		p.waitSince(row, p.now, nil)
	}

	p.schedule(row, entry)
	answer.setMessage(&row.Message)
	if row.RetryOf == nil {
		answer.setRefusal(entry.Fault) // to run out of attempts is no mistake of the publisher's
	}
}

// schedule decides what becomes of a new message. It becomes a row, unless it ends on arrival. A
// refused message does both, since it still has to reach the dead-letter stream.
func (p *Partition) schedule(row *liveRow, entry *model.Entry) {
	if p.isRepeat(row, entry) {
		// The ID must go on referring to the message that was here first.
		row.Series = nil
		row.Fault = nil
		row.RetryOf = nil
		p.remember(row, model.Replaced, false)
		return
	}

	// named are the pending messages with the same ID, and older is the first of them.
	named := make([]*liveRow, 0, 1)
	if row.ID != "" {
		named = p.appendPendingWithID(named, row.Subject, row.ID)
	}
	if row.RetryOf != nil {
		named = p.takeIDFromFailed(row, named)
	}
	var older *liveRow
	if len(named) > 0 {
		older = named[0]
	}

	switch {
	case entry.Fault != nil:
		row.Due = p.now
		row.UnresolvedBy = 0
		p.endOnArrival(row, older, model.Dead)
	case !entry.Spared && p.holds.cover(&row.Message):
		p.cancelByHold(row, older)
		return
	case entry.Keep && slices.ContainsFunc(named, p.staysPending):
		p.endOnArrival(row, older, model.Replaced)
		return
	case !entry.Beside:
		p.replaceAll(row, named)
	}

	p.insert(row)
	p.effects.Kept = true
	if state := p.foregoneState(row); state != 0 {
		p.endRun(row, state, 0)
	}
}

// isRepeat reports whether a new message is an import or a retry that has been stored before.
func (p *Partition) isRepeat(row *liveRow, entry *model.Entry) bool {
	if entry.Imported {
		return p.KnownState(&row.Message, entry.Scheduled) != 0
	}
	return p.isRepeatedRetry(row)
}

// replaceAll has a new message replace the pending messages with its ID.
func (p *Partition) replaceAll(row *liveRow, named []*liveRow) {
	for _, older := range named {
		switch {
		case older.RetryOf != nil:
			p.replace(older)
		case row.Debounce != nil && older.Series == nil && !older.leaving():
			p.debounce(row, older)
		default:
			p.inheritRun(row, older)
			p.replace(older)
		}
	}
}

// staysPending reports whether a message will still be pending after what is already on its way. If
// it will not, then "keep" must not drop a new message for it, or the ID would have nothing pending.
func (p *Partition) staysPending(row *liveRow) bool { return !row.leaving() || p.hasLaterRun(row) }

// replace makes a message give up its ID. It ends as replaced, unless it is already leaving.
func (p *Partition) replace(older *liveRow) {
	p.act(older, action{kind: replace})
	if older.State == model.Pending {
		p.supersede(older)
	}
}

// supersede takes the ID from a message that stays pending.
func (p *Partition) supersede(row *liveRow) {
	p.lookup.RemoveID(&row.Row)
	row.Superseded = true
	p.save(row)
}
