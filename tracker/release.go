package tracker

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The bounds on how long a message waits after a processor has failed on it.
const (
	minRetryDelay = int64(100 * time.Millisecond)
	maxRetryDelay = int64(time.Minute)
)

// applyReleases applies the owner's verdicts. The owner chose the messages some time before its record
// reached the log, and entries may have come in between. So a verdict counts only if the message is
// still there, is still due, and is still first in a queue that is not paused.
func (p *Partition) applyReleases(releases []model.Release, dueBy int64) {
	// A message that is set aside is not in the way of others, except in a record that fails to release it.
	var passedOver *liveRow
	for _, release := range releases {
		p.removeIfCancelled(release.Seq)
		row := p.load(release.Seq)
		switch {
		case row == nil || row.Due > dueBy || row.inFlight || row.queue.Paused():
		case passedOver != nil && passedOver.queue == row.queue && passedOver.key().Less(row.key()):
		case row.isNext():
			p.release(row, release)
		case row.SetAside:
			passedOver = row
		}
	}
}

func (p *Partition) release(row *liveRow, release model.Release) {
	p.queues.Serve(row.queue, row.Due, p.now)

	if release.Verdict == model.Found {
		// The due time tells the run that was found from a later run of its series.
		if row.Due == release.Until {
			p.settleAccepted(row)
		}
		return
	}
	if row.State == model.Dead {
		p.send(row) // a dead letter leaves whatever the verdict is
		return
	}
	if !row.deadLettering() {
		p.applyVerdict(row, release)
	}
	if row.deadLettering() && row.State == model.Pending {
		// A run leaves for the dead-letter stream from its own subject queue. It must leave at once, or
		// it would stand in the way of the releases behind it.
		p.send(row)
	}
}

// applyVerdict decides what becomes of a pending message that has come due. The order of the cases
// matters: a block wins over an expiry, and an expiry wins over every other verdict.
//
// A message that may have been sent is never blocked, filtered or deferred, because a cancel may have
// been told that it is on its way. Such a verdict does nothing.
func (p *Partition) applyVerdict(row *liveRow, release model.Release) {
	verdict := release.Verdict
	switch {
	case verdict == model.Block && !row.MaybeSent:
		p.cancelByBlock(row)
	case p.expired(row, p.now):
		p.endRun(row, model.Expired, p.now)
	case p.outOfRetries(row):
		p.giveUp(row)
	case verdict == model.DeadLetter:
		if row.wasShownToSubscriber() {
			// The subscriber has turned down this message, which is no reason for the next one to back off.
			p.queues.Recover(row.queue, p.now)
		}
		p.deadLetter(row, release.Fault)
	case verdict == model.Filter && !row.MaybeSent:
		p.endRun(row, model.Filtered, p.now)
	case row.isLeading() && p.givesWay(row, verdict):
		p.giveWay(row)
	case verdict == model.Defer && !row.MaybeSent:
		p.deferUntil(row, release.Until)
	case verdict == model.Retry && release.Fault != nil:
		p.retryLater(row, release.Fault)
	case (verdict == model.SetAside || verdict == model.SetAsideAndWait) && !row.MaybeSent:
		p.setAside(row, verdict == model.SetAsideAndWait)
	case verdict == model.Wait:
		p.queues.Delay(row.queue, release.Until)
	case verdict == model.Send:
		p.clearFailure(row)
		p.send(row)
	}
}

// send puts a row in flight, and tells the owner to send its message.
func (p *Partition) send(row *liveRow) {
	p.setInFlight(row, p.now)
	if row.State == model.Pending {
		p.replaceLeading(row)
	}
	if row.isLeading() {
		p.postpone(row, action{kind: replace}) // which takes effect only if the target refuses the message
	}
	released := row.Message
	if row.deadLettering() {
		released.State = model.Dead
	}
	p.effects.Released = append(p.effects.Released, released)
}

// clearFailure forgets that a processor has been failing on a message.
func (p *Partition) clearFailure(row *liveRow) {
	if row.FailingSince == 0 {
		return
	}
	row.FailingSince = 0
	p.setFault(row, nil)
	p.save(row)
}

