package processor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Registry holds the running chain of one sidecar: the steps that its program gives, and after them
// those of the stored version. Its zero value has none.
type Registry struct {
	chain atomic.Pointer[Chain]

	mu    sync.Mutex // for changes
	kinds map[string]Factory
}

// Swap replaces the program's steps, all at once, or leaves the running chain and says why.
func (r *Registry) Swap(steps ...Step) error {
	given := make([]*step, len(steps))
	for i, s := range steps {
		given[i] = newStep(s, foreign)
		switch {
		case s.Name == "" || s.Processor == nil:
			return fmt.Errorf("step %d needs both a name and a processor", i+1)
		case slices.ContainsFunc(steps[:i], func(earlier Step) bool { return earlier.Name == s.Name }):
			return fmt.Errorf("two steps are named %q; give each its own name", s.Name)
		case slices.ContainsFunc(s.Subjects, func(subject string) bool { return !names.IsPattern(subject) }):
			return fmt.Errorf("step %q: one of %q is not a subject pattern; write them like orders.>", s.Name, s.Subjects)
		case !slices.Contains([]OnError{Dead, Retry, Pass}, given[i].OnError):
			return fmt.Errorf("step %q: OnError is %q; use Dead, Retry or Pass", s.Name, s.OnError)
		case s.Timeout < 0 || s.Timeout > maxTimeout:
			return fmt.Errorf("step %q: Timeout is %s; use up to %s", s.Name, s.Timeout, maxTimeout)
		}
	}
	r.replace(func(old *Chain) *Chain { return newChain(old.version, old.digest, given, old.steps[old.given:]) })
	return nil
}

func (r *Registry) replace(next func(old *Chain) *Chain) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.chain.Load()
	if old == nil {
		old = newChain(0, "", nil, nil)
	}
	r.chain.Store(next(old))
	old.Release()
}

var (
	validKind = regexp.MustCompile(`^[a-z][a-z0-9_]{0,31}$`)
	// Names of built-in kinds are not reserved: a later release's must not break a program that has one.
	commonKeys = []string{"name", "subjects", "on_error", "timeout"}
)

// Register lets a file name a kind of the program's own.
func (r *Registry) Register(kind string, factory Factory) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !validKind.MatchString(kind) || slices.Contains(commonKeys, kind) || factory == nil:
		return fmt.Errorf("kind %s: give a factory, and a name of lower-case letters, digits and _ that is none of %v", problem.Quote(kind), commonKeys)
	case r.kinds[kind] != nil:
		return fmt.Errorf("kind %q is registered already", kind)
	case r.kinds == nil:
		r.kinds = map[string]Factory{}
	}
	r.kinds[kind] = factory
	return nil
}

func (r *Registry) registered() map[string]Factory {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.kinds)
}

// Acquire returns the running chain, for one batch. Release it after.
func (r *Registry) Acquire() *Chain {
	for {
		c := r.chain.Load()
		if c == nil {
			return nil
		}
		// With no user left it has been replaced, and may be closed.
		if users := c.users.Load(); users > 0 && c.users.CompareAndSwap(users, users+1) {
			return c
		}
	}
}
