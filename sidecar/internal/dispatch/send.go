package dispatch

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// sendReleased publishes the released batches. It does not wait for the targets' answers.
func (d *Dispatcher) sendReleased() {
	post := d.partition.Post
	for _, b := range d.batches.takeAll(released) {
		d.batches.add(b, sending)
		outgoing := make([]streams.Outgoing, len(b.messages))
		for i := range outgoing {
			outgoing[i] = streams.Outgoing{Seq: b.messages[i].Seq, Route: b.plans[i].route}
			if outgoing[i].Route.Replied {
				outgoing[i].OnReply = d.replyHandler(b, i)
			}
		}
		builder := newDeliveryBuilder(d.shared, b)
		d.shared.Sender.Send(b.target(0), outgoing, builder.fill, func(settles []model.Settle) {
			post(batchSent{batch: b, outgoing: outgoing, settles: settles})
		})
	}
}

// onSent takes what the target did with each of a batch's messages, and queues that for the next record.
func (d *Dispatcher) onSent(b *batch, outgoing []streams.Outgoing, settles []model.Settle) {
	d.batches.remove(b)
	d.sendingCredits -= b.sendingCredits()
	d.finish(b)
	d.refundRefused(b, settles)
	if _, refusing := d.partition.Tracker.Refusal(b.subject); refusing && settles[0].Outcome == model.Accepted {
		d.retries.refund(b.messages)
	}
	if b.attempt != nil {
		d.replies.onSent(b, settles)
	}
	state := d.subjects.of(b.subject)
	state.batches--
	state.credits -= b.sendingCredits()
	state.lastAnswer = time.Now()

	now := d.shared.Clock.Now()
	target := b.target(0)
	for i, settle := range settles {
		if settle.Outcome == model.Accepted {
			d.reportAccepted(b, i, outgoing[i].Route.Caution, now)
		}
		if settle.Fault != nil && target != b.subject {
			text := "routed to " + problem.Quote(b.shownTarget(i)) + ": " + settle.Fault.Text()
			settle.Fault = model.NewFault(settle.Fault.Code, text)
		}
		d.addSettle(b.subject, settle, b.plans[i].ticket)
	}
	d.subjects.dropIfIdle(b.subject)

	// The subject's next messages, or a series' next run, cannot leave until these are settled.
	if d.partition.Tracker.Throttled(b.subject) || slices.ContainsFunc(b.messages, isSeries) {
		d.settles.hurry()
	}
}

// reportAccepted counts or logs a message that its target has taken. caution is that of the route by which it ended.
func (d *Dispatcher) reportAccepted(b *batch, i int, caution string, now int64) {
	m := &b.messages[i]
	if m.State == model.Dead {
		d.shared.Warnings.Warn("dead-lettered",
			"subject", m.Subject, "id", m.RunID(), "code", m.Fault.Code, "error", m.Fault.Text())
	} else {
		d.partition.Counts.Late.Observe(time.Duration(now - max(m.Due, m.Stored, b.plans[i].ticket.WaitedUntil())))
		if b.chain.HasShadows() {
			d.offerToShadows(b, i)
		}
	}

	if caution != "" {
		d.shared.Cautions.Add(b.shownTarget(i), caution)
	}

	// Neither the duplicate window nor a search has shown that this was the only copy.
	if doubt := b.plans[i].doubt; doubt != "" {
		d.shared.Warnings.Warn("sent again, and perhaps stored twice",
			"subject", b.shownTarget(i), "id", m.RunID(), "msg_id", msgID(d.shared.Names, m), "because", doubt)
		d.shared.Damage.Add(fmt.Sprintf("messages for %s were sent again after a long wait, and may be stored twice: %s; "+
			"look there for a repeated Nats-Msg-Id", problem.Quote(b.shownTarget(i)), doubt))
	}
}

// subjectStates has an entry for each subject that has a batch on its way, or a failure that the
// tracker does not know of yet.
type subjectStates map[string]*subjectState

type subjectState struct {
	// batches counts those that are released and not yet answered, and credits is what they take.
	batches    int
	credits    int
	lastAnswer time.Time
	// failures counts the failed attempts whose settles are not in the log yet.
	failures int
}

// of returns a subject's entry, which it creates if there is none.
func (t subjectStates) of(subject string) *subjectState {
	state := t[subject]
	if state == nil {
		state = &subjectState{lastAnswer: time.Now()}
		t[subject] = state
	}
	return state
}

func (t subjectStates) dropIfIdle(subject string) {
	if state := t[subject]; state.batches == 0 && state.failures == 0 {
		delete(t, subject)
	}
}

func (t subjectStates) hasFailed(subject string) bool {
	state := t[subject]
	return state != nil && state.failures > 0
}

// heldUp reports whether a subject's target has just failed, has gone silent, or has yet to answer nearly a whole
// window. The subject is left out of new rounds meanwhile, so it cannot use up its target's room alone.
func (t subjectStates) heldUp(subject string, now time.Time) bool {
	state := t[subject]
	if state == nil {
		return false
	}
	return state.failures > 0 || now.Sub(state.lastAnswer) > stallTime || state.credits > windowCredits-RoundMessages
}
