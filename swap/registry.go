package swap

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Registry holds the processors that one sidecar runs: first the steps that the program gave to
// Swap, then the steps of the config file that was last applied.
//
// Call Register before the sidecar starts, and Swap at any time. The zero value is an empty
// registry. A Registry is safe for concurrent use.
type Registry struct {
	// chain is the running chain. It is read without the lock, and is nil until the first change.
	chain atomic.Pointer[Chain]

	// mu guards the fields below, and is held while the chain is replaced.
	mu    sync.Mutex
	kinds map[string]Factory
	// watchers are raised each time the chain is replaced.
	watchers map[wait.Signal]struct{}
}

// Swap replaces all of the program's steps at once. A batch of messages that has already started
// finishes with the old steps. If Swap returns an error, nothing has changed.
//
// The registry never closes these processors. That is left to the program.
func (r *Registry) Swap(steps ...Step) error {
	programSteps := make([]*step, len(steps))
	for i, spec := range steps {
		if err := checkStep(spec, steps[:i]); err != nil {
			return err
		}
		programSteps[i] = newStep(spec, userCode)
	}
	r.replace(func(old *Chain) *Chain {
		return newChain(old.version, old.digest, programSteps, old.fileSteps())
	})
	return nil
}

// checkStep checks a step that was given to Swap. The steps before it are in earlier.
func checkStep(spec Step, earlier []Step) error {
	hasSameName := func(other Step) bool { return other.Name == spec.Name }
	isBadPattern := func(subject string) bool { return !names.IsPattern(subject) }
	switch {
	case spec.Name == "" || spec.Processor == nil:
		return fmt.Errorf("step %d needs both a name and a processor", len(earlier)+1)
	case slices.ContainsFunc(earlier, hasSameName):
		return fmt.Errorf("two steps are named %q; give each its own name", spec.Name)
	case slices.ContainsFunc(spec.Subjects, isBadPattern):
		return fmt.Errorf("step %q: one of %q is not a subject pattern; write them like orders.>",
			spec.Name, spec.Subjects)
	case !slices.Contains([]OnError{"", Dead, Retry, Pass}, spec.OnError):
		return fmt.Errorf("step %q: OnError is %q; use Dead, Retry or Pass", spec.Name, spec.OnError)
	case spec.Timeout < 0 || spec.Timeout > maxTimeout:
		return fmt.Errorf("step %q: Timeout is %s; use up to %s", spec.Name, spec.Timeout, maxTimeout)
	}
	return nil
}

// setFileSteps replaces the steps that came from a stored version, and keeps the program's steps.
func (r *Registry) setFileSteps(version uint64, digest string, steps []*step) {
	r.replace(func(old *Chain) *Chain {
		return newChain(version, digest, old.programSteps(), steps)
	})
}

// replace makes the result of next the running chain. The chain that next is given is never nil.
func (r *Registry) replace(next func(old *Chain) *Chain) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.chain.Load()
	if old == nil {
		old = newChain(0, "", nil, nil)
	}
	chain := next(old)
	chain.generation = old.generation + 1
	r.chain.Store(chain)
	old.replaced.Store(true)
	old.Unref()
	for watcher := range r.watchers {
		watcher.Raise()
	}
}

// Watch has a signal raised each time the running chain is replaced, until stop is called. It is for the sidecar and
// is not part of the public API.
func (r *Registry) Watch(_ private.Key, changed wait.Signal) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers == nil {
		r.watchers = map[wait.Signal]struct{}{}
	}
	r.watchers[changed] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, changed)
	}
}

var validKind = regexp.MustCompile(`^[a-z][a-z0-9_]{0,31}$`)

// Register adds a kind of processor that a config file can name. Call it on every instance, before
// the sidecar's Run.
//
// A registered kind takes the place of a built-in kind with the same name. So a built-in kind that
// is added to delayer later cannot break a program that already uses its name. In the same
// way, a kind named when, mode or on_drop takes the place of that key.
func (r *Registry) Register(kind string, factory Factory) error {
	if !validKind.MatchString(kind) || slices.Contains(commonKeys, kind) || factory == nil {
		return fmt.Errorf("kind %s: give a factory, and a name of lower-case letters, digits and _ that is none of %v",
			problem.Quote(kind), commonKeys)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kinds[kind] != nil {
		return fmt.Errorf("kind %q is registered already", kind)
	}
	if r.kinds == nil {
		r.kinds = map[string]Factory{}
	}
	r.kinds[kind] = factory
	return nil
}

// registeredKinds returns a copy of the kinds that the program has registered.
func (r *Registry) registeredKinds() map[string]Factory {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.kinds)
}

// Acquire returns the running chain, which may be nil, with a reference that the caller must give
// up with Unref. It is for the sidecar and is not part of the public API.
func (r *Registry) Acquire(private.Key) *Chain {
	for {
		chain := r.chain.Load()
		if chain == nil || chain.tryRef() {
			return chain
		}
	}
}
