package e2e

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// terminate sends SIGTERM to the processes, and requires that each exits with status 0.
func terminate(t *testing.T, processes ...*rig.Process) {
	t.Helper()
	for _, p := range processes {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range processes {
		rig.Equal(t, "exit status", p.Exit(), 0)
	}
}

// rescale takes 12 partitions through 2, 3, 1 and 3 instances, and changes their indexes in
// between. start starts an instance, and flow is called after each step to let traffic pass.
func rescale(t *testing.T, r *rig.Rig, group string, start func() *rig.Process, flow func()) {
	instances := r.Fleet(group)
	step := func(shares ...int) {
		t.Helper()
		instances.AwaitPartitionCounts(shares...)
		flow()
	}
	cli := func(args ...string) { r.CLI(0, append([]string{"assign", "--group", group}, args...)...) }
	a := start()
	instances.AwaitPartitionCounts(12)
	b := start()
	step(6, 6)
	c := start()
	step(4, 4, 4)
	rig.Contains(t, reconfigure(t, a, "2?swap=true"), "200 ", `"indexes":[2]`)
	step(4, 4, 4)
	terminate(t, a, b)
	step(12)
	a = start()
	b = start()
	step(4, 4, 4)
	cli("scale", "1")
	step(12, 0, 0)
	cli("scale", "4")
	step(4, 4, 4)
	rig.Contains(t, reconfigure(t, c, "3"), "200 ", `"indexes":[3]`)
	step(4, 4, 4)
	terminate(t, a, b)
	step(12)
}

// countAttempts counts the publishes to orders.> with a core subscriber, which sees the repeats
// that a duplicate window would hide. The returned function requires one publish for each message
// in the target.
func countAttempts(r *rig.Rig) (require func(natsjs.Stream)) {
	var attempts atomic.Uint64
	sub := rig.Must(r.Conn.Subscribe("orders.>", func(*nats.Msg) { attempts.Add(1) }))(r.T)
	return func(target natsjs.Stream) {
		r.T.Helper()
		stored := rig.Must(target.Info(r.Ctx()))(r.T).State.Msgs
		r.Eventually("each attempt is counted", func() bool {
			pending, _, _ := sub.Pending()
			return pending == 0 && attempts.Load() >= stored
		})
		rig.Equal(r.T, "attempts", attempts.Load(), stored)
	}
}

func TestProcessesScaleOutAndInUnderLoadWithNothingLostOrSentTwice(t *testing.T) {
	r := rig.New(t, nil)
	target := loadTarget(r)
	requireOneAttemptEach := countAttempts(r)
	var load *traffic
	rescale(t, r, "", func() *rig.Process { return r.Serve("--partitions", "12", "--trim-after", "200ms") }, func() {
		if load == nil {
			load = startTraffic(r)
		}
		load.flow()
	})
	count, wanted := load.end()
	audit(r, target, count, wanted)
	requireOneAttemptEach(target)
}

func TestScalingUpAndDownManyTimesStallsNoPartition(t *testing.T) {
	r := rig.New(t, nil)
	target := loadTarget(r)
	requireOneAttemptEach := countAttempts(r)
	var all []*rig.Sidecar
	for range 3 {
		all = append(all, r.Sidecar(sidecar.Config{Partitions: 12, TrimAfter: time.Second}))
	}
	load := startTraffic(r)
	for i := range 24 {
		r.Fleet("").Change(assignment.Scale{Count: 1 + i%3, Mapping: []string{"sticky", "modulo"}[i/12]})
	}
	load.flow()
	count, wanted := load.end()
	audit(r, target, count, wanted)
	requireOneAttemptEach(target)
	r.Eventually("each instance is back to one consumer", func() bool { return r.State(rig.Log).Consumers == 3 })
	for _, s := range all {
		if strings.Contains(s.String(), waitingToStart) {
			t.Fatal("a move made an instance start again")
		}
	}
}
