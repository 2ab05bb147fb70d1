package sidecar

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"
)

// docs/internals/simulation.md says what is real here, and what is a model.

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the first seed of the simulation")
	seedCount = flag.Uint64("sim.seeds", 3, "how many seeds to simulate")
	showTrace = flag.Bool("sim.trace", false, "print all that happens")
	showLog   = flag.Bool("sim.log", false, "print the sidecars' logs as they are written")
	outages   = flag.Bool("sim.outages", true, "end some runs with an outage longer than the duplicate window")
	replays   = flag.Uint64("sim.replays", 1, "how many seeds to run twice")
)

func TestSimulationKeepsThePromises(t *testing.T) {
	total := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		w := simulate(t, seed)
		if *showTrace {
			fmt.Println(strings.Join(w.trace, "\n"))
		}
		if w.violations != nil {
			t.Fatalf("seed %d breaks:\n%s\nreplay it with: go test ./sidecar -run SimulationKeeps -sim.seed %d -sim.seeds 1 -sim.outages=%t -sim.trace",
				seed, strings.Join(w.violations[:min(len(w.violations), 10)], "\n"), seed, *outages)
		}
		for name, count := range w.counts {
			total[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[name], name)
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*replays; seed++ {
		first, second := simulate(t, seed).trace, simulate(t, seed).trace
		for i := range first {
			if first[i] != second[i] {
				t.Fatalf("seed %d went two ways after\n%s\nfirst:  %s\nsecond: %s", seed, strings.Join(first[max(i-10, 0):i], "\n"), first[i], second[i])
			}
		}
	}
}

func simulate(t *testing.T, seed uint64) (w *world) {
	t.Helper()
	// With -v, the name gives the seed of a panic too.
	if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed) // names of instances and files
		synctest.Test(t, func(*testing.T) {
			w = newWorld(seed)
			defer w.end()
			w.play()
		})
	}) {
		t.FailNow()
	}
	return w
}

func (w *world) play() {
	w.chooseWeather()
	for range pick(w, 1, 2, 3, 3) {
		w.after(w.upTo(50*time.Millisecond), w.boot)
	}
	w.repeat(50*time.Millisecond, giveUpAt, w.assign)
	if w.runUntil(200 * time.Millisecond); w.holders[0].Load() == nil {
		w.fail("model: no sidecar starts on it; see -sim.log")
	}

	w.repeat(pick(w, 15*time.Millisecond, 40*time.Millisecond), stormEnds, w.users.act)
	w.repeat(4*time.Second, stormEnds, w.users.burst)
	w.repeat(pick(w, 150*time.Millisecond, 400*time.Millisecond, time.Second), stormEnds, w.strike)
	w.runUntil(trialStarts)

	w.troubleTargets()
	w.repeat(40*time.Millisecond, trialEnds-time.Second, func() { w.users.schedule(pick(w, simSubjects[:]...), "", time.Now().Add(w.upTo(100*time.Millisecond))) })
	if w.runUntil(trialEnds); w.oneIn(3) && *outages {
		w.blackOut()
	}
	for w.now() < giveUpAt && w.violations == nil && !w.atRest() {
		w.runUntil(w.now() + time.Second)
	}
	if w.violations == nil {
		w.users.audit()
	}
	w.counts["messages"], w.counts["cancels and moves"], w.counts["seconds"] = len(w.users.sent), len(w.users.requests), int(w.now().Seconds())
}

// atRest reports whether each partition's owner has read all, and has nothing left to send.
func (w *world) atRest() bool {
	for index := range w.holders {
		t := w.holders[index].Load()
		if t == nil || t.crashed || !t.resting.Load() || !t.p.Owns() || t.p.Tracker().Applied() < w.users.logEnds[index] || !t.p.Tracker().Empty() || t.p.Tracker().AwaitsHistory() {
			return false
		}
	}
	return true
}

// end leaves time for every goroutine to return. One that does not fails the test.
func (w *world) end() {
	w.note("the end")
	for _, h := range w.hosts {
		h.crash()
	}
	time.Sleep(time.Minute)
}
