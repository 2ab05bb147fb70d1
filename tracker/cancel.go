package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file decides cancels. The decision depends only on where the cancel lies in the log:
//
//	The message is       The cancel's result
//	waiting              Done. The message ends, so a later release of it does nothing.
//	in flight            It is postponed until the settle or the next claim, and then decided again.
//	possibly sent        TooLate, now and from now on.
//	ended                See resultWhenOutOfReach, which goes by the history.
//	unknown              NotFound.
//
// A move and a replacement race with a delivery in the same way, so they take the same path. The
// place to start reading is act.

// actionKind says what an action does. Its numbers are stored in checkpoints.
type actionKind uint8

const (
	cancelByID actionKind = iota
	cancelByTag
	move
	replace
	// skipRun cancels one run of a series.
	skipRun
	// awaitSettle does nothing to the message. A pause uses it to delay its answer until the settle.
	awaitSettle
)

// action is something that an entry asks of an earlier message.
type action struct {
	kind actionKind
	// answer is where the result goes. It is nil if no request waits for it.
	answer *openAnswer
	// due and unresolvedBy are what a move gives the row.
	due          int64
	unresolvedBy uint64
}

// applyCancels applies an entry's cancels by ID, and then its cancels by tag.
func (p *Partition) applyCancels(entry *model.Entry, answer *openAnswer) {
	for _, id := range entry.CancelIDs {
		p.actOnID(entry.Subject, id, action{kind: cancelByID, answer: answer})
	}
	for _, tag := range entry.CancelTags {
		p.cancelTag(entry.Subject, tag, answer)
	}
}

// actOnID applies an action to whatever an ID refers to.
func (p *Partition) actOnID(subject, id string, a action) {
	found := p.findID(subject, id, make([]*liveRow, 0, 1))
	if a.kind == cancelByID {
		found.rows = append(found.rows, p.retriesOfRuns(subject, id)...)
	}
	switch {
	case len(found.rows) > 0:
		for _, row := range found.rows {
			p.act(row, a)
		}
	case found.isRun:
		p.actOnRun(subject, found.seriesID, found.tick, a)
	case p.AwaitsHistory():
		p.actOnceHistoryIsHere(subject, id, a)
	default:
		message, result := resultForEnded(subject, id, found.final, a)
		p.report(a, &message, result)
	}
}

// resultForEnded returns the result of an action on an ID that has no pending message, and the message
// that it met. final is what the history has under the ID, or nil.
func resultForEnded(subject, id string, final *model.FinalState, a action) (model.Message, model.Result) {
	if final == nil {
		return model.Message{Subject: subject, Content: model.Content{ID: id}}, model.NotFound
	}
	ended := final.Message()
	return ended, resultWhenOutOfReach(a, &ended)
}

// act applies an action to a row.
func (p *Partition) act(row *liveRow, a action) {
	switch {
	case a.kind == awaitSettle:
		// The settle has come, and that is all that the action was for.
	case row.State != model.Pending || row.MaybeSent:
		p.actOutOfReach(row, a)
	case row.inFlight:
		// Nobody knows yet whether the message will arrive, so no answer would be safe.
		p.postpone(row, a)
	default:
		p.actOnWaiting(row, a)
	}
}

// actOnWaiting applies an action to a message that waits in its queue, and has certainly not arrived.
func (p *Partition) actOnWaiting(row *liveRow, a action) {
	// A cancel by tag finds the leading message by its own tags, or else leaves it to end at its release.
	if a.kind != cancelByTag {
		p.replaceLeading(row)
	}
	switch a.kind {
	case skipRun:
		run := asRun(row.Message)
		run.State = model.Cancelled
		p.holdRun(row.Subject, run.ID, row.Series.Tick)
		p.endRun(row, model.Cancelled, 0)
		p.report(a, &run, model.Done)
		return
	case move:
		p.moveTo(row, a.due, a.unresolvedBy)
	case replace:
		p.end(row, model.Replaced)
	default:
		p.end(row, model.Cancelled)
	}
	p.report(a, &row.Message, model.Done)
}

// moveTo gives a waiting message a new due time and a fresh start: its failures are forgotten.
func (p *Partition) moveTo(row *liveRow, due int64, unresolvedBy uint64) {
	if !p.keepsPlace(row, due, unresolvedBy) {
		p.requeue(row, due)
	}
	if row.deadLettering() {
		row.editSeries().DeadLettering = false
	}
	row.UnresolvedBy = unresolvedBy
	row.DeferredFrom = 0
	row.FailingSince = 0
	p.setFault(row, nil)
	p.save(row)
}

