package processor

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Chain is one version of the processors. It never changes. A nil Chain is the empty version 0.
type Chain struct {
	version uint64
	digest  string
	// The first given of the steps came from Swap, and the rest from the stored version.
	steps []*step
	given int
	// users counts the batches that have it, and the registry while it is the running one.
	users atomic.Int64
}

func newChain(version uint64, digest string, given, stored []*step) *Chain {
	c := &Chain{version: version, digest: digest, steps: slices.Concat(given, stored), given: len(given)}
	c.users.Store(1)
	for _, s := range c.steps {
		s.users.Add(1)
	}
	return c
}

// Version is the stored one that it was built from.
func (c *Chain) Version() uint64 {
	if c == nil {
		return 0
	}
	return c.version
}

// Touches reports whether a message on the subject would meet any processor.
func (c *Chain) Touches(subject string) bool {
	return c != nil && slices.ContainsFunc(c.steps, func(s *step) bool { return s.covers(subject) })
}

// Retain adds a user to a chain that has one. Each must Release it.
func (c *Chain) Retain() { c.users.Add(1) }

// Release closes, after the last user, the processors that no other chain has.
func (c *Chain) Release() {
	if c != nil && c.users.Add(-1) == 0 {
		for _, s := range c.steps {
			s.release()
		}
	}
}

// Counts are since each processor was built.
func (c *Chain) Counts() (counts []api.ProcessorCounts) {
	if c == nil {
		return nil
	}
	for _, s := range c.steps {
		counts = append(counts, api.ProcessorCounts{
			Name: s.Name, Seen: s.seen.Load(), Filtered: s.filtered.Load(), Deferred: s.deferred.Load(), Failed: s.failed.Load(),
		})
	}
	return counts
}

// Verdict is what a chain made of a message.
type Verdict uint8

// The verdicts.
const (
	Kept Verdict = iota
	Filtered
	Deferred
	Waiting
	Retrying
	Killed
)

// Outcome has the step that decided, and the time or the failure that goes with its verdict.
type Outcome struct {
	Verdict Verdict
	Step    string
	Until   time.Time
	Failure *problem.Error
}

// Rules are for one message.
type Rules struct {
	// Committed is set if it may have been sent already. Then no step can drop it or put it off.
	Committed bool
	// Allowed checks a subject that a step has changed.
	Allowed func(subject string) *problem.Error
}

// Run passes a message through the steps, until one decides against it.
func (c *Chain) Run(ctx context.Context, msg *Message, rules Rules) Outcome {
	for _, s := range c.steps {
		subject := msg.Subject
		if !s.covers(subject) {
			continue
		}
		s.seen.Add(1)
		keep, err := s.run(ctx, msg)
		if err == nil && keep && msg.Subject == subject {
			continue
		}
		if outcome := s.judge(msg, keep, err, msg.Subject != subject, rules); outcome.Verdict != Kept {
			outcome.Step = s.Name
			return outcome
		}
	}
	return Outcome{}
}

func (s *step) judge(msg *Message, keep bool, err error, routed bool, rules Rules) Outcome {
	var put *delay
	switch {
	case errors.As(err, &put):
		if rules.Committed {
			return Outcome{}
		}
		if s.deferred.Add(1); put.inLine {
			return Outcome{Verdict: Waiting, Until: put.until}
		}
		return Outcome{Verdict: Deferred, Until: put.until}
	case err != nil:
		s.failed.Add(1)
		return Outcome{
			Verdict: map[OnError]Verdict{Pass: Kept, Retry: Retrying, Dead: Killed}[s.OnError],
			Failure: problem.New(problem.ProcessorFailed, "processor %q: %s", s.Name, problem.Line(err.Error(), 400)),
		}
	case !keep && !rules.Committed:
		s.filtered.Add(1)
		return Outcome{Verdict: Filtered}
	case routed:
		if refusal := rules.Allowed(msg.Subject); refusal != nil {
			s.failed.Add(1)
			return Outcome{Verdict: Killed, Failure: problem.New(refusal.Code, "processor %q: %s", s.Name, refusal.Text)}
		}
	}
	return Outcome{}
}
