package e2e

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAProcessorsFailureAffectsOnlyOneMessage(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Processors: chainOf(t, func(_ context.Context, m *swap.Message) (bool, error) {
		m.Body[0] = 'B'
		m.Header.Set("Region", "eu")
		switch m.ID {
		case "panic":
			panic("boom")
		case "error":
			return true, errors.New("broken")
		}
		return m.ID != "drop", nil
	})})
	inbox := r.Listen("a")
	dead := r.Watch("DELAYER_DEAD")
	ids := []string{"panic", "error", "drop", "keep"}
	r.PublishAll(len(ids), func(i int) *nats.Msg { return rig.Msg("delay.a", "body", now, "Delayer-Id:"+ids[i]) })

	kept := inbox.Next()
	rig.Equal(t, "what was kept", kept.Header.Get("Delayer-Id")+kept.Header.Get("Region")+string(kept.Data), "keepeuBody")
	rig.Equal(t, "state", r.Get("a", "drop").State, client.StateFiltered)
	for _, cause := range []string{"panic: boom", "broken"} {
		letter := dead.Next()
		rig.Contains(t, letter.Header.Get("Delayer-Error"), `processor "test"`, cause)
		rig.Equal(t, "the letter's body", string(letter.Data), "body")
	}
}

func TestADeferralLetsOthersPassAndAWaitDoesNot(t *testing.T) {
	r := bare(t)
	var open atomic.Bool
	asked := wait.NewSignal()
	r.Sidecar(sidecar.Config{Processors: chainOf(t, func(_ context.Context, m *swap.Message) (bool, error) {
		switch {
		case m.ID == "deferred":
			return false, swap.Defer(m.Now.Add(time.Hour))
		case m.ID == "waiting" && !open.Load():
			asked.Raise()
			return false, swap.Wait(m.Now.Add(10 * time.Millisecond))
		}
		return true, nil
	})})
	inbox := r.Listen("a")
	for _, id := range []string{"deferred", "passing", "waiting", "behind"} {
		r.Publish("a", id, now, "Delayer-Id:"+id)
	}
	inbox.Expect("passing")
	r.Get("a", "behind")
	// The third of these calls is certain to begin after the message "behind" has been applied.
	for range 3 {
		rig.Receive(t, "a call of the processor for the waiting message", asked)
	}
	open.Store(true)
	inbox.Expect("waiting", "behind")
	rig.Equal(t, "the deferred message", r.Get("a", "deferred").State, client.StatePending)
}

func TestEachMessageSeesOneVersionWhileTheChainIsSwapped(t *testing.T) {
	r := bare(t)
	registry := &swap.Registry{}
	install := func(version int) {
		stamp := swap.ProcessorFunc(func(_ context.Context, m *swap.Message) (bool, error) {
			m.Header.Add("Version", strconv.Itoa(version))
			return true, nil
		})
		rig.Must(0, registry.Swap(swap.Step{Name: "one", Processor: stamp}, swap.Step{Name: "two", Processor: stamp}))(t)
	}
	install(1)
	r.Sidecar(sidecar.Config{Processors: registry})
	inbox := r.Listen("a")
	const count = 200
	for i := range count {
		r.Publish("a", strconv.Itoa(i), now)
		install(i + 2)
	}
	for i := range count {
		msg := inbox.Next()
		stamps := msg.Header.Values("Version")
		if string(msg.Data) != strconv.Itoa(i) || len(stamps) != 2 || stamps[0] != stamps[1] {
			t.Fatalf("message %d is %q with versions %v", i, msg.Data, stamps)
		}
	}
}
