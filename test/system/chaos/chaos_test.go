//go:build unix

package chaos

import (
	"context"
	"flag"
	"maps"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	duration     = flag.Duration("for", 0, "how long TestChaos and TestSoak run; they are skipped without it")
	seed         = flag.Uint64("seed", 1, "the random seed of the faults and the workload")
	idsPerSecond = flag.Int("rate", 700, "how many new message IDs are scheduled each second")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestChaos(t *testing.T) {
	if *duration == 0 {
		t.Skip(`this test needs the -for flag; "make chaos" runs it`)
	}
	c := newCluster(t, "--trim-after", "20s", "--log-level", "debug")
	load := startLoad(c)
	defer load.stop()
	load.addPlainPublishers()

	ctx, stop := context.WithTimeout(t.Context(), *duration)
	defer stop()
	faults, changes := injectFaults(ctx, c, *seed)
	total := 0
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		t.Logf("%4d × %s", faults[name], name)
		total += faults[name]
	}
	t.Logf("faults: %d in %v, from seed %d; changes that the operator attempted: %v", total, *duration, *seed, changes)

	load.finishAndAudit()
}

func TestEveryScheduleSurvivesARollingRestartOfTheServers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--trim-after", "1s", "--partitions", "4")
	const messagesPerRestart = 100
	var traces []*trace
	for _, server := range c.servers {
		for range messagesPerRestart {
			id := len(traces)
			c.publish("the message is scheduled", entryFor(id, bodyOf(id, 1), "Delayer-In:1h", "Delayer-Id:"+idText(id)))
			traces = append(traces, &trace{id: id})
		}
		server.stop(syscall.SIGTERM)
		server.start()
		c.awaitReplicas()
	}

	// Kill every sidecar, so that the messages can come only from what the servers have stored.
	for _, sidecar := range c.sidecars {
		sidecar.stop(syscall.SIGKILL)
	}
	c.sidecars[0].start()
	c.awaitStatus("every message is pending", func(s *api.StatusReply) bool { return s.Pending == len(traces) })

	for id := range traces {
		c.publish("the message is moved", entryFor(id, "", "Delayer-In:0s", "Delayer-Move:"+idText(id)))
	}
	c.awaitNothingPending()

	a := newAudit(c, traces, nil)
	a.checkDeliveries()
	a.checkNoDeadLetters()
	a.checkNoErrorsLogged()
	rig.Equal(t, "the number of deliveries", len(a.lateness), len(traces))
}

// backgroundLoad runs the workload, and watches the log for retries, while a test does something
// else. The test's goroutine calls startLoad, defers stop, and ends with finishAndAudit.
type backgroundLoad struct {
	cluster *cluster

	workload     *workload
	stopWorkload context.CancelFunc
	working      sync.WaitGroup

	// plain is nil unless addPlainPublishers has been called.
	plain *plainPublishers

	retries      *retryWatcher
	watchCtx     context.Context
	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

func startLoad(c *cluster) *backgroundLoad {
	l := &backgroundLoad{cluster: c, workload: newWorkload(c), retries: newRetryWatcher()}

	watchCtx, stopWatching := context.WithCancel(c.t.Context())
	l.watchCtx = watchCtx
	l.stopWatching = stopWatching
	l.watching.Go(func() { l.retries.run(watchCtx, c.js) })

	workCtx, stopWorkload := context.WithCancel(c.t.Context())
	l.stopWorkload = stopWorkload
	l.working.Go(func() { l.workload.run(workCtx, *seed, *idsPerSecond) })
	return l
}

// addPlainPublishers has the audit compare the lateness with the stalls that plain publishers see.
func (l *backgroundLoad) addPlainPublishers() {
	l.plain = &plainPublishers{connections: l.workload.connections}
	l.watching.Go(func() { l.plain.run(l.watchCtx) })
}

// stop ends the goroutines, and waits for them. It may be called more than once.
func (l *backgroundLoad) stop() {
	l.stopWorkload()
	l.working.Wait()
	l.stopWatching()
	l.watching.Wait()
}

// finishAndAudit stops the workload, waits until no message is pending, and checks all that happened.
func (l *backgroundLoad) finishAndAudit() {
	l.stopWorkload()
	l.working.Wait()
	l.cluster.awaitNothingPending()
	finished := time.Now()
	l.cluster.awaitReplicas()
	l.stop()

	a := newAudit(l.cluster, l.workload.traces, l.retries.retried)
	a.checkDeliveries()
	a.checkTraces(finished)
	a.checkNoDeadLetters()
	a.checkNoErrorsLogged()
	a.report()
	l.workload.failures.report(l.cluster.t)
	if l.plain != nil {
		l.plain.report(l.cluster.t)
		a.reportStalls(l.plain)
	}
}
