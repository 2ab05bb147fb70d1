package dispatch

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A message whose last attempt had no clear answer is sent again with the same Nats-Msg-Id, and the
// target's stream drops the duplicate. But a stream remembers an ID only for its duplicate window. So
// after a long outage the stream is searched for the message first.

// mayBeStored reports whether a stream may have the message from an earlier attempt.
func mayBeStored(m model.Message) bool {
	return m.MaybeSent && (isDeadLetter(&m) || header.Mode(m.Mode) != header.Core)
}

// isDeadLetter reports whether the message is on its way to the dead letters.
func isDeadLetter(m *model.Message) bool {
	return m.State == model.Dead || m.Series != nil && m.Series.DeadLettering
}

// search looks for the batch's messages that may be stored already, once for each target.
func (p *Preparer) search(ctx context.Context, b *batch) {
	byTarget := map[string][]int{}
	for i := range b.plans {
		plan, m := &b.plans[i], &b.messages[i]
		switch {
		case !mayBeStored(*m):
		case isDeadLetter(m):
			*plan = deadLetterPlan(p.Names)
			target := p.Names.Dead(">")
			byTarget[target] = append(byTarget[target], i)
		case plan.verdict == model.Send && plan.unsendable == nil && plan.route.Acked:
			target := b.target(i)
			byTarget[target] = append(byTarget[target], i)
		}
	}
	for target, positions := range byTarget {
		p.searchTarget(ctx, b, target, positions)
	}
}

// searchTarget looks in one target's stream for the messages at these positions of the batch.
func (p *Preparer) searchTarget(ctx context.Context, b *batch, target string, positions []int) {
	now := p.Clock.Now()
	earliestAttempt := now
	ids := make([]string, len(positions))
	for n, i := range positions {
		m := &b.messages[i]
		ids[n] = msgID(p.Names, m)
		// A message cannot have left before it was both stored and due.
		earliestAttempt = min(earliestAttempt, max(m.FirstDue(), m.Stored))
	}

	result, err := p.Searcher.Search(ctx, target, ids, time.Duration(now-earliestAttempt))
	for n, i := range positions {
		plan := &b.plans[i]
		switch {
		case err != nil:
			plan.unsendable = undeliverable(err)
		case result.Stored[ids[n]]:
			plan.alreadyStored = true
		case result.SendWithin > 0:
			plan.sendBy = now + int64(result.SendWithin)
		default:
			plan.doubt = result.Doubt
		}
	}
	if len(result.Stored) > 0 {
		p.Warnings.Warn("messages that were in doubt are in their stream, and are not sent again",
			"subject", target, "count", len(result.Stored))
	}
}
