package sidecar

// The simulation runs real sidecars against a model of nats-server, one event at a time, in an order that a
// seed decides. docs/internals/simulation.md says what is real and what is a model. Its files are:
//
//	sim_test.go            the tests, and the phases of one run
//	sim_world_test.go      the event loop and the random choices
//	sim_faults_test.go     what goes wrong
//	sim_users_test.go      what users do, and what they see
//	sim_level_test.go      the move between format levels, and changes of the settings
//	sim_sources_test.go    the sources: their users, their faults and their checks
//	sim_cancels_test.go    large cancels by tag, and the check of the cancel records
//	sim_turns_test.go      rate limits, and a run of its own that checks their turns
//	sim_retries_test.go    a consumer that retries and crashes, and the check of its attempts
//	sim_audit_test.go      the checks of the promises
//	sim_host_test.go       one sidecar process
//	sim_placement_test.go  one partition in that process
//	sim_leases_test.go     which server each process is on, and whose lease is ended early
//	sim_network_test.go    its connections
//	sim_broker_test.go     the model of nats-server's streams
//	sim_sourcing_test.go   the model of its copying from other streams
//	sim_api_test.go        the model of the JetStream API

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

var (
	firstSeed     = flag.Uint64("sim.seed", 1, "the first seed of the simulation")
	seedCount     = flag.Uint64("sim.seeds", 3, "how many seeds to simulate")
	showTrace     = flag.Bool("sim.trace", false, "print all that happens")
	showLog       = flag.Bool("sim.log", false, "print the sidecars' logs as they are written")
	outages       = flag.Bool("sim.outages", true, "end some runs with an outage longer than the duplicate window")
	replays       = flag.Uint64("sim.replays", 1, "how many seeds to run twice")
	requireChecks = flag.Bool("sim.require-checks", true, "fail if no seed gave a promise's check a case to judge")
)

func TestSimulationKeepsThePromises(t *testing.T) {
	total := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		w := simulate(t, seed)
		if *showTrace {
			fmt.Println(strings.Join(w.trace, "\n"))
		}
		if w.violations != nil {
			t.Fatalf("seed %d breaks:\n%s\nreplay it with: go test ./sidecar -run SimulationKeeps "+
				"-sim.seed %d -sim.seeds 1 -sim.outages=%t -sim.require-checks=false -sim.trace",
				seed, strings.Join(w.violations[:min(len(w.violations), 10)], "\n"), seed, *outages)
		}
		for name, count := range w.counts {
			total[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[name], name)
	}

	for _, check := range slices.Concat(promiseChecks, retryChecks, sourceChecks, takeoverChecks) {
		if *requireChecks && total[string(check)] == 0 {
			t.Errorf("a check never ran: there were no %q, so these seeds show nothing about that promise", check)
		}
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*replays; seed++ {
		first := simulate(t, seed).trace
		second := simulate(t, seed).trace
		// Each trace has the same last line, so a difference shows before the shorter one ends.
		for i := range first {
			if first[i] != second[i] {
				t.Fatalf("seed %d went two ways after\n%s\nfirst:  %s\nsecond: %s",
					seed, strings.Join(first[max(i-10, 0):i], "\n"), first[i], second[i])
			}
		}
	}
}

// simulate runs one seed, and returns the world as it ended.
func simulate(t *testing.T, seed uint64) *world {
	t.Helper()
	var w *world
	// The subtest's name gives the seed even after a panic.
	passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed) // The names of instances and files are random.
		synctest.Test(t, func(*testing.T) {
			w = newWorld(seed)
			defer w.end()
			w.play()
		})
	})
	if !passed {
		t.FailNow()
	}
	return w
}

// A run has four phases. Faults come until faultsEnd. Then everything has time to recover. Then comes the
// trial of P7, in which only some targets fail, and one has a backlog that waits for the pace. After that
// all is well, until nothing is pending.
const (
	startsEnd   = 200 * time.Millisecond
	faultsEnd   = 8 * time.Second
	trialStarts = 24 * time.Second
	trialEnds   = 27 * time.Second
	giveUpAt    = 100 * time.Second
)

