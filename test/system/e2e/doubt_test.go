package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func failingChain(t *testing.T, onError swap.OnError) *swap.Registry {
	t.Helper()
	fail := func(context.Context, *swap.Message) (bool, error) { return false, errors.New("it is down") }
	registry := &swap.Registry{}
	rig.Must(0, registry.Swap(swap.Step{Name: "test", Processor: swap.ProcessorFunc(fail), OnError: onError}))(t)
	return registry
}

// obstacles are the reasons for which a message in doubt cannot be sent again. Each returns the config of
// the sidecar that meets it.
var obstacles = map[string]func(r *rig.Rig) sidecar.Config{
	"a processor fails": func(r *rig.Rig) sidecar.Config {
		return sidecar.Config{Processors: failingChain(r.T, swap.Dead)}
	},
	"a processor keeps failing": func(r *rig.Rig) sidecar.Config {
		return sidecar.Config{Processors: failingChain(r.T, swap.Retry), RetryFor: 200 * time.Millisecond}
	},
	"its target is no longer allowed": func(*rig.Rig) sidecar.Config {
		return sidecar.Config{AllowTargets: []string{"mail.>"}}
	},
	"its page is lost": func(r *rig.Rig) sidecar.Config {
		removals["purged"](r, rig.Pages)
		return sidecar.Config{}
	},
}

// inDoubt leaves the message x on orders.a in doubt. Its body is only on a page.
func inDoubt(r *rig.Rig) {
	r.T.Helper()
	crashConfigured(r, trimming, "orders.a", func() {
		r.Publish("orders.a", "once", inHour, "Delayer-Id:x")
		r.AwaitTruncated()
		r.Publish("orders.a", "", now, "Delayer-Move:x")
	})
}

func TestAMessageInDoubtThatHasArrivedEndsAsDeliveredWhateverItMeets(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, obstacle := range obstacles {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Stream(orders)
			inDoubt(r)
			r.Sidecar(obstacle(r))
			awaitNothingPending(r)
			rig.Equal(t, "the state", r.Get("orders.a", "x").State, client.StateDelivered)
			rig.Equal(t, "stored and dead", [2]uint64{r.State(orders.Name).Msgs, r.State(deadStream).Msgs}, [2]uint64{1, 0})
		})
	}
}

func TestTheDeadLetterOfAMessageInDoubtNamesTheDoubt(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, obstacle := range obstacles {
		cases.run(name, func(t *testing.T) {
			// Only a core subscriber got the message, and nobody can ask it.
			r := rig.New(t, nil)
			inDoubt(r)
			r.Sidecar(obstacle(r))
			rig.Contains(t, r.Watch(deadStream).Next().Header.Get("Delayer-Error"), "may have reached")
		})
	}
}

func TestAMessageInDoubtWhoseTargetKeepsRefusingHasOneEnding(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, hasArrived := range map[string]bool{"it is in the stream": true, "it was taken out": false} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Stream(orders)
			inDoubt(r)
			if !hasArrived {
				removals["purged"](r, orders.Name)
			}
			r.Edit(orders.Name, func(c *natsjs.StreamConfig) { c.Sealed = true })
			r.Sidecar(sidecar.Config{RetryFor: 200 * time.Millisecond})
			awaitNothingPending(r)
			if hasArrived {
				rig.Equal(t, "the state", r.Get("orders.a", "x").State, client.StateDelivered)
				return
			}
			rig.Contains(t, r.Watch(deadStream).Next().Header.Get("Delayer-Error"), "may have reached")
		})
	}
}

func TestAMessageInDoubtThatItsStreamMayHaveDroppedIsSentAndNamed(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	consume := func(r *rig.Rig) {
		consumer := rig.Must(r.Open(orders.Name).Consumer(r.Ctx(), "worker"))(r.T)
		rig.Must(0, rig.Must(consumer.Next())(r.T).DoubleAck(r.Ctx()))(r.T)
	}
	for name, c := range map[string]struct {
		retention natsjs.RetentionPolicy
		maxAge    time.Duration
		drop      func(*rig.Rig)
	}{
		"a work queue": {retention: natsjs.WorkQueuePolicy, drop: consume},
		"interest":     {retention: natsjs.InterestPolicy, drop: consume},
		"aged out":     {maxAge: 2 * shortWindow, drop: func(*rig.Rig) {}},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			config := orders
			config.Retention = c.retention
			config.MaxAge = c.maxAge
			shortenWindow(&config)
			rig.Must(r.Stream(config).CreateConsumer(r.Ctx(), natsjs.ConsumerConfig{Durable: "worker"}))(t)
			crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "twice", now, "Delayer-Id:x") })
			c.drop(r)
			r.Eventually("the stream is empty", func() bool { return r.State(orders.Name).Msgs == 0 })

			rig.Contains(t, r.Sidecar(onePartition).AwaitLog("perhaps stored twice"), "id=x", "no longer has all")
			awaitProblem(r, `"orders.a"`, "may be stored twice", "work queue")
		})
	}
}
