package dispatch

import (
	"math"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// RoundMessages and roundBytes limit what one round selects, over all of its subjects. Far from the
	// server, a round may be several times as large. See distance.go.
	RoundMessages = 512
	roundBytes    = 1 << 20
)

// Step moves every batch as far as it can go without waiting. It returns the time at which it must be
// called again, even if no event comes, or model.Never.
func (d *Dispatcher) Step() (wake int64) {
	wake = min(d.offerTurns(), d.replies.expire(), d.unparkForBlocks())
	d.admitFrom(passingWindow, math.MaxInt)
	wake = min(wake, d.selectPaced(), d.selectWithRoom())
	// Those who wait for room come before the subjects that have only now come due.
	wake = min(wake, d.selectFromLines(d.rooms.sending), d.selectFromLines(d.rooms.preparing))
	wake = min(wake, d.selectDue())
	d.startBarrier()
	wake = min(wake, d.writeRecord())
	if d.canStartBarrier() {
		wake = d.shared.Clock.Now() // The record has made way for it.
	}
	// Sending comes last, so that the next round is under way while this one is published.
	d.sendReleased()

	if left, reserved := d.share.expireStalled(time.Now()); reserved {
		wake = min(wake, d.shared.Clock.Now()+int64(left))
	}
	wake = min(wake, d.prefetch.parkIfStalled(d.shared.Clock.Now()))
	return min(wake, d.prefetch.step(d.shared.Clock.Now(), &d.sizer))
}

// selectDue starts a round with the messages that are due. It returns when the next round could start,
// or model.Never if that depends on an event.
func (d *Dispatcher) selectDue() (wake int64) {
	// While the last round waits for its barrier or its record, due messages gather into a larger one.
	if d.lastRoundWaits() {
		return model.Never
	}
	d.share.acceptAllowance()
	defer d.share.returnAllowance()
	if !d.canSelect() {
		return model.Never
	}

	now, filter := d.shared.Clock.Now(), d.selectable()
	filter.SkipRefusing = true
	next := d.nextDue(filter)
	if next > now && d.batches.count(awaitingWindow) == 0 {
		return next
	}
	limit, express := d.share.request()
	if limit <= 0 {
		return model.Never
	}
	progressed := false
	if !express {
		// A silent target's credits leave the window after a while, but must not be taken again in such numbers.
		wanted := min(d.sizer.limit(time.Now()), windowCredits-d.sendingCredits)
		limit = d.share.enlarge(wanted)
		progressed = d.admitFrom(awaitingWindow, limit)
	}
	if next <= now {
		crowded := d.sizer.isCrowded()
		if crowded {
			limit = min(limit, crowdedRound)
		}
		onlyLight := express || d.prefetch.isSwamped()
		due := d.selectBatches(now, limit, onlyLight, filter)
		if !onlyLight {
			d.sizer.subjects = len(due)
		}
		d.startRound(due, origin{express: express, crowded: crowded})
		progressed = progressed || len(due) > 0
		// If nothing could be selected, what is due already waits for the window or for a page.
		next = d.partition.Tracker.NextReadyAfter(now)
	}

	switch {
	case d.batches.count(prepared) > 0:
		return model.Never // Step is called again when their barrier has passed.
	case progressed:
		return now
	}
	return next
}

// nextDue returns the time from which a round would have something to select.
func (d *Dispatcher) nextDue(filter model.QueueFilter) int64 {
	tracker := d.partition.Tracker
	nextRetry := max(tracker.NextRetry(filter), d.retries.availableAt())
	return max(min(tracker.NextReady(filter), nextRetry), d.notBefore)
}

// selectBatches returns the batches for a round of limit messages.
func (d *Dispatcher) selectBatches(
	now int64, limit int, onlyLight bool, filter model.QueueFilter,
) []model.SubjectBatch {
	tracker := d.partition.Tracker
	maxBytes := roundBytes * limit / RoundMessages
	if onlyLight {
		return tracker.LightBatches(now, limit, maxBytes, filter)
	}
	retries := d.selectRetries(now, limit/2, filter)
	for _, selected := range retries {
		limit -= len(selected.Messages)
	}
	return append(tracker.DueBatches(now, limit, maxBytes, filter), retries...)
}

// selectable returns the filter that leaves out the subjects which cannot start a batch now.
func (d *Dispatcher) selectable() model.QueueFilter {
	now := time.Now()
	return model.QueueFilter{Busy: func(subject string) bool {
		return d.busy[subject] || d.prefetch.waiting[subject] || d.subjects.heldUp(subject, now)
	}}
}

