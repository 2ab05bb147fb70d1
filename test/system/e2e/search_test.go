package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// shortWindow is the shortest duplicate window that the server allows.
const shortWindow = 100 * time.Millisecond

var onePartition = sidecar.Config{Partitions: 1}

func shortenWindow(c *natsjs.StreamConfig) { c.Duplicates = shortWindow }

// crashAfterSending starts a sidecar, calls prepare, and crashes the sidecar just as its first
// publish to the subject reaches the server. It returns once shortWindow has passed since that
// publish.
func crashAfterSending(r *rig.Rig, subject string, prepare func(), login ...nats.Option) {
	r.T.Helper()
	crashConfigured(r, onePartition, subject, prepare, login...)
}

// crashConfigured is crashAfterSending for a sidecar with the given config.
func crashConfigured(r *rig.Rig, config sidecar.Config, subject string, prepare func(), login ...nats.Option) {
	r.T.Helper()
	proxy := r.Proxy()
	sent := r.Listen(subject)
	s := r.Launch(r.Connect(proxy.URL, login...), config)
	s.AwaitLog("msg=dispatching")
	proxy.SeverAfter(func(published string) bool { return published == subject })
	prepare()
	sent.Next()
	forgotten := time.Now().Add(5 * shortWindow)
	s.StopIgnoringError()
	r.DeleteLeases()
	rig.SleepUntil(forgotten)
}

func TestAMessageInDoubtIsStoredOnceAfterTheDuplicateWindow(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, c := range map[string]struct {
		edit      func(*natsjs.StreamConfig)
		processor string
		scheduled string
		headers   []string
	}{
		"plain":        {headers: []string{now}},
		"a work queue": {headers: []string{now}, edit: func(c *natsjs.StreamConfig) { c.Retention = natsjs.WorkQueuePolicy }},
		"a transform": {headers: []string{now}, edit: func(c *natsjs.StreamConfig) {
			c.SubjectTransform = &natsjs.SubjectTransformConfig{
				Source:      "orders.*",
				Destination: "kept.{{partition(4,1)}}.{{wildcard(1)}}",
			}
		}},
		"routed":          {headers: []string{now}, scheduled: "elsewhere", processor: "name: r, route: {to: orders.a}"},
		"a series":        {headers: []string{"Delayer-Cron:@every 100ms", "Delayer-Count:1"}},
		"delivery stream": {headers: []string{now, "Delayer-Delivery:stream"}},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			config := orders
			subject := "orders.a"
			shortenWindow(&config)
			if c.edit != nil {
				c.edit(&config)
			}
			if c.scheduled != "" {
				subject = c.scheduled
			}
			r.Stream(config)
			crashAfterSending(r, "orders.a", func() {
				if c.processor != "" {
					apply(r, c.processor)
				}
				r.Publish(subject, "once", append(c.headers, "Delayer-Id:x")...)
			})
			r.PublishAll(3, func(int) *nats.Msg { return rig.Msg("orders.a", "another's") })
			r.Sidecar(onePartition)
			r.AwaitState(subject, "x", client.StateDelivered)
			rig.Equal(t, "stored", r.State(orders.Name).Msgs, 4)
		})
	}
}

func TestOfABatchInDoubtOnlyWhatIsMissingIsSentAfterALongPause(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	r.Edit(orders.Name, shortenWindow)
	crashAfterSending(r, "orders.a", func() {
		rig.Must(0, r.Client.Pause(r.Ctx(), "orders.>"))(t)
		for _, body := range []string{"1", "2", "3"} {
			r.Publish("orders.a", body, now)
		}
		// Do not wait for the reply, since the crash may prevent it.
		rig.Must(0, r.Conn.PublishRequest("delayer.api.resume", nats.NewInbox(), []byte(`{"subject":"orders.>"}`)))(t)
	})
	r.Publish("orders.a", "4", now)
	r.Sidecar(onePartition).AwaitLog("are not sent again")
	r.Watch(orders.Name).Expect("1", "2", "3", "4")
}

