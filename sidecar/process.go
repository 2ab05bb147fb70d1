package sidecar

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	// processBudget is how long a run's first message waits for slow processors to do the later ones.
	processBudget = 10 * time.Millisecond
	// A subject that waits is tried again after maxWait, in case the processors have changed.
	maxWait = 5 * time.Second
	// minDeferral keeps a processor that always defers to the past from spinning.
	minDeferral = time.Millisecond
	maxDeferral = 100 * 365 * 24 * time.Hour
)

// process runs on a goroutine of its own. It may shorten the run.
func (d *dispatcher) process(r *run) {
	defer r.chain.Release()
	started := d.clock.now()
	messages := make([]processor.Message, len(r.Messages))
	rules := processor.Rules{Allowed: func(subject string) *problem.Error { return d.names.CheckAllowed(subject, d.config.AllowTargets) }}
	for i := range r.Messages {
		now := d.clock.now()
		if i > 0 && now-started > int64(processBudget) {
			r.shorten(i)
			return
		}
		m, msg := &r.Messages[i], &messages[i]
		*msg = processor.Message{
			Subject: m.Subject, ScheduledFor: m.Subject, ID: m.RunID(), Tags: m.Tags, Due: time.Unix(0, m.FirstDue()).UTC(), Now: time.Unix(0, max(now, m.Due)).UTC(),
			Deferred: m.DeferredFrom != 0, Header: nats.Header{}, Body: r.bodies[i].Data,
		}
		addUserHeaders(msg.Header, r.bodies[i].Header)
		rules.Committed = m.MaybeSent
		if r.plans[i] = planOf(r.chain.Run(d.ctx, msg, rules), msg); r.plans[i].verdict == tracker.Wait {
			r.shorten(i + 1)
			return
		}
	}
}

func planOf(outcome processor.Outcome, msg *processor.Message) plan {
	until := func(longest time.Duration) int64 {
		return msg.Now.Add(min(max(outcome.Until.Sub(msg.Now), 0), longest)).UnixNano()
	}
	switch outcome.Verdict {
	case processor.Kept:
		return plan{processed: msg}
	case processor.Filtered:
		return plan{verdict: tracker.Filter}
	case processor.Deferred:
		return plan{verdict: tracker.Defer, until: max(until(maxDeferral), msg.Now.Add(minDeferral).UnixNano())}
	case processor.Waiting:
		return plan{verdict: tracker.Wait, until: max(until(maxWait), msg.Now.Add(minDeferral).UnixNano())}
	case processor.Retrying:
		return plan{verdict: tracker.Retry, fault: faultOf(outcome.Failure)}
	default:
		fault := faultOf(outcome.Failure)
		if fault.Code == problem.ProcessorFailed {
			fault.Text += "; fix the processor or the message, then retry the dead letter"
		}
		return plan{verdict: tracker.Kill, fault: fault}
	}
}
