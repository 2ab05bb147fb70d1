package tracker

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// settle applies the outcome of an attempt to send a message. It then decides the cancels and other
// actions that were waiting for that outcome.
func (p *Partition) settle(settle model.Settle) {
	row := p.load(settle.Seq)
	switch {
	case row == nil:
	case settle.Outcome == model.Accepted:
		// This counts even if the row is not in flight here, which can happen when two instances have
		// different time zone databases. A message that has arrived must never be sent again.
		p.settleAccepted(row)
	case row.inFlight:
		p.settleFailed(row, settle)
	}
}

// settleAccepted ends a message that its target, or the dead-letter stream, has taken.
func (p *Partition) settleAccepted(row *liveRow) {
	state := model.Delivered
	if row.deadLettering() {
		// The dead-letter stream took the run, which says nothing about the queue's own target.
		state = model.Dead
	} else {
		p.queues.Recover(row.queue, p.now)
	}
	if row.State == model.Dead {
		p.remove(row) // the message ended when it became a dead letter
		return
	}

	// A run stands in for the runs that were missed before its release. A run that was sent again may
	// have arrived long before that, so it stands in for none.
	coversUpTo := row.releasedAt
	if row.MaybeSent {
		coversUpTo = 0
	}
	sent := row.Series
	p.endRun(row, state, coversUpTo)
	p.applyPostponed(row, sent)
}

// settleFailed returns a message to its queue after an attempt that failed, or that may have failed.
func (p *Partition) settleFailed(row *liveRow, settle model.Settle) {
	if settle.Outcome == model.Unsure {
		p.markMaybeSent(row)
	}
	if row.deadLettering() && !row.MaybeSent && p.Level().PutsOffRefusedRuns() {
		p.putOffRefusedRun(row)
		return
	}
	// A rejection is the fault of this message, so the others in its queue need not wait. A dead letter
	// has nowhere else to go, so for a dead letter a rejection is a refusal like any other.
	isDeadLetter := row.State == model.Dead || row.deadLettering()
	rejected := settle.Outcome == model.Rejected && !isDeadLetter
	if !rejected {
		p.queues.BackOff(row.queue, p.now, settle.Fault)
		if p.outOfRetries(row) {
			// The next release dead-letters the message, and there is no reason to wait for that.
			p.queues.SetNotBefore(row.queue, p.now)
		}
	}

	sent := row.Series
	p.requeue(row, row.Due)
	p.applyPostponed(row, sent)
	// A postponed cancel may have ended the message, or skipped the run that was rejected.
	if rejected && row.State == model.Pending && !row.movedOnFrom(sent) {
		p.deadLetter(row, settle.Fault)
	}
}

// putOffRefusedRun moves a run that the dead-letter stream has refused out of the way of its subject's other
// messages, whose own target has refused nothing. It waits for a quarter of the time since it was due.
func (p *Partition) putOffRefusedRun(row *liveRow) {
	const minDelay = int64(time.Second)
	delay := min(max((p.now-row.FirstDue())/4, minDelay), maxRetryDelay)
	sent := row.Series
	p.putOff(row, p.now+delay, row.Fault)
	p.applyPostponed(row, sent)
}

// markMaybeSent notes that an attempt may have reached the target.
func (p *Partition) markMaybeSent(row *liveRow) {
	if !row.MaybeSent {
		row.MaybeSent = true
		p.save(row)
	}
}
