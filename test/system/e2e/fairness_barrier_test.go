package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A processor finishes with one more subject during each barrier, so there is always a batch for the next barrier.
func TestSubjectsThatKeepLeavingAProcessorDoNotKeepOthersFromBeingSelected(t *testing.T) {
	const count, barrierDelay = 40, 20 * time.Millisecond
	entered, mayLeave := make(chan struct{}, count), make(chan struct{}, count)
	inTurn := swap.ProcessorFunc(func(ctx context.Context, _ *swap.Message) (bool, error) {
		entered <- struct{}{}
		select {
		case <-mayLeave:
		case <-ctx.Done():
		}
		return false, nil
	})
	processors := &swap.Registry{}
	step := swap.Step{Name: "slow", Subjects: []string{"jobs.*"}, Processor: inTurn, Timeout: 5 * time.Minute}
	rig.Must(0, processors.Swap(step))(t)
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1, Processors: processors}).AwaitLog("msg=dispatching")
	inbox := r.Listen("other")
	for i := range count {
		r.Publish(fmt.Sprint("jobs.", i), "", now)
		rig.Receive(t, "a call of the processor", entered)
	}

	var left, leftBeforeOther atomic.Int64
	firstBarrier, published := make(chan struct{}), make(chan struct{})
	proxy.Drop(func(subject string) bool {
		if subject == "other" {
			leftBeforeOther.Store(left.Load())
		}
		if !strings.HasPrefix(subject, cancelRoot+"barrier.") || left.Load() == count-1 {
			return false
		}
		if left.Add(1) == 1 {
			close(firstBarrier)
			<-published
		}
		mayLeave <- struct{}{}
		time.Sleep(barrierDelay)
		return false
	})
	mayLeave <- struct{}{}
	rig.Receive(t, "a barrier", firstBarrier)
	r.Publish("other", "on time", now, toCore)
	close(published)
	inbox.Expect("on time")
	if before := leftBeforeOther.Load(); before > count*3/4 {
		t.Fatalf("%d of %d subjects left the processor before the other subject had its turn", before, count)
	}
}
