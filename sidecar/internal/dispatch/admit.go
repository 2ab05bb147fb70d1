package dispatch

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Only a batch's plans say whether it goes to core subscribers, since a processor may change its target. So
// a batch is held to the pace (pacer.go) and to the room for replies (reply.go) once it is prepared. What may
// not leave yet is dropped from the batch, and its subject is parked in the tracker. Nothing is written to
// the log, and the messages stay pending like any others.

const (
	// waitsForPace is the reason for which a subject is parked until its partition has a turn.
	waitsForPace = "its subject waits for the pace of core subscribers; see --core-rate and --core-byte-rate"
	// lightMessages is the most messages that a subject can have due, and still count as light traffic.
	lightMessages = 32
)

// paceState is one dispatcher's use of the pacer.
type paceState struct {
	// queued is set while the dispatcher waits for a turn.
	queued bool
	// unreleased counts the batches of turns that are admitted and not yet read back. No turn starts while
	// there are any, or they would pile up behind a slow barrier and then leave all at once.
	unreleased int
}

// admit lets a prepared batch go on to the barrier, as far as its target may be sent more now. It adds the
// batch's credits to a reservation.
func (d *Dispatcher) admit(b *batch, r *reservation) {
	b.sendingSeat.leave()
	key, needsSeat := b.sendingKey()
	if needsSeat {
		if l := d.rooms.sending.lineFor(key, b.line != nil || b.parkedFor != ""); l != nil {
			d.drop(b)
			d.standInLine(b.subject, l)
			return
		}
	}
	if b.parkedFor != "" || slices.ContainsFunc(b.plans, plan.isForCore) {
		d.fitForSubscribers(b)
	}
	if len(b.messages) == 0 {
		d.drop(b)
		return
	}
	// A batch that needs no seat keeps the one that it has until its record, so that its bodies still count.
	if needsSeat {
		b.preparingSeat.leave()
		b.sendingSeat = d.rooms.sending.take(key, sendingUsage(b.messages))
	}
	r.add(b)
	d.batches.add(b, prepared)
}

// drop ends a batch that was not admitted. Its messages stay pending.
func (d *Dispatcher) drop(b *batch) {
	d.endPass(b)
	b.preparingSeat.leave()
	d.recharge(b, nil)
	delete(d.busy, b.subject)
}

// fitForSubscribers shortens a batch to what core subscribers may be sent now, and parks its subject if that has
// to wait for the pace or for replies.
func (d *Dispatcher) fitForSubscribers(b *batch) {
	count := 0
	reason := d.replies.whyNoRoom(b)
	if reason == "" {
		count, reason = d.applyPace(b)
	}
	b.shorten(count)
	if count > 0 && b.parkedFor == waitsForPace {
		d.pace.unreleased++
	}
	if b.wantsReplies() {
		d.replies.begin(b)
		reason = waitsForReply
	}
	d.partition.Tracker.Park(private.Key{}, b.subject, reason)
}

// applyPace returns how many of a batch's messages may leave now, and the reason to park its subject, if any.
func (d *Dispatcher) applyPace(b *batch) (count int, reason string) {
	countLimit := max(len(b.messages), lightMessages) + 1
	due := d.partition.Tracker.CountDue(private.Key{}, b.subject, d.shared.Clock.Now(), countLimit)
	if b.parkedFor == waitsForPace {
		d.recharge(b, b.pacedSizes())
		// The subject may have caught up, or its next messages may not be for core subscribers.
		staysPaced := b.paid.cost > 0 || b.plans[0].verdict == model.Filter || b.plans[0].verdict == model.SetAside
		if due > len(b.messages) && staysPaced {
			reason = waitsForPace
		}
		return len(b.messages), reason
	}

	first := &b.messages[0]
	count, b.paid = d.shared.pacer.admit(time.Now(), offer{
		sizes:   b.pacedSizes(),
		light:   due <= lightMessages,
		inCrowd: !b.light,
		due:     max(first.Due, first.Stored),
	})
	if count < len(b.messages) {
		reason = waitsForPace
	}
	return count, reason
}

// recharge corrects what a batch has paid, to the cost of messages with these sizes.
func (d *Dispatcher) recharge(b *batch, sizes []int) {
	b.paid = d.shared.pacer.charge(time.Now(), b.paid, sizes)
}

// refundRefused gives the pace back what it paid for messages that no subscriber got. So subjects that
// nobody listens to do not slow the others down.
func (d *Dispatcher) refundRefused(b *batch, settles []model.Settle) {
	isRefused := func(settle model.Settle) bool { return settle.Outcome == model.Refused }
	if b.paid.cost == 0 || !slices.ContainsFunc(settles, isRefused) {
		return
	}
	sizes := b.pacedSizes()
	for i, settle := range settles {
		if isRefused(settle) {
			sizes[i] = unpaced
		}
	}
	d.recharge(b, sizes)
}

// selectPaced starts a round with the subjects that wait for the pace, if the partition's turn has come. It
// returns when it must be called again.
func (d *Dispatcher) selectPaced() (wake int64) {
	tracker, pacer := d.partition.Tracker, &d.shared.pacer
	now, started := d.shared.Clock.Now(), time.Now()
	filter := d.selectable()
	if !tracker.AnyParked(waitsForPace, now, filter) || !d.canTakeTurn() || d.pace.unreleased > 0 {
		d.endTurn()
		return model.Never
	}

	d.pace.queued = true
	allowed, delay := pacer.awaitTurn(started, d.partition.Wake)
	switch {
	case delay > 0:
		return now + int64(delay)
	case allowed.messages == 0:
		return model.Never
	}
	due := tracker.ParkedBatches(waitsForPace, now, allowed.messages, allowed.bytes, filter)
	d.startRound(due, origin{parkedFor: waitsForPace})
	d.endTurn()
	return now // Other subjects may be waiting for the next turn.
}

func (d *Dispatcher) endTurn() {
	if d.pace.queued {
		d.pace.queued = false
		d.shared.pacer.endTurn(d.partition.Wake)
	}
}

// isForCore reports whether the plan publishes its message with no stream to acknowledge it.
func (p plan) isForCore() bool {
	return p.verdict == model.Send && !p.route.Acked && p.unsendable == nil
}

// pacedSizes returns the size of each message as core subscribers will get it, or unpaced.
func (b *batch) pacedSizes() []int {
	sizes := make([]int, len(b.plans))
	for i, p := range b.plans {
		switch {
		case !p.isForCore():
			sizes[i] = unpaced
		case p.processed != nil:
			sizes[i] = b.messages[i].Size - len(b.bodies[i].Data) + len(p.processed.Body)
		default:
			sizes[i] = b.messages[i].Size
		}
	}
	return sizes
}