// deferUntil puts a message off at a processor's request. If the message has been failing, its retry
// time goes on running, but the part of a deferral beyond the longest retry delay does not count.
func (p *Partition) deferUntil(row *liveRow, until int64) {
	if row.FailingSince != 0 {
		row.FailingSince += max(until-p.now-maxRetryDelay, 0)
	}
	p.putOff(row, until, row.Fault)
}

// retryLater puts off a message that a processor failed on, for a quarter of the time that it has
// been failing. Once it has been failing for RetryFor, the message is dead-lettered instead.
func (p *Partition) retryLater(row *liveRow, fault *model.Fault) {
	if row.FailingSince == 0 {
		row.FailingSince = p.now
	}
	failingFor := p.now - row.FailingSince
	if failingFor >= p.claim.RetryFor {
		p.deadLetter(row, p.keptFailingFault(row, fault))
		return
	}
	delay := min(max(failingFor/4, minRetryDelay), maxRetryDelay)
	p.putOff(row, p.now+delay, fault)
}

// putOff moves a message back in its queue, and remembers when it first came due.
func (p *Partition) putOff(row *liveRow, until int64, fault *model.Fault) {
	row.DeferredFrom = row.FirstDue()
	row.UnresolvedBy = 0
	p.setFault(row, fault)
	p.requeue(row, max(until, row.Due))
	p.save(row)
}

// expired reports whether a message is too late to be sent. A message that may have been sent never
// expires, because a cancel may have been told that it is on its way.
func (p *Partition) expired(row *liveRow, now int64) bool {
	if row.State != model.Pending || row.MaybeSent || row.deadLettering() {
		return false
	}
	if row.Expires > 0 && now > row.FirstDue()+row.Expires {
		return true
	}
	return p.missedRun(row, now)
}

// outOfRetries reports whether a message's target has refused for the whole of RetryFor. Only the time
// in which this message was ready to go counts.
func (p *Partition) outOfRetries(row *liveRow) bool {
	if row.State != model.Pending || !row.queue.Refusing() {
		return false
	}
	backoff := row.queue.Backoff()
	waitingSince := max(backoff.Since, row.Due, row.Stored)
	return backoff.Last >= waitingSince+p.claim.RetryFor
}

// giveUp dead-letters a message that is out of retries. If a subscriber has seen the message and given no
// good reply, the fault may lie with this message alone. So the next message gets an attempt of its own.
func (p *Partition) giveUp(row *liveRow) {
	fault := p.undeliverableFault(row)
	if row.wasShownToSubscriber() {
		p.queues.RequireRefusal(row.queue)
	}
	p.deadLetter(row, fault)
}

// wasShownToSubscriber reports whether the message needs a reply, and a subscriber may have seen it.
func (r *liveRow) wasShownToSubscriber() bool {
	return header.Mode(r.Mode) == header.Reply && r.MaybeSent
}

// keptFailingFault explains why a message is dead-lettered after a processor has failed on it for RetryFor.
func (p *Partition) keptFailingFault(row *liveRow, last *model.Fault) *model.Fault {
	reason := problem.ProcessorKeptFailing
	if row.MaybeSent {
		reason = problem.ProcessorFailedInDoubt
	}
	refusal := problem.Refuse(last.Code, reason, time.Duration(p.claim.RetryFor).String(), last.Recorded())
	return model.FaultAt(p.Level(), refusal)
}

// undeliverableFault explains why a message that is out of retries is dead-lettered.
func (p *Partition) undeliverableFault(row *liveRow) *model.Fault {
	reason := problem.TargetKeptRefusing
	if row.MaybeSent {
		reason = problem.TargetRefusedInDoubt
	}
	refusal := problem.Refuse(problem.Undeliverable, reason,
		row.Subject, time.Duration(p.claim.RetryFor).String(), row.queue.Backoff().Reason)
	return model.FaultAt(p.Level(), refusal)
}
