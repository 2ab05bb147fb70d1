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
	// glance is the longest that the world leaves unseen what a sidecar's own timer has done.
	glance = 20 * time.Millisecond
)

// world is one run. It does one thing at a time, each at an instant of its own, and then waits until
// every goroutine is blocked. So the seed alone decides the order of everything.
type world struct {
	random *rand.Rand
	names  names.Deployment
	start  time.Time
	events *btree.BTreeG[event]

	broker  broker
	hosts   []*host
	holders [simPartitions]atomic.Pointer[tenure]
	weather weather
	users   users

	trace      []string
	violations []string
	counts     map[string]int
}

type event struct {
	at time.Duration
	do func()
}

func newWorld(seed uint64) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), counts: map[string]int{},
		events: btree.NewG(16, func(a, b event) bool { return a.at < b.at }),
	}
	w.names, _ = names.New("", "") // the defaults are valid
	w.broker, w.users = newBroker(w), newUsers(w)
	return w
}

func (w *world) now() time.Duration { return time.Since(w.start) }

func (w *world) after(delay time.Duration, do func()) {
	e := event{w.now() + max(delay, 0) + w.upTo(time.Microsecond), do}
	for w.events.Has(e) {
		e.at++
	}
	w.events.ReplaceOrInsert(e)
}

// repeat acts at random intervals, until a time.
func (w *world) repeat(mean, until time.Duration, do func()) {
	w.after(w.upTo(2*mean), func() {
		if w.now() < until {
			do()
			w.repeat(mean, until, do)
		}
	})
}

func (w *world) runUntil(end time.Duration) {
	for w.now() < end && w.violations == nil {
		next, found := w.events.Min()
		if !found || next.at > w.now()+glance {
			time.Sleep(glance)
			w.settle()
			continue
		}
		time.Sleep(next.at - w.now())
		synctest.Wait()
		w.events.Delete(next)
		next.do()
		w.counts["events"]++
		w.settle()
	}
}

func (w *world) settle() {
	synctest.Wait()
	for _, h := range w.hosts {
		h.collect()
	}
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) within(limit time.Duration) time.Duration { return w.upTo(2*limit+1) - limit - 1 }

func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%12.9f ", w.now().Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}
