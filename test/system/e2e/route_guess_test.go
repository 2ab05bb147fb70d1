package e2e

import (
	"fmt"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A probe after the loss finds nobody, as it does after a core subscriber has taken its message and left.
func TestAMessageThatIsLostAsItsStreamGoesAwayIsSentAgain(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	inAnotherDomain := func(t *testing.T) (home, away *rig.Rig) {
		hub, leaf := linkedHubAndLeaf(t, asPrinted, nil)
		return leaf, hub
	}
	for name, c := range map[string]struct {
		start             func(*testing.T) (home, away *rig.Rig)
		besideACoreTarget bool
	}{
		"in another domain":       {start: inAnotherDomain},
		"beside a core target":    {start: inAnotherDomain, besideACoreTarget: true},
		"behind a service import": {start: func(t *testing.T) (_, _ *rig.Rig) { return serviceImport(t, true) }},
	} {
		cases.run(name, func(t *testing.T) {
			home, away := c.start(t)
			config := orders
			config.Subjects = []string{"orders.kept.>"}
			away.Stream(config)
			awaitInterest := func() {
				if isLinked := away.Server != nil; isLinked {
					awaitLink(away, home)
				}
			}
			awaitInterest()
			proxy := home.Proxy()
			home.Launch(home.Connect(proxy.URL), onePartition).AwaitLog("msg=dispatching")
			home.Publish("orders.kept.a", "", now, "Delayer-Id:x")
			home.AwaitState("orders.kept.a", "x", client.StateDelivered)
			if c.besideACoreTarget {
				requireEachOnce(home, home.Listen("orders.live"), "orders.live")
			}

			lost, gone := make(chan struct{}), make(chan struct{})
			var once sync.Once
			proxy.Drop(func(subject string) (drops bool) {
				if subject == "orders.kept.b" {
					once.Do(func() {
						drops = true
						close(lost)
						<-gone
					})
				}
				return drops
			})
			home.Publish("orders.kept.b", "lost once", now, "Delayer-Id:x")
			rig.Receive(t, "the delivery", lost)
			err := away.JS.DeleteStream(away.Ctx(), "ORDERS")
			awaitInterest()
			close(gone)
			rig.Must(0, err)(t)

			hasOutcome := func(m client.Message) bool { return m.State == client.StateDelivered || m.Error != "" }
			if m := home.Await("orders.kept.b", "x", "the attempt ends", hasOutcome); m.State == client.StateDelivered {
				t.Fatal("the message counts as delivered, and no stream has it")
			}
			away.Stream(config)
			away.Watch("ORDERS").Expect("lost once")
		})
	}
}

// sendToSplits sends messages to subjects that are mapped partly to live.b and partly to the full stream ORDERS.
// What the stream refuses is tried again, so it requires that all reach live.b. It returns how many did so twice.
func sendToSplits(r *rig.Rig, count int, nth func(i int) (subject string)) (repeats int) {
	r.T.Helper()
	subscriber := rig.Must(r.Conn.SubscribeSync("live.b"))(r.T)
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay."+nth(i), fmt.Sprint(i), now) })
	r.AwaitEmpty()
	rig.Must(0, r.Conn.Flush())(r.T)
	arrivals, _, err := subscriber.Pending()
	rig.Must(0, err)(r.T)
	bodies := map[string]bool{}
	for range arrivals {
		bodies[string(rig.Must(subscriber.NextMsg(rig.Timeout))(r.T).Data)] = true
	}
	rig.Equal(r.T, "different messages that arrived", len(bodies), count)
	return arrivals - count
}

func TestAWeightedMappingBesideACoreTargetRepeatsNothing(t *testing.T) {
	r := withMappings(t, `"live.b": [{destination: "orders.a", weight: 10%}]`)
	fullStream(r)
	r.Sidecar(onePartition)
	requireEachOnce(r, r.Listen("live.a"), "live.a")
	rig.Equal(t, "repeats", sendToSplits(r, 60, func(int) string { return "live.b" }), 0)
}

func TestMoreWeightedMappingsThanAreSampledLoseNothing(t *testing.T) {
	const subjects = 40
	var mappings string
	for i := range subjects {
		mappings += fmt.Sprint("split", i) +
			`: [{destination: "orders.a", weight: 5%}, {destination: "live.b", weight: 95%}],`
	}
	r := withMappings(t, mappings)
	fullStream(r)
	r.Sidecar(onePartition)
	sendToSplits(r, 5*subjects, func(i int) string { return fmt.Sprint("split", i%subjects) })
}