func (w *world) play() {
	w.chooseConditions()
	if w.conditions.sourced {
		for _, config := range origins {
			w.broker.create(config)
		}
		w.repeat(150*time.Millisecond, 2*faultsEnd, w.compareReplays)
	}
	if w.oneIn(2) {
		w.startAtLevelOne()
	}
	w.startSidecars()
	w.runFaults()
	w.runTrial()
	if w.oneIn(3) && *outages {
		w.longOutage()
	}
	for w.now() < giveUpAt && w.violations == nil && !w.finished() {
		w.runUntil(w.now() + time.Second)
	}
	if w.violations == nil {
		w.users.audit()
	}
	w.counts["messages"] = len(w.users.sent)
	w.counts["cancels and moves"] = len(w.users.requests)
	w.counts["seconds"] = int(w.now().Seconds())
}

func (w *world) startSidecars() {
	for range pick(w, 1, 2, 3, 3) {
		w.after(w.upTo(50*time.Millisecond), w.startHost)
	}
	w.repeat(50*time.Millisecond, giveUpAt, w.assign)
	w.runUntil(startsEnd)
	if w.owners[0].Load() == nil && !w.conditions.sourced { // Catching up with the sources may take longer.
		w.fail("model: no sidecar starts against the model; see -sim.log")
	}
}

func (w *world) runFaults() {
	w.repeat(pick(w, 15*time.Millisecond, 40*time.Millisecond), faultsEnd, w.users.act)
	w.repeat(4*time.Second, faultsEnd, w.users.burst)
	w.repeat(500*time.Millisecond, faultsEnd, w.users.scheduleFailing)
	w.repeat(4*time.Second, faultsEnd, w.users.debounce)
	w.after(w.upTo(faultsEnd/2), w.users.cancelLargeTag)
	w.repeat(pick(w, 150*time.Millisecond, 400*time.Millisecond, time.Second), faultsEnd, w.injectFault)
	w.repeat(pick(w, 500*time.Millisecond, 3*time.Second), faultsEnd, w.injectClusterFault)
	w.repeat(2*time.Second, faultsEnd, w.changeRateLimit)
	if w.conditions.sourced {
		w.repeat(50*time.Millisecond, faultsEnd, w.users.useOrigins)
		w.repeat(time.Second, faultsEnd, w.injectSourceFault)
	}
	w.runUntil(trialStarts)
}

func (w *world) runTrial() {
	w.breakTwoTargets()
	for range maxPacedInTrial + 20 {
		w.users.schedule(pacedSubject, "", time.Now())
	}
	w.repeat(40*time.Millisecond, trialEnds-time.Second, func() {
		subject := pick(w, simSubjects[:]...)
		w.users.schedule(subject, "", time.Now().Add(w.upTo(100*time.Millisecond)))
	})
	w.runUntil(trialEnds)
}

// finished reports whether each partition's owner has read the whole log, and has nothing left to send.
// The sources must have nothing left to take.
func (w *world) finished() bool {
	for number := range w.owners {
		owner := w.owners[number].Load()
		if owner == nil || owner.host.crashed || !owner.waiting.Load() || !owner.partition.Owns() {
			return false
		}
		state := owner.partition.Tracker()
		if state.Applied() < w.users.logEnds[number] || !state.Empty() || state.AwaitsHistory() {
			return false
		}
		if owner.partition.HasCancelRecordsLeft() {
			return false
		}
	}
	return w.users.retriesToStore == 0 && w.users.missingFromLog() == nil
}

// end crashes every host, and leaves time for its goroutines to return. One that does not fails the test.
func (w *world) end() {
	w.note("the end")
	for _, h := range w.hosts {
		h.crash()
	}
	time.Sleep(time.Minute)
}
