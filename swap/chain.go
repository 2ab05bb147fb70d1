package swap

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Chain is an immutable list of processors that messages pass through in order. It is for the
// sidecar and is not part of the public API.
//
// Get a chain from [Registry.Acquire] or [Manager.Build]. Use a [Pipeline] for the messages
// of a subject that it AppliesTo, then call Unref. Any goroutine that holds a reference may use the chain.
//
// A nil Chain has no processors and is version 0. Do not call Ref or Process on it.
type Chain struct {
	// version and digest identify the stored version that the chain was built from.
	version uint64
	digest  string

	// steps has the program's steps first, then the config file's.
	steps            []*step
	programStepCount int
	// live has the steps that are not in shadow mode, and shadows the others.
	live, shadows []*step
	// rates has the rules of the live rate limits.
	rates []model.Rate
	// generation is set when the chain becomes a registry's running chain.
	generation uint64

	// replaced is set once the chain is no longer a registry's running chain.
	replaced atomic.Bool
	// refs counts the batches that use the chain, plus 1 while it is a registry's running chain.
	refs atomic.Int64
}

// newChain returns a chain with one reference. The chain holds a reference to each of its steps.
func newChain(version uint64, digest string, programSteps, fileSteps []*step) *Chain {
	c := &Chain{
		version:          version,
		digest:           digest,
		steps:            slices.Concat(programSteps, fileSteps),
		programStepCount: len(programSteps),
	}
	c.refs.Store(1)
	for _, s := range c.steps {
		s.ref()
		if s.isShadow() {
			c.shadows = append(c.shadows, s)
		} else {
			c.live = append(c.live, s)
		}
		if s.limit != nil && !s.isShadow() {
			c.rates = append(c.rates, s.limit.rate)
		}
	}
	return c
}

// programSteps returns the steps that were given to Swap.
func (c *Chain) programSteps() []*step {
	return c.steps[:c.programStepCount]
}

// fileSteps returns the steps that were built from a config file.
func (c *Chain) fileSteps() []*step {
	if c == nil {
		return nil
	}
	return c.steps[c.programStepCount:]
}

// Version returns the number of the stored version that the chain was built from.
func (c *Chain) Version() uint64 {
	if c == nil {
		return 0
	}
	return c.version
}

// AppliesTo reports whether any processor would see a message on the subject before it leaves. That leaves
// out those in shadow mode.
func (c *Chain) AppliesTo(subject string) bool {
	if c == nil {
		return false
	}
	return slices.ContainsFunc(c.live, func(s *step) bool { return s.appliesTo(subject) })
}

// HasShadows reports whether any processor is in shadow mode.
func (c *Chain) HasShadows() bool { return c != nil && len(c.shadows) > 0 }

// ShadowsApplyTo is like AppliesTo, for the processors in shadow mode.
func (c *Chain) ShadowsApplyTo(subject string) bool {
	return c != nil && slices.ContainsFunc(c.shadows, func(s *step) bool { return s.appliesTo(subject) })
}

// NamesFor returns the names of the live processors that would see a message on the subject, in one string.
func (c *Chain) NamesFor(_ private.Key, subject string) string {
	var names []string
	for _, s := range c.live {
		if s.appliesTo(subject) {
			names = append(names, s.name)
		}
	}
	return strings.Join(names, ", ")
}

// Process passes one message through the steps in order. It stops at the first step that does not
// keep the message.
func (c *Chain) Process(ctx context.Context, msg *Message, rules processing.Rules) processing.Outcome {
	var outcome processing.Outcome
	pipeline := c.NewPipeline(func(reported processing.Outcome) { outcome = reported })
	pipeline.Add(ctx, msg, rules)
	pipeline.Finish(ctx)
	return outcome
}

// ShownTarget returns the subject of a processed message for a log or an error, without the parts that
// may come from a body. scheduledBody is the body before any processor changed it.
func (c *Chain) ShownTarget(msg *Message, scheduledBody []byte) string {
	return redactor{chain: c, scheduledBody: scheduledBody}.target(msg)
}

// Ref adds a reference to the chain. The caller must already hold a reference.
func (c *Chain) Ref() {
	c.refs.Add(1)
}

// tryRef adds a reference, unless none is left. A chain with no references has been replaced, and
// its processors may be closed.
func (c *Chain) tryRef() bool {
	refs := c.refs.Load()
	return refs > 0 && c.refs.CompareAndSwap(refs, refs+1)
}

// refIfRunning adds a reference, unless the chain has been replaced.
func (c *Chain) refIfRunning() bool {
	for !c.replaced.Load() {
		if c.tryRef() {
			return true
		}
	}
	return false
}

// Unref gives up a reference. Giving up the last reference closes the processors that no other
// chain shares.
func (c *Chain) Unref() {
	if c == nil {
		return
	}
	if c.refs.Add(-1) != 0 {
		return
	}
	for _, s := range c.steps {
		s.unref()
	}
}

// counts returns what each processor has done since it was built.
func (c *Chain) counts() []api.ProcessorCounts {
	if c == nil {
		return nil
	}
	var counts []api.ProcessorCounts
	for _, s := range c.steps {
		counts = append(counts, s.counts())
	}
	api.LimitSamples(counts)
	return counts
}
