package dispatch

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Processors in shadow mode have no part in a round. They get a copy of a message once the round has ended that
// message, so they see it once however often it was deferred or sent. This file finds that moment.

// shadowEnded offers the shadows the messages that a record has just ended without sending them.
func (d *Dispatcher) shadowEnded(b *batch, releasedMessages []model.Message) {
	if !b.chain.HasShadows() {
		return
	}
	for i := range b.plans {
		p := &b.plans[i]
		mayEnd := p.verdict == model.Filter || p.verdict == model.DeadLetter || p.verdict == model.Retry
		if (p.verdict == model.Found || mayEnd && p.trail != nil) && d.hasEnded(&b.messages[i], releasedMessages) {
			d.offerToShadows(b, i)
		}
	}
}

// hasEnded reports whether a verdict other than Send has taken effect on a message, and will not be asked for again.
func (d *Dispatcher) hasEnded(m *model.Message, releasedMessages []model.Message) bool {
	current, isPending := d.partition.Tracker.Exportable(m.Seq)
	if !isPending || current.RunID() != m.RunID() {
		return true
	}
	// A series stays pending while its run leaves for the dead letters.
	return isSeries(*m) && slices.ContainsFunc(releasedMessages, func(r model.Message) bool { return r.Seq == m.Seq })
}

// offerToShadows queues a batch's message i for the shadow steps that it has reached, if there are any.
func (d *Dispatcher) offerToShadows(b *batch, i int) {
	p := &b.plans[i]
	switch {
	case p.trail != nil:
		d.shared.Shadows.offerTrail(b.subject, p.trail)
	case p.processed != nil || !b.chain.ShadowsApplyTo(b.subject):
	case b.chain.AppliesTo(b.subject) || b.bodies[i].Lost:
		// A late reply has ended it, and what the live steps made of it is no longer known.
		b.chain.MissShadows(b.subject)
	default:
		d.shared.Shadows.offerUnprocessed(b.chain, &b.messages[i], &b.bodies[i], b.barrierTime)
	}
}
