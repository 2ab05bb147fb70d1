package dispatch

import (
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// RoundMessages and roundBytes limit what one round selects, over all of its subjects. Far from the
	// server, a round may be several times as large. See distance.go.
	RoundMessages = 512
	roundBytes    = 1 << 20
	// maxPreparing limits the subjects that wait for a page, a processor or a lookup.
	maxPreparing = 1024
)

// Step moves every batch as far as it can go without waiting. It returns the time at which it must be
// called again, even if no event comes, or model.Never.
func (d *Dispatcher) Step() (wake int64) {
	wake = min(d.replies.expire(), d.unparkForBlocks())
	wake = min(wake, d.selectPaced(), d.selectWithRoom())
	wake = min(wake, d.selectDue())
	d.startBarrier()
	wake = min(wake, d.writeRecord())
	// Sending comes last, so that the next round is under way while this one is published.
	d.sendReleased()

	if left, reserved := d.share.expireStalled(time.Now()); reserved {
		wake = min(wake, d.shared.Clock.Now()+int64(left))
	}
	return min(wake, d.prefetch.step(d.shared.Clock.Now(), &d.sizer))
}

// selectDue starts a round with the messages that are due. It returns when the next round could start,
// or model.Never if that depends on an event.
func (d *Dispatcher) selectDue() (wake int64) {
	// While the last round waits for its barrier or its record, due messages gather into a larger one.
	if d.batches.count(atBarrier) > 0 || d.batches.count(checked) > 0 {
		return model.Never
	}
	d.share.acceptAllowance()
	defer d.share.returnAllowance()
	if !d.canSelect() {
		return model.Never
	}

	tracker := d.partition.Tracker
	now, started := d.shared.Clock.Now(), time.Now()
	filter := d.selectable(started)
	if next := max(tracker.NextReady(filter), d.notBefore); next > now {
		return next
	}
	limit, express := d.share.request()
	if limit <= 0 {
		return model.Never
	}
	if !express {
		// A silent target's credits leave the window after a while, but must not be taken again in such numbers.
		wanted := min(d.sizer.limit(started), windowCredits-d.sendingCredits)
		limit = d.share.enlarge(wanted)
	}
	filter.SkipBacklogged = express

	due := tracker.DueBatches(now, limit, roundBytes*limit/RoundMessages, filter)
	d.startRound(due, &reservation{made: started, express: express}, "")
	if d.batches.count(prepared) > 0 {
		return model.Never // Step is called again when their barrier has passed.
	}
	return tracker.NextReady(filter)
}

// selectable returns the filter that leaves out the subjects which cannot start a batch now.
func (d *Dispatcher) selectable(now time.Time) model.QueueFilter {
	return model.QueueFilter{Busy: func(subject string) bool {
		return d.busy[subject] || d.prefetch.waiting[subject] || d.subjects.heldUp(subject, now)
	}}
}

func (d *Dispatcher) canSelect() bool {
	waiting := d.batches.count(preparing) + len(d.prefetch.waiting)
	return !d.draining && d.sendingCredits < maxSendingCredits && waiting < maxPreparing && !d.partition.Bodies.Behind()
}

// startRound makes a batch of each subject's messages whose bodies are in memory, and prepares it.
// parkedFor is the reason for which the subjects are parked, or "".
func (d *Dispatcher) startRound(due []model.SubjectBatch, r *reservation, parkedFor string) {
	chain := d.shared.Processors.Acquire(private.Key{})
	defer chain.Unref()
	for _, selected := range due {
		var replied bool
		selected.Messages, replied = d.replies.trim(selected)
		bodies := d.prefetch.bodiesOf(selected)
		if len(bodies) == 0 {
			continue
		}
		b := &batch{
			subject:     selected.Subject,
			expired:     selected.Expired,
			messages:    selected.Messages[:len(bodies)],
			bodies:      bodies,
			plans:       make([]plan, len(bodies)),
			chain:       chain,
			outage:      d.outage,
			reservation: r,
			parkedFor:   parkedFor,
		}
		b.credits = creditsFor(b.messages)
		r.credits += b.credits
		d.busy[b.subject] = true
		if replied {
			d.replies.planReplied(b)
			d.admit(b)
			continue
		}
		if parkedFor == waitsForPace {
			// Preparing may take a while, and the next partition's turn must not come early meanwhile.
			d.recharge(b, b.pacedSizes())
		}
		d.prepare(b)
	}
	d.share.reserve(r)
}

// prepare makes a batch's plans. A batch that needs a processor, a lookup or a search gets a goroutine
// of its own, so that other subjects go on.
func (d *Dispatcher) prepare(b *batch) {
	preparer := d.shared.Preparer
	work := preparer.planAtOnce(b)
	if work == nothingLeft {
		d.admit(b)
		return
	}

	d.batches.add(b, preparing)
	if work == processAndLookUp {
		b.chain.Ref()
	}
	ctx, post := d.ctx, d.partition.Post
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
