package sourcing_test

// This simulation runs real keepers and real partitions against a model of the server's sourcing. Anything may
// happen between two calls of a keeper. docs/internals/simulation.md describes it. Its files are:
//
//	sim_test.go           the tests, the event loop, and the phases of one run
//	sim_faults_test.go    what goes wrong
//	sim_users_test.go     what users publish, and the sources that operators set
//	sim_audit_test.go     the checks
//	sim_instance_test.go  one keeper, and its calls
//	sim_origin_test.go    the model of a user's stream
//	sim_log_test.go       the model of the log, and the partitions that read it
//	sim_copier_test.go    the model of a JetStream source

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

var (
	firstSeed     = flag.Uint64("sim.seed", 1, "the first seed of the simulation")
	seedCount     = flag.Uint64("sim.seeds", 24, "how many seeds to simulate")
	showTrace     = flag.Bool("sim.trace", false, "print all that happens")
	without       = flag.String("sim.without", "", "leave out the kinds of fault whose names match this expression")
	requireChecks = flag.Bool("sim.require-checks", true, "fail if some situation occurs in no seed")
)

func TestSimulationKeepsThePromisesOfSources(t *testing.T) {
	t.Parallel()
	total := map[situation]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		w := simulate(seed, *showTrace)
		if *showTrace {
			fmt.Println(strings.Join(w.trace, "\n"))
		}
		if w.violations != nil {
			t.Fatalf("seed %d breaks:\n%s\nreplay it with: go test ./sidecar/internal/sourcing -run SimulationKeeps "+
				"-sim.seed %d -sim.seeds 1 -sim.without=%q -sim.require-checks=false -sim.trace",
				seed, strings.Join(w.violations[:min(len(w.violations), 10)], "\n"), seed, *without)
		}
		for name, count := range w.counts {
			total[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[name], name)
	}
	for _, name := range situations {
		if *requireChecks && total[name] == 0 {
			t.Errorf("there were no %q, so these seeds show nothing about them", name)
		}
	}
}

// In this seed a new message reuses a sequence that was checked before the power loss, and the log drops its copy.
func TestADroppedCopyIsFetchedAfterAPowerLossOfItsOrigin(t *testing.T) {
	w := simulate(468, false)
	if len(w.violations) > 0 || w.counts[powerLosses] == 0 || w.counts[dropped] == 0 {
		t.Fatalf("violations: %q, with %d power losses and %d drops", w.violations, w.counts[powerLosses], w.counts[dropped])
	}
}

func TestSimulationOfSourcesReplaysFromItsSeed(t *testing.T) {
	t.Parallel()
	if !slices.Equal(simulate(*firstSeed, true).trace, simulate(*firstSeed, true).trace) {
		t.Errorf("seed %d went two ways", *firstSeed)
	}
}

// A run has faults until faultsEnd. After that all is well, until the keeper has nothing left to do.
const (
	faultsEnd = 20 * time.Second
	giveUpAt  = 10 * time.Minute
)

// simulate runs one seed, and returns the world as it ended.
func simulate(seed uint64, traces bool) *world {
	w := newWorld(seed, traces)
	defer w.crashAll()
	w.chooseConditions()
	w.createOrigins()
	w.repeat(w.conditions.publishEvery, faultsEnd, w.publish)
	w.runUntil(w.upTo(time.Second))

	first := w.randomSources()
	if w.oneIn(3) {
		w.startAtLevelOne(first)
		w.runUntil(w.now + w.upTo(2*time.Second))
	}
	w.startInstance(replaceWith(first))
	w.repeat(w.conditions.faultEvery, faultsEnd, w.injectFault)
	w.repeat(time.Second, faultsEnd, w.truncate)
	w.runUntil(faultsEnd + longestFault)

	for w.now < giveUpAt && w.violations == nil && !w.finished() {
		w.runUntil(w.now + time.Second)
	}
	// A repeat may come late, and a count may rise after the last message.
	w.log.losePositions()
	w.runUntil(w.now + 3*time.Second)
	if w.violations == nil {
		w.audit()
	}
	return w
}

// world is one run. It does one thing at a time, in an order that the seed decides.
type world struct {
	random *rand.Rand
	names  names.Deployment
	// now is the time since the start of the run.
	now    time.Duration
	events *btree.BTreeG[event]

	conditions conditions
	origins    []*origin
	log        *modelLog
	ledger     storedLedger
	instances  []*instance
	users      users
	// serial is the last number that was used for a name.
	serial int

	traces     bool
	trace      []string
	violations []string
	counts     map[situation]int
}

type event struct {
	at time.Duration
	do func()
}

func newWorld(seed uint64, traces bool) *world {
	deployment, err := names.New("", "")
	must(err)
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)),
		names:  deployment,
		events: btree.NewG(16, func(a, b event) bool { return a.at < b.at }),
		traces: traces,
		counts: map[situation]int{},
	}
	w.log = newModelLog(w)
	return w
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// clock returns the true time.
func (w *world) clock() time.Time { return time.Unix(1_800_000_000, 0).Add(w.now) }

// after schedules an event. No two events get the same instant.
func (w *world) after(delay time.Duration, do func()) {
	e := event{at: w.now + max(delay, 1), do: do}
	for w.events.Has(e) {
		e.at++
	}
	w.events.ReplaceOrInsert(e)
}

// repeat does something at random intervals, until a time.
func (w *world) repeat(mean, until time.Duration, do func()) {
	w.after(w.upTo(2*mean), func() {
		if w.now < until {
			do()
			w.repeat(mean, until, do)
		}
	})
}

// runUntil is the event loop. It stops early if a promise is broken.
func (w *world) runUntil(end time.Duration) {
	for w.violations == nil {
		next, found := w.events.Min()
		if !found || next.at > end {
			w.now = end
			return
		}
		w.events.Delete(next)
		w.now = next.at
		next.do()
	}
}

// upTo returns a random duration that is above zero and at most limit.
func (w *world) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(w.random.Int64N(int64(limit)))
}

// oneIn is true once in n calls, on average. It is never true if n is zero.
func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) newName(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

// note adds a line to the trace.
func (w *world) note(format string, args ...any) {
	if w.traces {
		w.trace = append(w.trace, fmt.Sprintf("%10.6f ", w.now.Seconds())+fmt.Sprintf(format, args...))
	}
}

// fail records a broken promise, whose name begins the text.
func (w *world) fail(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}
