package tracker

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (t *Partition) release(r Release, dueBy int64) {
	it := t.item(r.Seq)
	if it == nil || it.Due > dueBy || it.lane.first.seq != it.Seq || it.lane.paused {
		return
	}
	t.queue.served(it.lane, t.now)
	switch {
	case it.State == Dead:
		t.letOut(it)
	case it.doomed():
	case r.Verdict == Block && !it.MaybeSent:
		t.reportCancel(it.Subject, it.RunID(), it.Seq, Done, "block")
		t.endRun(it, Cancelled, t.now)
	case t.expired(it, t.now):
		t.endRun(it, Expired, t.now)
	case t.outOfRetries(it):
		t.kill(it, &Fault{Code: problem.Undeliverable, Text: fmt.Sprintf(
			"target %s took no message for %s (%s); fix that, then retry the dead letter",
			problem.Quote(it.Subject), time.Duration(t.claim.RetryFor), it.lane.trouble.reason)})
	case r.Verdict == Kill:
		t.kill(it, r.Fault)
	case r.Verdict == Filter && !it.MaybeSent:
		t.endRun(it, Filtered, t.now)
	case r.Verdict == Defer && !it.MaybeSent:
		// Its failing goes on, but a long deferral is no part of it.
		if it.FailingSince != 0 {
			it.FailingSince += max(r.Until-t.now-maxRetry, 0)
		}
		t.putOff(it, r.Until, it.Fault)
	case r.Verdict == Retry && r.Fault != nil:
		t.retry(it, r.Fault)
	case r.Verdict == Wait:
		t.queue.holdBack(it.lane, max(r.Until, it.lane.notBefore))
	case r.Verdict == Send:
		if it.FailingSince != 0 {
			it.FailingSince = 0
			t.setFault(it, nil)
			t.save(it)
		}
		t.letOut(it)
	}
	// At once, or it would stand in the way of the releases behind it.
	if it.doomed() && it.State == Pending {
		t.letOut(it)
	}
}

const (
	minRetry = int64(100 * time.Millisecond)
	maxRetry = int64(time.Minute)
)

// retry waits for a quarter of the time that the message has been failing.
func (t *Partition) retry(it *item, fault *Fault) {
	it.FailingSince = cmp.Or(it.FailingSince, t.now)
	if failing := t.now - it.FailingSince; failing < t.claim.RetryFor {
		t.putOff(it, t.now+min(max(failing/4, minRetry), maxRetry), fault)
		return
	}
	t.kill(it, &Fault{Code: fault.Code, Text: fmt.Sprintf("%s; it failed for %s, so fix that, then retry the dead letter", fault.Text, time.Duration(t.claim.RetryFor))})
}

func (t *Partition) putOff(it *item, until int64, fault *Fault) {
	it.DeferredFrom, it.Unpinned = it.FirstDue(), 0
	t.setFault(it, fault)
	t.queue.move(it, max(until, it.Due))
	t.save(it)
}

func (t *Partition) setFault(it *item, fault *Fault) {
	it.Fault, t.weight = fault, t.weight+int64(faultBytes(fault)-faultBytes(it.Fault))
}

func (t *Partition) letOut(it *item) {
	t.queue.letOut(it)
	t.out[it.Seq], it.releasedAt = it, t.now
	released := it.Message
	if it.doomed() {
		released.State = Dead
	}
	t.effects.Released = append(t.effects.Released, released)
}

// expired is false for a message that may have been sent: a cancel was told that it is on its way.
func (t *Partition) expired(it *item, now int64) bool {
	return it.State == Pending && !it.MaybeSent && !it.doomed() && (it.Expires > 0 && now > it.FirstDue()+it.Expires || t.missed(it, now))
}

// outOfRetries reports whether the target has refused for the whole of RetryFor while the message
// was ready to go.
func (t *Partition) outOfRetries(it *item) bool {
	trouble := it.lane.trouble
	return it.State == Pending && trouble != nil && trouble.last >= max(trouble.since, it.Due, it.Stored)+t.claim.RetryFor
}