func TestADeadLetterInDoubtIsStoredOnce(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, headers := range map[string][]string{
		"malformed":         nil,
		"a run of a series": {"Delayer-Cron:@every 100ms", "Delayer-Count:1", "Delayer-Id:x"},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			config := orders
			config.MaxMsgSize = 1
			r.Stream(config)
			crashAfterSending(r, "delayer.dead.orders.a", func() {
				r.Edit("DELAYER_DEAD", shortenWindow)
				r.Publish("orders.a", "too large", headers...)
			})
			r.Sidecar(onePartition)
			// The dead letter of a series' run leaves from another subject queue than the last
			// letter, so wait for it.
			r.AwaitEmpty()
			r.Publish("orders.a", "last")
			r.Watch("DELAYER_DEAD").Expect("too large", "last")
		})
	}
}

func TestADeadLetterOfARunThatRanOutOfRetriesIsStoredOnce(t *testing.T) {
	r := rig.New(t, nil)
	config := sidecar.Config{Partitions: 1, RetryFor: 100 * time.Millisecond}
	crashConfigured(r, config, "delayer.dead.nobody", func() {
		r.Edit("DELAYER_DEAD", shortenWindow)
		r.Publish("nobody", "refused", "Delayer-Cron:@every 100ms", "Delayer-Count:1", "Delayer-Id:x")
	})
	r.Sidecar(config)
	r.AwaitEmpty()
	r.Publish("nobody", "last")
	r.Watch("DELAYER_DEAD").Expect("refused", "last")
}

func TestWithinTheDuplicateWindowNothingIsSearched(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "once", now, "Delayer-Id:x") })
	reads := r.Reads(orders.Name)
	r.Sidecar(onePartition)
	r.AwaitState("orders.a", "x", client.StateDelivered)
	rig.Equal(t, "reads and stored", [2]int{reads(), int(r.State(orders.Name).Msgs)}, [2]int{0, 1})
}

func TestAMessageThatIsHeldUpPastTheWindowIsSearchedFor(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	r.Stream(orders)
	crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "once", now, "Delayer-Id:x") })
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, ".barrier.") })
	s := r.Launch(r.Connect(proxy.URL), onePartition)
	s.AwaitLog("msg=dispatching")
	awaitProblem(r, "cannot write to KV bucket DELAYER_CANCEL")
	r.Edit(orders.Name, shortenWindow)
	r.Warp.Jump(time.Hour)
	proxy.Drop(nil)
	s.AwaitLog("are not sent again")
	r.AwaitEmpty()
	rig.Equal(t, "stored", r.State(orders.Name).Msgs, 1)
}

func TestASearchThatIsDeniedHoldsItsSubjectAndSaysWhy(t *testing.T) {
	t.Parallel()
	const needed = "$JS.API.STREAM.MSG.GET.ORDERS"
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {
			Username:    "denied",
			Password:    "p",
			Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{needed}}},
		}}
	}, asAdmin)
	r.Stream(orders)
	r.Edit(orders.Name, shortenWindow)
	crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "once", now, "Delayer-Id:x") }, asAdmin)
	denied := r.Sidecar(onePartition, nats.UserInfo("denied", "p"))
	other := r.Listen("other")
	r.Publish("other", "flows", now)
	other.Expect("flows")
	denied.AwaitLog(needed)
	r.AwaitRefused("orders.a", "x")
	rig.Contains(t, r.Status().Refusals[0].Reason, "may be in stream ORDERS already", needed)
	doctorInProcess(r, r.URL, asAdmin).has("fault", "targets", needed, "allow the sidecar's login")
	denied.Stop()

	r.Sidecar(onePartition, asAdmin)
	r.AwaitState("orders.a", "x", client.StateDelivered)
	rig.Equal(t, "stored", r.State(orders.Name).Msgs, 1)
}

func TestAMessageThatCannotBeSearchedForIsSentAndNamed(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	crashAfterSending(r, "far.a", func() { r.Publish("far.a", "twice", now, "Delayer-Id:x", "Delayer-Delivery:stream") })
	// This reply is all that a sidecar sees of a stream in another account.
	rig.Must(r.Conn.Subscribe("far.a", func(m *nats.Msg) { _ = m.Respond([]byte(`{"stream":"FAR","seq":2}`)) }))(t)
	r.Warp.Jump(time.Hour)
	rig.Contains(t, r.Sidecar(onePartition).AwaitLog("perhaps stored twice"), "id=x", "msg_id=DELAYER-")
	awaitProblem(r, `"far.a"`, "may be stored twice", "another account")
}
