package dispatch

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/swap"
)

// shadowRig is a queue for a chain of one shadow step.
type shadowRig struct {
	queue    *ShadowQueue
	registry swap.Registry
	chain    *swap.Chain
}

func newShadowRig(t *testing.T, process swap.ProcessorFunc) *shadowRig {
	r := &shadowRig{queue: NewShadowQueue(nil)}
	if err := r.registry.Swap(swap.Step{Name: "p", Processor: process, Shadow: true}); err != nil {
		t.Fatal(err)
	}
	r.chain = r.registry.Acquire(private.Key{})
	t.Cleanup(r.chain.Unref)
	return r
}

func (r *shadowRig) offer(id string, body []byte) {
	m := model.Message{Subject: "a"}
	m.ID = id
	r.queue.offerUnprocessed(r.chain, &m, &codec.Body{Data: body}, 0)
}

// workOff runs the queue until it has nothing more to do. Call it in a bubble.
func (r *shadowRig) workOff(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	go r.queue.Run(ctx)
	synctest.Wait()
	stop()
	synctest.Wait()
}

func (r *shadowRig) counts() *api.ShadowCounts {
	manager := swap.NewManager(&r.registry, nil, processing.ManagerConfig{Logger: slog.Default()})
	return manager.Report().Counts[0].Shadow
}

func TestTheShadowsMissWhatTheirQueueHasNoRoomFor(t *testing.T) {
	for name, test := range map[string]struct{ size, room int }{
		"by count": {size: 0, room: maxShadowMessages},
		"by bytes": {size: 1 << 20, room: maxShadowBytes >> 20},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newShadowRig(t, func(context.Context, *swap.Message) (bool, error) { return true, nil })
			body := make([]byte, test.size)
			for range test.room + 2 {
				r.offer("x", body)
			}
			r.queue.offerTrail("a", r.chain.UnprocessedTrail(swap.Message{Body: body}))
			if missed := r.counts().Missed; missed != 3 {
				t.Errorf("%s: %d were missed", name, missed)
			}

			stopped, stop := context.WithCancel(t.Context())
			stop()
			r.queue.Run(stopped)
			r.offer("x", body)
			r.workOff(t)
			if counts := r.counts(); counts.Seen != 1 || counts.Missed != uint64(test.room)+3 {
				t.Errorf("%s: after a stop and one more message, got %+v", name, counts)
			}
		})
	}
}

func TestAShadowGetsASubjectsMessagesInOrderAndNoneOnceItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *shadowRig
		seen := ""
		r = newShadowRig(t, func(_ context.Context, msg *swap.Message) (bool, error) {
			seen += msg.ID + string(msg.Body)
			if msg.ID == "2" {
				return true, r.registry.Swap()
			}
			return true, nil
		})
		page := []byte("b")
		for i := range 5 {
			r.offer(strconv.Itoa(i), page)
		}
		page[0] = 'X'
		r.workOff(t)
		if seen != "0b1b2b" {
			t.Errorf("it saw %s", seen)
		}
	})
}

func TestTheShadowsComputeForAQuarterOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cpu := &cpuShare{ctx: t.Context()}
		compute := func(d time.Duration) {
			cpu.Lock()
			defer cpu.Unlock()
			time.Sleep(d)
		}
		started := time.Now()
		for range 100 {
			compute(100 * time.Microsecond)
		}
		compute(0)
		if took := time.Since(started); took != 40*time.Millisecond {
			t.Errorf("10ms of work took %s", took)
		}
	})
}
