package sidecar

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	simPartitions = 2
	// simCoreRate is the pace for core subscribers. It is low, so that a small burst has to wait for it.
	simCoreRate = 60
	// maxIdleStep is the longest that the world takes to notice what a sidecar's own timer has done.
	maxIdleStep = 20 * time.Millisecond
)

// world is one run of the simulation. It does one thing at a time, each at an instant of its own, and then
// waits until every goroutine is blocked. So the seed alone decides the order of everything. Time is that
// of testing/synctest, so sleeping takes no real time.
type world struct {
	random *rand.Rand
	names  names.Deployment
	start  time.Time
	events *btree.BTreeG[event]

	broker  broker
	cluster cluster
	hosts   []*host
	// owners has the placement to which each partition was last granted.
	owners     [simPartitions]atomic.Pointer[placement]
	conditions conditions
	users      users
	// replayed has what was first seen of each partition, at each sequence of the log.
	replayed map[[2]uint64]replayed

	trace      []string
	violations []string
	counts     map[string]int
}

// event is something to do at a time since the start of the run.
type event struct {
	at time.Duration
	do func()
}

func newWorld(seed uint64) *world {
	deployment, err := names.New("", "")
	must(err)
	w := &world{
		random:   rand.New(rand.NewPCG(seed, 0)),
		names:    deployment,
		start:    time.Now(),
		events:   btree.NewG(16, func(a, b event) bool { return a.at < b.at }),
		counts:   map[string]int{},
		replayed: map[[2]uint64]replayed{},
	}
	w.broker = newBroker(w)
	w.users = newUsers(w)
	return w
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// now returns the time since the start of the run.
func (w *world) now() time.Duration { return time.Since(w.start) }

// after schedules an event. No two events get the same instant.
func (w *world) after(delay time.Duration, do func()) {
	e := event{at: w.now() + max(delay, 0) + w.upTo(time.Microsecond), do: do}
	for w.events.Has(e) {
		e.at++
	}
	w.events.ReplaceOrInsert(e)
}

// repeat does something at random intervals, until a time.
func (w *world) repeat(mean, until time.Duration, do func()) {
	w.after(w.upTo(2*mean), func() {
		if w.now() < until {
			do()
			w.repeat(mean, until, do)
		}
	})
}

// runUntil is the event loop. It stops early if a promise is broken.
func (w *world) runUntil(end time.Duration) {
	for w.now() < end && w.violations == nil {
		next, found := w.events.Min()
		if !found || next.at > w.now()+maxIdleStep {
			time.Sleep(maxIdleStep)
			w.collect()
			continue
		}
		time.Sleep(next.at - w.now())
		synctest.Wait()
		w.events.Delete(next)
		next.do()
		w.counts["events"]++
		w.collect()
	}
}

// collect waits until every goroutine is blocked, and then takes what the sidecars have done.
func (w *world) collect() {
	synctest.Wait()
	for _, h := range w.hosts {
		h.collect()
	}
}

// upTo returns a random duration that is above zero and at most limit.
func (w *world) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(w.random.Int64N(int64(limit)))
}

// plusOrMinus returns a random duration from -limit to limit.
func (w *world) plusOrMinus(limit time.Duration) time.Duration { return w.upTo(2*limit+1) - limit - 1 }

// oneIn is true once in n calls, on average. It is never true if n is zero.
func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// note adds a line to the trace.
func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%12.9f ", w.now().Seconds())+fmt.Sprintf(format, args...))
}

// fail records a broken promise, whose name begins the text, or a gap in the model.
func (w *world) fail(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}