// canSelect reports whether any round may start. While the body store is behind, so is the tracker, and a release
// could not be read back any sooner.
func (d *Dispatcher) canSelect() bool { return !d.draining && !d.partition.Bodies.Behind() }

// canTakeTurn reports whether a round may start with subjects that have waited for the pace or for replies.
func (d *Dispatcher) canTakeTurn() bool {
	return d.canSelect() && !d.prefetch.isSwamped() && d.rooms.turns.free(roomKey{}).isPositive()
}

// origin says how a round's subjects came to be selected. Its zero value is for an ordinary round.
type origin struct {
	// express is set if the window was full.
	express bool
	// crowded is set if the round is one of a burst on many subjects.
	crowded bool
	// parkedFor is set in a turn of the subjects that are parked for the pace or for replies. They stay parked.
	parkedFor string
	// line is set if the subjects stand in the line of a room.
	line *line
}

// startRound starts a batch for each subject.
func (d *Dispatcher) startRound(due []model.SubjectBatch, from origin) {
	if len(due) == 0 {
		return
	}
	r := newReservation()
	r.express = from.express
	r.crowded = from.crowded
	for _, selected := range due {
		messages, replied := d.replies.trim(selected)
		d.selected++
		b := &batch{
			number:    d.selected,
			subject:   selected.Subject,
			expired:   selected.Expired,
			light:     selected.Light || from.line != nil && from.line.key.cause.light,
			messages:  messages,
			plans:     make([]plan, len(messages)),
			chain:     d.chain,
			outage:    d.outage,
			parkedFor: from.parkedFor,
			line:      from.line,
		}
		work := nothingLeft
		if replied {
			d.replies.planReplied(b)
		} else {
			work = d.shared.Preparer.planAtOnce(b)
		}
		d.start(b, work, r)
	}
	d.share.reserve(r)
}

// start takes a new batch as far as it can go without waiting. The batch gets its bodies only once it has room.
// Without room or bodies it is dropped, and its messages stay pending.
func (d *Dispatcher) start(b *batch, work remainingWork, r *reservation) {
	tracker := d.partition.Tracker
	if work == nothingLeft && b.line != nil && b.line.room == d.rooms.preparing {
		// Another subject's probe has given it a route, so it can go in an ordinary round.
		tracker.Park(private.Key{}, b.subject, "")
		return
	}
	if work != nothingLeft && !d.fitForPreparing(b, b.preparingKey(work)) {
		return
	}
	if !d.prefetch.addBodies(b) {
		return
	}
	if slices.ContainsFunc(b.bodies, isLost) {
		work = b.planLostBodies(work)
	}

	d.busy[b.subject] = true
	if b.line != nil {
		tracker.Park(private.Key{}, b.subject, "")
	}
	if b.line != nil && b.line.room == d.rooms.sending {
		b.sendingSeat = d.rooms.sending.take(b.line.key, sendingUsage(b.messages))
	}
	switch {
	case work != nothingLeft:
		d.prepare(b, work)
	case b.line != nil:
		d.queueForWindow(b)
	default:
		d.admit(b, r)
	}
}

// prepare has a batch's plans made on a goroutine of its own, so that other subjects go on.
func (d *Dispatcher) prepare(b *batch, work remainingWork) {
	if b.parkedFor == waitsForPace {
		// Preparing may take a while, and the next partition's turn must not come early meanwhile.
		d.recharge(b, b.pacedSizes())
	}
	d.seatForPreparing(b, b.preparingKey(work))
	d.batches.add(b, preparing)
	if work == processAndLookUp {
		b.chain.Ref()
		if len(b.chain.Rates()) > 0 {
			b.pass = d.turns.Begin(b.subject, b.messages)
		}
	}
	ctx, post, preparer := d.ctx, d.partition.Post, d.shared.Preparer
	d.partition.Go(func() {
		if work == processAndLookUp {
			preparer.process(ctx, b)
			b.chain.Unref()
		}
		preparer.lookUp(ctx, b)
		// A processor that was stopped has said nothing about its message.
		if ctx.Err() == nil {
			post(batchPrepared{batch: b})
		}
	})
}

// finish gives back all that a batch holds of the window and the rooms.
func (d *Dispatcher) finish(b *batch) {
	d.share.free(b)
	b.preparingSeat.leave()
	b.sendingSeat.leave()
}
