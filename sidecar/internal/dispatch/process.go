package dispatch

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const (
	// processBudget is how long a batch goes on giving messages to slow processors, while its first message waits.
	processBudget = 10 * time.Millisecond
	// A subject that was told to wait is tried again after maxWait, in case the processors have changed.
	maxWait = 5 * time.Second
	// minDeferral keeps a processor that always defers into the past from spinning.
	minDeferral = time.Millisecond
	maxDeferral = 100 * 365 * 24 * time.Hour
)

// process runs a batch's messages through the processors, in order. It shortens the batch if that takes
// too long, or if a processor tells the subject to wait.
func (p *Preparer) process(ctx context.Context, b *batch) {
	started := p.Clock.Now()
	inputs := make([]swap.Message, len(b.messages))
	planned := 0
	pipeline := b.chain.NewPipeline(func(outcome processing.Outcome) {
		b.plans[planned] = planFor(outcome, &inputs[planned])
		if ticket := b.pass.Ticket(planned); outcome.Verdict == processing.Kept {
			b.plans[planned].ticket = ticket
		} else {
			ticket.GiveBack() // The next message can then have the turn.
		}
		planned++
	})
	rules := processing.Rules{Allowed: p.checkAllowed}
	for i := range b.messages {
		now := p.Clock.Now()
		if i > 0 && now-started > int64(processBudget) {
			break
		}
		inputs[i] = processorInput(&b.messages[i], &b.bodies[i], now)
		rules.Committed = b.messages[i].MaybeSent
		if b.pass != nil {
			rules.Turns = b.pass.Ticket(i)
		}
		if !pipeline.Add(ctx, &inputs[i], rules) {
			break
		}
	}
	pipeline.Finish(ctx)
	b.shorten(planned)
	if b.chain.HasShadows() {
		for i := range b.plans {
			b.plans[i].trail = pipeline.Trail(i)
		}
	}
}

func processorInput(m *model.Message, body *codec.Body, now int64) swap.Message {
	h := nats.Header{}
	addUserHeaders(h, body.Header)
	return swap.Message{
		Subject:      m.Subject,
		ScheduledFor: m.Subject,
		ID:           m.RunID(),
		Tags:         m.Tags,
		Due:          time.Unix(0, m.FirstDue()).UTC(),
		Now:          time.Unix(0, max(now, m.Due)).UTC(),
		Deferred:     m.DeferredFrom != 0,
		Header:       h,
		Body:         body.Data,
	}
}

// planFor turns what the processors decided about a message into its plan. After a failure the plan still
// has the message as far as it was processed, because a search needs to know where it was routed.
func planFor(outcome processing.Outcome, msg *swap.Message) plan {
	switch outcome.Verdict {
	case processing.Kept:
		return plan{processed: msg}
	case processing.Filtered:
		return plan{verdict: model.Filter}
	case processing.Deferred:
		if outcome.ForTurn {
			return plan{verdict: model.SetAside}
		}
		return plan{verdict: model.Defer, until: clampUntil(msg.Now, outcome.Until, maxDeferral)}
	case processing.Waiting:
		if outcome.ForTurn {
			return plan{verdict: model.SetAsideAndWait}
		}
		return plan{verdict: model.Wait, until: clampUntil(msg.Now, outcome.Until, maxWait)}
	case processing.Retrying:
		return plan{verdict: model.Retry, processed: msg, fault: model.FaultOf(outcome.Failure)}
	default:
		fault := model.FaultOf(outcome.Failure)
		if fault.Code == problem.ProcessorFailed {
			fault = model.NewFault(fault.Code, fault.Text()+"; fix the processor or the message, then retry the dead letter")
		}
		return plan{verdict: model.DeadLetter, processed: msg, fault: fault}
	}
}

// clampUntil keeps a time between minDeferral and longest after now.
func clampUntil(now, until time.Time, longest time.Duration) int64 {
	delay := min(max(until.Sub(now), minDeferral), longest)
	return now.Add(delay).UnixNano()
}
