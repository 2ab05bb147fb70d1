package dispatch

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
)

// Package turns decides which messages get the turns of the rate limits. This file connects it to the rounds. A message
// that gets no turn is set aside by its release, and is offered to the tracker again when its turn has come.

// followProcessors moves on to the running processors, if they have changed. Everything that is set aside must then go
// through them again, ahead of its subject's later messages. So the change is made only between rounds.
func (d *Dispatcher) followProcessors() {
	if generation, _ := d.shared.Processors.Rates(private.Key{}); generation != d.chain.Generation() {
		d.acquireProcessors()
	}
}

func (d *Dispatcher) acquireProcessors() {
	d.chain.Unref()
	d.chain = d.shared.Processors.Acquire(private.Key{})
	d.shared.Turns.FollowRules()
	d.partition.Tracker.OfferAll(private.Key{})
	d.announcesRates = slices.ContainsFunc(d.chain.Rates(), d.partition.Tracker.KeepsOtherRate)
	d.regrouping = &model.RegroupScan{
		Began:     max(d.shared.Clock.Now(), d.partition.Tracker.Now()),
		IsLimited: func(subject string) bool { return d.chain.LimitsApplyTo(private.Key{}, subject) },
	}
}

// regroup tells the limiter once its lines have all that was due when the processors were acquired.
func (d *Dispatcher) regroup() {
	if d.regrouping == nil {
		return
	}
	isMoot := d.draining || len(d.chain.Rates()) == 0
	if isMoot || d.partition.Tracker.StepRegrouping(private.Key{}, d.regrouping, d.shared.Clock.Now()) {
		d.regrouping = nil
		d.turns.Regrouped(d.chain.Generation())
	}
}

// offerTurns has the tracker propose the messages whose turns have come. It returns when it must be called again.
func (d *Dispatcher) offerTurns() (wake int64) {
	d.followProcessors()
	d.regroup()
	offers, wake := d.turns.Poll()
	for _, seq := range offers {
		if subject := d.partition.Tracker.Offer(private.Key{}, seq); subject != "" {
			d.declineIfHeldBack(subject)
		}
	}
	return wake
}

// declineIfHeldBack lets other subjects have the turns of one that cannot use them now.
func (d *Dispatcher) declineIfHeldBack(subject string) {
	if d.partition.Tracker.IsHeldBack(private.Key{}, subject, d.shared.Clock.Now()) {
		d.turns.Decline(subject)
	}
}

// OnNoLongerAside takes the messages whose wait for a turn an entry or a record has ended. For a record, call it
// before OnRecord.
func (d *Dispatcher) OnNoLongerAside(seqs []uint64) { d.turns.Forget(seqs) }

// addSpends gives a record the turns of the messages that it is to send, and the rates that the tracker does not have.
func (d *Dispatcher) addSpends(record *model.Record, tickets []*turns.Ticket) {
	if d.announcesRates {
		for _, rate := range d.chain.Rates() {
			if d.partition.Tracker.KeepsOtherRate(rate) {
				record.Spends = append(record.Spends, model.Spend{Rate: rate})
			}
		}
		d.announcesRates = len(record.Spends) > 0
	}
	record.Spends = append(record.Spends, d.turns.Propose(tickets)...)
}

// endPass gives back the turns that a batch has not spent.
func (d *Dispatcher) endPass(b *batch) {
	if b.pass == nil {
		return
	}
	tracker := d.partition.Tracker
	strays := b.pass.End(func(seq uint64, due int64) bool { return tracker.IsSetAside(private.Key{}, seq, due) })
	for _, seq := range strays {
		tracker.Offer(private.Key{}, seq)
	}
	d.declineIfHeldBack(b.subject)
	if b.chain == d.chain {
		return
	}
	// What earlier processors have just set aside has missed the change.
	for i := range b.messages {
		tracker.Offer(private.Key{}, b.messages[i].Seq)
	}
}
