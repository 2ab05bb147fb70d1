package swap

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// This file calls a step in shadow mode, and counts what it would have done. trail.go has the message that it sees.

// trial is what one step in shadow mode would have done to one message.
type trial struct {
	// unmatched is set if the step's condition was false.
	unmatched bool
	outcome   processing.Outcome
	// failure is set if the step failed, even if its OnError passes the message on.
	failure string
	// changed names the parts of the message that the step changed.
	changed []string
}

// would returns the value of [api.ShadowSample.Would] for the trial, or "" if the message would be left as it was.
func (t *trial) would() string {
	switch {
	case t.failure != "":
		return api.WouldFail
	case t.outcome.Verdict == processing.Filtered, t.outcome.Verdict == processing.Dead:
		return api.WouldDrop
	case t.outcome.Verdict != processing.Kept:
		return api.WouldDefer
	case len(t.changed) > 0:
		return api.WouldChange
	}
	return ""
}

// reachesNextStep reports whether the later steps would see the message. A postponed message
// would get to them in the end.
func (t *trial) reachesNextStep() bool {
	verdict := t.outcome.Verdict
	return verdict == processing.Kept || verdict == processing.Deferred || verdict == processing.Waiting
}

// try calls a step in shadow mode on a copy of a message. The caller holds cpu.
func (s *step) try(ctx context.Context, msg *Message, rules processing.Rules, shown redactor, cpu sync.Locker) trial {
	r := result{keep: true}
	if s.when != nil {
		r = s.when.waitWithout(cpu, func() result { return s.checkCondition(ctx, msg) })
	}
	if r.err == nil && !r.keep {
		return trial{unmatched: true}
	}
	before := shallowCopy(msg)
	if r.err == nil {
		r = s.waitWithout(cpu, func() result { return s.callAndAwait(ctx, msg) })
	}

	t := trial{outcome: s.judge(r, before.Subject, msg, rules, shown), changed: changedParts(&before, msg)}
	_, postponed := errors.AsType[*postponedError](r.err)
	switch {
	case r.err != nil && !postponed:
		t.failure = shown.failure(msg, r.err)
	case r.keep && t.outcome.Failure != nil:
		t.failure = t.outcome.Failure.Text // The new subject is not allowed.
	}
	return t
}

// waitWithout makes a call of the step. Unless the step only computes, it gives up cpu meanwhile.
func (s *step) waitWithout(cpu sync.Locker, call func() result) result {
	if s.origin != localBuiltin {
		cpu.Unlock()
		defer cpu.Lock()
	}
	return call()
}

// callAndAwait calls a processor of any origin.
func (s *step) callAndAwait(ctx context.Context, msg *Message) result {
	if s.origin == networkBuiltin {
		return s.startCall(ctx, msg).await()
	}
	return s.call(ctx, msg)
}

func changedParts(before, after *Message) []string {
	var parts []string
	if after.Subject != before.Subject {
		parts = append(parts, "subject")
	}
	if !maps.EqualFunc(after.Header, before.Header, slices.Equal) {
		parts = append(parts, "headers")
	}
	if !bytes.Equal(after.Body, before.Body) {
		parts = append(parts, "body")
	}
	return parts
}

// shadowTally has the counts of a step in shadow mode. It is safe for concurrent use.
type shadowTally struct {
	mu     sync.Mutex
	counts api.ShadowCounts
}

func (t *shadowTally) add(msg *Message, tried *trial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tried.unmatched {
		t.counts.Unmatched++
		return
	}
	t.counts.Seen++
	would := tried.would()
	switch would {
	case api.WouldDrop:
		t.counts.Dropped++
	case api.WouldDefer:
		t.counts.Deferred++
	case api.WouldChange:
		t.counts.Changed++
	case api.WouldFail:
		t.counts.Failed++
	default:
		return
	}
	// The subject is the scheduled one, because a routed subject may come from the body.
	t.counts.AddSample(api.ShadowSample{
		Would:   would,
		Subject: msg.ScheduledFor,
		ID:      msg.ID,
		Time:    msg.Now.Truncate(time.Millisecond),
		Error:   tried.failure,
	})
}

func (t *shadowTally) addMissed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.Missed++
}

func (t *shadowTally) read() *api.ShadowCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := t.counts
	counts.Samples = slices.Clone(counts.Samples)
	return &counts
}
