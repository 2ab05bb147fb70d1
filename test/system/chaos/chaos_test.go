//go:build unix

package chaos

import (
	"context"
	"flag"
	"maps"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	duration  = flag.Duration("for", 0, "how long the long tests run; with none they are skipped")
	seed      = flag.Uint64("seed", 1, "seed of the faults and the work")
	perSecond = flag.Int("rate", 700, "new IDs a second")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// underLoad keeps the work going while meanwhile runs, and then audits it all.
func (c *cluster) underLoad(perSecond int, meanwhile func()) {
	a, w := newAudit(c), newWork(c)
	var working, counting sync.WaitGroup
	countCtx, stopCounting := context.WithCancel(c.T.Context())
	workCtx, stopWorking := context.WithCancel(c.T.Context())
	defer counting.Wait()
	defer stopCounting()
	defer working.Wait()
	defer stopWorking()
	counting.Go(func() { a.retried = c.findRetried(countCtx) })
	working.Go(func() { w.run(workCtx, *seed, perSecond) })

	meanwhile()
	stopWorking()
	working.Wait()
	c.awaitStatus("nothing is pending", func(s *api.StatusReply) bool { return s.Pending == 0 })
	finished := time.Now()
	c.awaitReplicas()
	stopCounting()
	counting.Wait()

	a.stories = w.stories
	a.readTarget()
	a.checkStories(finished)
	a.checkSidecars()
	a.report()
}

func TestChaos(t *testing.T) {
	if *duration == 0 {
		t.Skip(`"make chaos" runs it`)
	}
	c := newCluster(t, "--trim-after", "20s", "--log-level", "debug")
	c.underLoad(*perSecond, func() {
		ctx, stop := context.WithTimeout(t.Context(), *duration)
		defer stop()
		faults, changes := c.wreak(ctx, *seed)
		total := 0
		for _, name := range slices.Sorted(maps.Keys(faults)) {
			t.Logf("%4d × %s", faults[name], name)
			total += faults[name]
		}
		t.Logf("faults: %d in %v, from seed %d; and an operator's tries: %v", total, *duration, *seed, changes)
	})
}

func TestEveryScheduleSurvivesARestartOfEachNodeInTurn(t *testing.T) {
	c := newCluster(t, "--trim-after", "1s", "--partitions", "4")
	const each = 100
	var ids []int
	for i, server := range c.servers {
		for len(ids) < (i+1)*each {
			id := len(ids)
			c.persist("it is scheduled", func(ctx context.Context) error {
				_, err := c.JS.PublishMsg(ctx, rig.Msg("delay."+subjectOf(id), bodyOf(id, 1), "Delayer-In:1h", "Delayer-Id:"+strconv.Itoa(id)))
				return err
			})
			ids = append(ids, id)
		}
		server.stop(syscall.SIGTERM)
		server.start()
		c.awaitReplicas()
	}
	// With nothing left of them in any sidecar's memory.
	for _, sidecar := range c.sidecars {
		sidecar.stop(syscall.SIGKILL)
	}
	c.sidecars[0].start()
	c.awaitStatus("all are pending", func(s *api.StatusReply) bool { return s.Pending == len(ids) })

	a := newAudit(c)
	for _, id := range ids {
		a.stories = append(a.stories, &story{id: id})
		c.persist("it is moved", func(ctx context.Context) error {
			_, err := c.JS.PublishMsg(ctx, rig.Msg("delay."+subjectOf(id), "", "Delayer-In:0s", "Delayer-Move:"+strconv.Itoa(id)))
			return err
		})
	}
	c.awaitStatus("all have left", func(s *api.StatusReply) bool { return s.Pending == 0 })
	a.readTarget()
	a.checkSidecars()
	rig.Equal(t, "deliveries", len(a.lateness), len(ids))
}
