package delayertest_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const day = 24 * time.Hour

// start calls Start, and checks for leaked goroutines after the Env has stopped.
func start(t *testing.T, options ...delayertest.Option) *delayertest.Env {
	t.Helper()
	t.Cleanup(func() { goleak.VerifyNone(t) })
	return delayertest.Start(t, options...)
}

func stateOf(t *testing.T, env *delayertest.Env, subject, id string) client.State {
	t.Helper()
	return rig.Must(env.Client.Get(t.Context(), subject, id))(t).State
}

func TestAdvanceReturnsWhenDueMessagesAreStored(t *testing.T) {
	env := start(t)
	config := natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}
	stream := rig.Must(env.JetStream.CreateStream(t.Context(), config))(t)
	for i := range 2000 {
		rig.Must(env.Client.ScheduleAsync("orders."+strconv.Itoa(i%20), nil, client.In(day)))(t)
	}
	stored := func() uint64 { return rig.Must(stream.Info(t.Context()))(t).State.Msgs }
	env.Advance(23 * time.Hour)
	rig.Equal(t, "messages stored an hour before the due time", stored(), 0)
	env.Advance(time.Hour)
	rig.Equal(t, "messages stored at the due time", stored(), 2000)
}

func TestAdvanceStopsAtEachDueTimeOnItsWay(t *testing.T) {
	env := start(t)
	sub := rig.Must(env.Conn.SubscribeSync("s.*"))(t)
	for hour := 10; hour > 0; hour-- {
		// This publish does not wait for an acknowledgement. The message would expire if the clock
		// jumped past its due time.
		header := nats.Header{"Delayer-In": {strconv.Itoa(hour) + "h"}, "Delayer-Expires": {"10m"}}
		rig.Must(0, env.Conn.PublishMsg(&nats.Msg{Subject: "delay.s." + strconv.Itoa(hour), Header: header}))(t)
	}
	env.Advance(day)
	for hour := 1; hour <= 10; hour++ {
		// The timeout is 0 because the message must have arrived before Advance returned.
		msg := rig.Must(sub.NextMsg(0))(t)
		rig.Equal(t, "the subject of the next delivery", msg.Subject, "s."+strconv.Itoa(hour))
	}
}

func TestLaterMessagesCountFromTheAdvancedClock(t *testing.T) {
	env := start(t, func(c *sidecar.Config) {
		c.Name = "JOBS"
		c.Prefix = "later"
	})
	rig.Must(env.Conn.SubscribeSync("a"))(t)
	env.Advance(365 * day)
	rig.Must(env.Client.Schedule(t.Context(), "a", nil, client.ID("in"), client.In(time.Hour)))(t)
	rig.Must(env.Client.Schedule(t.Context(), "a", nil, client.ID("at"), client.At(env.Now().Add(time.Hour))))(t)
	for _, want := range []client.State{client.StatePending, client.StateDelivered} {
		env.Advance(40 * time.Minute)
		rig.Equal(t, "the message scheduled with In", stateOf(t, env, "a", "in"), want)
		rig.Equal(t, "the message scheduled with At", stateOf(t, env, "a", "at"), want)
	}
}

func TestAdvanceDoesNotWaitForATargetThatRefuses(t *testing.T) {
	env := start(t)
	rig.Must(env.Client.Schedule(t.Context(), "nobody", nil, client.ID("x"), client.In(time.Hour)))(t)
	env.Advance(2 * time.Hour)
	rig.Equal(t, "the state after an hour of refusals", stateOf(t, env, "nobody", "x"), client.StatePending)
	env.Advance(day)
	rig.Equal(t, "the state after a day of refusals", stateOf(t, env, "nobody", "x"), client.StateDead)
}
