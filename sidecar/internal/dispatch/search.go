package dispatch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// A message whose last attempt had no clear answer is sent again with the same Nats-Msg-Id, and the
// target's stream drops the duplicate. But a stream remembers an ID only for its duplicate window. So
// after a long outage the stream is searched for the message first. So it is for an overdue message, which
// takeover.go explains.
//
// The stream is also searched if such a message is not to be sent, as when a processor fails on it. A
// message that is found ends as delivered, whatever its plan was.

// isDeadLetter reports whether the message is on its way to the dead letters.
func isDeadLetter(m *model.Message) bool {
	return m.State == model.Dead || m.Series != nil && m.Series.DeadLettering
}

// searchKind says why a message is searched for.
type searchKind uint8

const (
	// beforeResend: it is possibly sent, and is to be sent again.
	beforeResend searchKind = iota
	// beforeGivingUp: it is possibly sent, and is to be dead-lettered, at once or after more retries.
	beforeGivingUp
	// afterOutage: it is overdue.
	afterOutage
)

// searchGroup identifies the messages of a batch that share one search.
type searchGroup struct {
	target string
	kind   searchKind
}

// search looks for the batch's messages that may be stored already, once for each target.
func (p *Preparer) search(ctx context.Context, b *batch) {
	groups := map[searchGroup][]int{}
	// The searches go in the order of their first messages, so that a simulation can be replayed.
	var order []searchGroup
	for i := range b.plans {
		group, needed := p.groupOf(b, i)
		if !needed {
			continue
		}
		if groups[group] == nil {
			order = append(order, group)
		}
		groups[group] = append(groups[group], i)
	}
	if len(groups) > 0 && p.AwaitSearch != nil {
		done := p.AwaitSearch(ctx, b.subject)
		defer done()
	}
	for _, group := range order {
		positions := groups[group]
		if group.kind == afterOutage {
			p.searchOverdue(ctx, b, group.target, positions)
		} else {
			p.searchInDoubt(ctx, b, group, positions)
		}
	}
	for i := range b.plans {
		p.nameDoubt(&b.plans[i], &b.messages[i])
	}
}

// postponing are the verdicts after which a message is processed again.
var postponing = []model.Verdict{model.Defer, model.Wait, model.SetAside, model.SetAsideAndWait}

// groupOf says which search the batch's message i needs, if any. It gives a dead letter its plan.
func (p *Preparer) groupOf(b *batch, i int) (_ searchGroup, needed bool) {
	plan, m := &b.plans[i], &b.messages[i]
	if !b.outage.mayHaveStored(*m) {
		return searchGroup{}, false
	}
	group := searchGroup{target: b.target(i)}
	if isDeadLetter(m) {
		*plan = deadLetterPlan(p.Names)
		group.target = p.Names.Dead(">")
	}

	sends := plan.verdict == model.Send
	switch {
	case sends && (plan.unsendable != nil || plan.route.IsCore() && plan.route.Wait == 0):
		return group, false
	case slices.Contains(postponing, plan.verdict):
		return group, false // It comes up again.
	case !m.MaybeSent:
		group.kind = afterOutage
	case sends:
		group.kind = beforeResend
	default:
		group.kind = beforeGivingUp
	}
	return group, true
}

// searchInDoubt looks in one target's stream for the possibly sent messages at these positions of the batch.
func (p *Preparer) searchInDoubt(ctx context.Context, b *batch, group searchGroup, positions []int) {
	now := p.Clock.Now()
	ids := make([]string, len(positions))
	for n, i := range positions {
		ids[n] = msgID(p.Names, &b.messages[i])
	}
	search := p.Searcher.Search
	if group.kind == beforeGivingUp {
		search = p.Searcher.SearchAll
	}
	age := max(now-b.lowestKeyAt(positions).Ready, 0)

	result, err := search(ctx, group.target, ids, time.Duration(age))
	for n, i := range positions {
		plan := &b.plans[i]
		switch {
		case result.Stored[ids[n]]:
			b.planFound(i)
		case group.kind == beforeGivingUp:
			// The plan stands even if the search failed, and the dead letter names the doubt.
		case err != nil:
			plan.unsendable = undeliverable(err)
		default:
			plan.doubt = result.Doubt
			if result.SendWithin > 0 {
				plan.sendBy = now + int64(result.SendWithin)
			}
		}
	}
	if len(result.Stored) > 0 {
		p.Warnings.Warn("messages that were in doubt are in their stream, and are not sent again",
			"subject", b.messages[0].Subject, "count", len(result.Stored))
	}
}

// searchOverdue looks in one target's stream for the overdue messages at these positions of the batch.
func (p *Preparer) searchOverdue(ctx context.Context, b *batch, target string, positions []int) {
	result, err := b.outage.lookback.Find(ctx, target, b.lowestKeyAt(positions), b.sendsAll(positions))
	if result.Doubt != "" {
		p.Warnings.Warn("overdue messages are sent without a full search; if the log has lost its end, "+
			"some may be stored twice", "subject", b.messages[0].Subject, "because", result.Doubt)
	}
	found := 0
	for _, i := range positions {
		switch {
		case result.Stored[msgID(p.Names, &b.messages[i])]:
			b.planFound(i)
			found++
		case err != nil && b.plans[i].verdict == model.Send:
			b.plans[i].unsendable = undeliverable(err)
		}
	}
	if found > 0 {
		p.Warnings.Warn("overdue messages are in their stream, and are not sent again",
			"subject", b.messages[0].Subject, "count", found)
		b.outage.damage.Report(fmt.Sprintf("stream %s has lost its end, as in a power loss: targets have deliveries "+
			"that it has no record of, and those that are found are not sent again; publish again what was scheduled, "+
			"moved or cancelled just before, and set sync_interval: always in the server's config", p.Names.LogStream()))
	}
}

// nameDoubt adds to the fault of a message that is given up that it may have arrived after all. Even a
// search that found nothing does not rule that out: an attempt can still be on its way, and a processor may
// have routed it elsewhere. The tracker does the same for a message that runs out of retries.
func (p *Preparer) nameDoubt(plan *plan, m *model.Message) {
	if !m.MaybeSent || plan.verdict != model.DeadLetter {
		return
	}
	plan.fault = model.NewFault(plan.fault.Code, fmt.Sprintf(
		"%s; an earlier attempt may have reached the target, so first look there for Nats-Msg-Id %s",
		plan.fault.Text(), problem.Quote(msgID(p.Names, m))))
}

// planFound has the batch's message i end as delivered, without another attempt.
func (b *batch) planFound(i int) {
	b.plans[i] = plan{verdict: model.Found, until: b.messages[i].Due, trail: b.plans[i].trail}
}

func (b *batch) sendsAll(positions []int) bool {
	for _, i := range positions {
		if b.plans[i].verdict != model.Send {
			return false
		}
	}
	return true
}

func (b *batch) lowestKeyAt(positions []int) streams.SortKey {
	messages := make([]model.Message, len(positions))
	for n, i := range positions {
		messages[n] = b.messages[i]
	}
	return lowestKey(messages)
}