// actOutOfReach answers an action on a message that has just ended, or that may have been sent.
func (p *Partition) actOutOfReach(row *liveRow, a action) {
	message := row.view()
	isLiveSeries := row.State == model.Pending && row.Series != nil
	switch {
	case a.kind == skipRun:
		message = asRun(message)
	case a.kind != move && isLiveSeries:
		// This run cannot be stopped any more, but the series can. The run becomes its last.
		row.editSeries().Left = 1
		p.save(row)
	}
	p.report(a, &message, resultWhenOutOfReach(a, &message))
}

// resultWhenOutOfReach returns the result of an action that can no longer change the message.
func resultWhenOutOfReach(a action, message *model.Message) model.Result {
	switch {
	case message.State == model.Delivered || message.MaybeSent:
		return model.TooLate
	case message.State == model.Cancelled && a.kind != move:
		return model.Done // a cancel that is repeated gets the same answer
	}
	return model.NotFound
}

// actOnRun applies an action to one run of a series. A cancel skips that run, and leaves the series.
func (p *Partition) actOnRun(subject, seriesID string, tick int64, a action) {
	if a.kind == cancelByID {
		a.kind = skipRun
	}
	row, run := p.findRun(subject, seriesID, tick)
	if row != nil {
		p.act(row, a)
		return
	}

	if a.kind == skipRun && run.State == model.Pending {
		// The run lies further ahead than the series' next run, so a hold has to catch it.
		if !p.holdRun(subject, run.ID, tick) {
			refusal := problem.Refuse(problem.TooManyPending, problem.RunNotSkipped)
			a.answer.setRefusal(model.FaultAt(p.Level(), refusal))
			return
		}
		run.State = model.Cancelled
		p.report(a, &run, model.Done)
		return
	}

	if a.kind == skipRun && run.State == model.Cancelled {
		// The run may have been cancelled along with its series, and the series may be published again.
		p.holdRun(subject, run.ID, tick)
	}
	p.report(a, &run, resultWhenOutOfReach(a, &run))
}

// postpone keeps an action while the row is in flight. The action's answer stays open until then.
func (p *Partition) postpone(row *liveRow, a action) {
	a.answer.addPart()
	row.postponed = append(row.postponed, a)
	p.postponedActions++
}

// applyPostponed applies, in log order, the actions that waited while a row was in flight. sent is
// the row's Series as it was then.
func (p *Partition) applyPostponed(row *liveRow, sent *model.Series) {
	postponed := row.postponed
	row.postponed = nil
	p.postponedActions -= len(postponed)
	p.settling = row.Seq
	for _, a := range postponed {
		isForOneRun := a.kind == skipRun || a.kind == move
		if isForOneRun && row.movedOnFrom(sent) {
			// The action was meant for the run that was in flight, and must not touch the next one.
			p.actOnRun(row.Subject, row.ID, sent.Tick, a)
		} else {
			p.act(row, a)
		}
		p.finishPart(a.answer)
	}
	p.settling = 0
}

// cancelByHold cancels a new message that an earlier cancel's hold covers. older is the pending
// message with the same ID, or nil.
func (p *Partition) cancelByHold(row, older *liveRow) {
	p.endOnArrival(row, older, model.Cancelled)
	p.reportCancel(&row.Message, row.Name(), model.Done, model.ByHold)
}

// cancelByBlock cancels a message, or one run of a series, for which the owner found a block when
// the message came due.
func (p *Partition) cancelByBlock(row *liveRow) {
	p.reportCancel(&row.Message, row.RunID(), model.Done, model.ByBlock)
	p.endRun(row, model.Cancelled, p.now)
}

// report gives an action's result to the request that waits for it. For a cancel, it also adds the
// result to the effects.
func (p *Partition) report(a action, message *model.Message, result model.Result) {
	a.answer.setMessage(message)
	a.answer.count(result)
	switch a.kind {
	case cancelByID, skipRun:
		p.reportCancel(message, message.Name(), result, model.ByID)
	case cancelByTag:
		p.reportCancel(message, message.Name(), result, model.ByTag)
	case move, replace, awaitSettle:
	}
}

func (p *Partition) reportCancel(message *model.Message, id string, result model.Result, by string) {
	p.effects.Cancels = append(p.effects.Cancels, model.CancelResult{
		Subject:  message.Subject,
		ID:       id,
		Seq:      message.Seq,
		Result:   result,
		By:       by,
		Position: p.applied,
		At:       p.now,
	})
}
