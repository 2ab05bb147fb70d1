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

// shortWindow is the shortest that the server allows.
const shortWindow = 100 * time.Millisecond

var single = sidecar.Config{Partitions: 1}

func forgetful(c *natsjs.StreamConfig) { c.Duplicates = shortWindow }

// crashAfterSending has a sidecar die as its first publish to a subject reaches the server, and returns
// once a short window has forgotten that.
func crashAfterSending(r *rig.Rig, subject string, prepare func(), login ...nats.Option) {
	r.T.Helper()
	crashConfigured(r, single, subject, prepare, login...)
}

func crashConfigured(r *rig.Rig, config sidecar.Config, subject string, prepare func(), login ...nats.Option) {
	r.T.Helper()
	proxy, sent := r.Proxy(), r.Listen(subject)
	s := r.Launch(r.Connect(proxy.URL, login...), config)
	s.AwaitLog("msg=dispatching")
	proxy.SeverAfter(func(published string) bool { return published == subject })
	prepare()
	sent.Next()
	forgotten := time.Now().Add(5 * shortWindow)
	s.Halt()
	r.EndLeases()
	rig.Until(forgotten)
}

func TestAMessageInDoubtIsStoredOnceAfterTheDuplicateWindow(t *testing.T) {
	cases := atOnce(t)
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
			c.SubjectTransform = &natsjs.SubjectTransformConfig{Source: "orders.*", Destination: "kept.{{partition(4,1)}}.{{wildcard(1)}}"}
		}},
		"routed":          {headers: []string{now}, scheduled: "elsewhere", processor: "name: r, route: {to: orders.a}"},
		"a series":        {headers: []string{"Delayer-Cron:@every 100ms", "Delayer-Count:1"}},
		"delivery stream": {headers: []string{now, "Delayer-Delivery:stream"}},
	} {
		cases.run(name, func(t *testing.T) {
			r, config, subject := rig.New(t, nil), orders, "orders.a"
			if forgetful(&config); c.edit != nil {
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
			r.Sidecar(single)
			r.AwaitState(subject, "x", client.StateDelivered)
			rig.Equal(t, "stored", r.State(orders.Name).Msgs, 4)
		})
	}
}

func TestOfARunInDoubtOnlyWhatIsMissingIsSentAfterALongPause(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	r.Edit(orders.Name, forgetful)
	crashAfterSending(r, "orders.a", func() {
		rig.Must(0, r.Client.Pause(r.Ctx(), "orders.>"))(t)
		for _, body := range []string{"1", "2", "3"} {
			r.Publish("orders.a", body, now)
		}
		// Its answer may be cut off.
		rig.Must(0, r.Conn.PublishRequest("delayer.api.resume", nats.NewInbox(), []byte(`{"subject":"orders.>"}`)))(t)
	})
	r.Publish("orders.a", "4", now)
	r.Sidecar(single).AwaitLog("are not sent again")
	r.Watch(orders.Name).Expect("1", "2", "3", "4")
}

func TestADeadLetterInDoubtIsStoredOnce(t *testing.T) {
	cases := atOnce(t)
	defer cases.Wait()
	for name, headers := range map[string][]string{"malformed": nil, "a run of a series": {"Delayer-Cron:@every 100ms", "Delayer-Count:1", "Delayer-Id:x"}} {
		cases.run(name, func(t *testing.T) {
			r, config := rig.New(t, nil), orders
			config.MaxMsgSize = 1
			r.Stream(config)
			crashAfterSending(r, "delayer.dead.orders.a", func() {
				r.Edit("DELAYER_DEAD", forgetful)
				r.Publish("orders.a", "too large", headers...)
			})
			r.Sidecar(single)
			// A series' run is in another line than the last letter.
			r.AwaitEmpty()
			r.Publish("orders.a", "last")
			r.Watch("DELAYER_DEAD").Expect("too large", "last")
		})
	}
}

func TestADeadLetterOfARunThatRanOutOfRetriesIsStoredOnce(t *testing.T) {
	r, config := rig.New(t, nil), sidecar.Config{Partitions: 1, RetryFor: 100 * time.Millisecond}
	crashConfigured(r, config, "delayer.dead.nobody", func() {
		r.Edit("DELAYER_DEAD", forgetful)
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
	r.Sidecar(single)
	r.AwaitState("orders.a", "x", client.StateDelivered)
	rig.Equal(t, "reads and stored", [2]int{reads(), int(r.State(orders.Name).Msgs)}, [2]int{0, 1})
}

func TestAMessageThatIsHeldUpPastTheWindowIsLookedForAfterAll(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	r.Stream(orders)
	crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "once", now, "Delayer-Id:x") })
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, ".barrier.") })
	s := r.Launch(r.Connect(proxy.URL), single)
	s.AwaitLog("msg=dispatching")
	awaitProblem(r, "cannot write to KV bucket DELAYER_CANCEL")
	r.Edit(orders.Name, forgetful)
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
			Username: "denied", Password: "p", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{needed}}},
		}}
	}, asAdmin)
	r.Stream(orders)
	r.Edit(orders.Name, forgetful)
	crashAfterSending(r, "orders.a", func() { r.Publish("orders.a", "once", now, "Delayer-Id:x") }, asAdmin)
	denied, other := r.Sidecar(single, nats.UserInfo("denied", "p")), r.Listen("other")
	r.Publish("other", "flows", now)
	other.Expect("flows")
	denied.AwaitLog(needed)
	r.AwaitRefused("orders.a", "x")
	rig.Contains(t, r.Status().Refusals[0].Reason, "may be in stream ORDERS already", needed)
	examine(r, r.URL, asAdmin).has("fault", "targets", needed, "allow the sidecar's login")
	denied.Stop()

	r.Sidecar(single, asAdmin)
	r.AwaitState("orders.a", "x", client.StateDelivered)
	rig.Equal(t, "stored", r.State(orders.Name).Msgs, 1)
}

func TestAMessageThatCannotBeLookedForIsSentAndNamed(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	crashAfterSending(r, "far.a", func() { r.Publish("far.a", "twice", now, "Delayer-Id:x", "Delayer-Delivery:stream") })
	// All that a sidecar sees of a stream in another account.
	rig.Must(r.Conn.Subscribe("far.a", func(m *nats.Msg) { _ = m.Respond([]byte(`{"stream":"FAR","seq":2}`)) }))(t)
	r.Warp.Jump(time.Hour)
	rig.Contains(t, r.Sidecar(single).AwaitLog("perhaps stored twice"), "id=x", "msg_id=DELAYER-")
	awaitProblem(r, `"far.a"`, "may be stored twice", "another domain or account")
}
