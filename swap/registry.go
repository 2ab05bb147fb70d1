package swap

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
)

// Registry holds the running chain. Its zero value has no processors, at version 0.
type Registry struct {
	chain atomic.Pointer[Chain]
}

// Swap replaces the whole chain in one step and returns its version. A batch that has started
// finishes with the chain that it read. After an error the running chain stays.
func (r *Registry) Swap(steps ...Step) (version uint64, err error) {
	for i, step := range steps {
		switch {
		case step.Name == "" || step.Processor == nil:
			return 0, fmt.Errorf("step %d needs both a name and a processor", i+1)
		case slices.ContainsFunc(steps[:i], func(earlier Step) bool { return earlier.Name == step.Name }):
			return 0, fmt.Errorf("two steps are named %q; give each its own name", step.Name)
		}
	}
	next := &Chain{steps: slices.Clone(steps)}
	for {
		running := r.chain.Load()
		next.version = running.Version() + 1
		if r.chain.CompareAndSwap(running, next) {
			return next.version, nil
		}
	}
}

// Chain returns the running chain.
func (r *Registry) Chain() *Chain { return r.chain.Load() }

// Chain is one version of the processors. It never changes. A nil Chain is the empty version 0.
type Chain struct {
	version uint64
	steps   []Step
}

// Version counts the swaps that led to this chain.
func (c *Chain) Version() uint64 {
	if c == nil {
		return 0
	}
	return c.version
}

// Empty reports whether the chain has no processors.
func (c *Chain) Empty() bool { return c == nil || len(c.steps) == 0 }

// Run passes a message through the steps until one drops it or fails. If it is committed, having
// perhaps been sent already, no step can drop it.
func (c *Chain) Run(ctx context.Context, msg *Message, committed bool) (keep bool, err error) {
	if c == nil {
		return true, nil
	}
	for _, step := range c.steps {
		keep, err := step.run(ctx, msg)
		if err != nil {
			return false, fmt.Errorf("processor %q: %w", step.Name, err)
		}
		if !keep && !committed {
			return false, nil
		}
	}
	return true, nil
}

func (s Step) run(ctx context.Context, msg *Message) (keep bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return s.Processor.Process(ctx, msg)
}
