package e2e

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var archive = natsjs.StreamConfig{Name: "ARCHIVE", Subjects: []string{"archive.>"}}

// twoAccounts starts a server with the accounts HOME and AWAY, and returns a rig for each. Each argument is more
// config for that account. A connection with no login, such as a sidecar's, is in HOME.
func twoAccounts(t *testing.T, homeConfig, awayConfig string) (home, away *rig.Rig) {
	t.Helper()
	parsed := parseConfig(t, fmt.Sprintf(`no_auth_user: home
		accounts {
			HOME: {jetstream: enabled, users: [{user: home, password: p}], %s}
			AWAY: {jetstream: enabled, users: [{user: away, password: p}], %s}
		}`, homeConfig, awayConfig))
	home = rig.New(t, func(o *server.Options) {
		o.Accounts, o.Users, o.NoAuthUser = parsed.Accounts, parsed.Users, parsed.NoAuthUser
	})
	conn := home.Connect(home.URL, nats.UserInfo("away", "p"))
	return home, &rig.Rig{T: t, URL: home.URL, Conn: conn, JS: rig.Must(natsjs.New(conn))(t)}
}

func withMappings(t *testing.T, mappings string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r, _ := twoAccounts(t, "mappings: {"+mappings+"}", "")
	return r
}

func serviceImport(t *testing.T, allowTrace bool) (home, away *rig.Rig) {
	t.Helper()
	return twoAccounts(t, `imports: [{service: {account: AWAY, subject: "orders.>"}}]`,
		fmt.Sprintf(`exports: [{service: "orders.>", allow_trace: %t}]`, allowTrace))
}

func streamExport(t *testing.T, allowTrace bool) (home, away *rig.Rig) {
	t.Helper()
	return twoAccounts(t, `exports: [{stream: "orders.>"}]`,
		fmt.Sprintf(`imports: [{stream: {account: HOME, subject: "orders.>"}, allow_trace: %t}]`, allowTrace))
}

// requireWaitsForRoom requires that messages for a subject are pending while the stream ORDERS is full, and that it
// then stores each once. The stream is at the rig target, where fullStream has made it.
func requireWaitsForRoom(r, target *rig.Rig, subject string) {
	r.T.Helper()
	r.Publish(subject, "first", now, "Delayer-Id:1")
	r.Publish(subject, "cancelled", now, "Delayer-Id:2")
	r.Publish(subject, "last", now, "Delayer-Id:3")
	rig.Contains(r.T, r.AwaitRefused(subject, "1"), "stream ORDERS: maximum messages")
	rig.Equal(r.T, "a cancel", r.Cancel(subject, "2"), client.Cancelled)
	target.Edit("ORDERS", makeRoom)
	r.AwaitState(subject, "3", client.StateDelivered)
	target.Watch("ORDERS").Expect("filler", "first", "last")
	rig.Equal(r.T, "stored", target.State("ORDERS").Msgs, 3)
}

// requireEachOnce requires that a core subscriber gets a subject's messages once each, and nothing else.
func requireEachOnce(r *rig.Rig, inbox *rig.Inbox, subject string, headers ...string) {
	r.T.Helper()
	for _, id := range []string{"1", "2"} {
		r.Publish(subject, id, append(headers, now, "Delayer-Id:"+id)...)
		inbox.Expect(id)
		r.AwaitState(subject, id, client.StateDelivered)
	}
}

func TestAMessageThatIsMappedToAFullStreamWaitsForRoom(t *testing.T) {
	r := withMappings(t, `"old.timeout": "orders.timeout"`)
	r.Sidecar(onePartition)
	fullStream(r)
	requireWaitsForRoom(r, r, "old.timeout")
}

func TestAMappingOverridesTheStreamThatCapturesItsSubject(t *testing.T) {
	r := withMappings(t, `"orders.timeout": "archive.timeout", "orders.live": "live"`)
	r.Stream(orders)
	r.Stream(archive)
	r.Sidecar(onePartition)
	// From here on the sidecar guesses that ORDERS takes all of orders.>.
	r.Publish("orders.a", "", now, "Delayer-Id:x")
	r.AwaitState("orders.a", "x", client.StateDelivered)

	requireEachOnce(r, r.Listen("archive.timeout"), "orders.timeout")
	requireEachOnce(r, r.Listen("live"), "orders.live")
	rig.Equal(t, "stored", [2]uint64{r.State("ORDERS").Msgs, r.State("ARCHIVE").Msgs}, [2]uint64{1, 2})
}

func TestAWrongGuessForManySubjectsRepeatsNothing(t *testing.T) {
	r := withMappings(t, `"orders.live.*": "live.$1"`)
	r.Stream(orders)
	r.Sidecar(onePartition)
	r.Publish("orders.a", "", now)
	r.AwaitEmpty()
	var heard atomic.Int64
	rig.Must(r.Conn.Subscribe("live.*", func(*nats.Msg) { heard.Add(1) }))(t)

	const count = 500
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg(fmt.Sprint("delay.orders.live.", i), "", now) })
	r.AwaitEmpty()
	r.Eventually("all have arrived", func() bool { return heard.Load() >= count })
	rig.Equal(t, "arrived", heard.Load(), count)
}

func TestASubjectThatHadAStreamIsNotTakenForItsTap(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	r.Listen("orders.>")
	r.Publish("orders.a", "", now, "Delayer-Id:before")
	r.AwaitState("orders.a", "before", client.StateDelivered)

	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "ORDERS"))(t)
	for _, subject := range []string{"orders.a", "orders.new"} {
		r.Publish(subject, subject, now, "Delayer-Id:x")
		rig.Contains(t, r.AwaitRefused(subject, "x"), "stream ORDERS is not taking", "Delayer-Delivery: core")
	}
	r.Stream(orders)
	r.AwaitEmpty()
	rig.Equal(t, "stored", r.State("ORDERS").Msgs, 2)
}

func TestAFullStreamInAnotherDomainIsWaitedFor(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	fullStream(hub)
	tap := hub.Listen("orders.>")
	core := hub.Listen("live")
	awaitLink(hub, leaf)
	leaf.Sidecar(sidecar.Config{JSDomain: "edge", Partitions: 1})
	requireWaitsForRoom(leaf, hub, "orders.a")
	tap.Expect("first")
	requireEachOnce(leaf, core, "live")

	// The leaf cannot list the hub's streams, but it knows where orders.a went.
	rig.Must(0, hub.JS.DeleteStream(hub.Ctx(), "ORDERS"))(t)
	for _, subject := range []string{"orders.a", "orders.new"} {
		leaf.Publish(subject, "", now, "Delayer-Id:x")
		rig.Contains(t, leaf.AwaitRefused(subject, "x"), "stream ORDERS is not taking")
	}
}

func TestAKeyIsWrittenToTheBucketInTheLogsDomain(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	config := natsjs.KeyValueConfig{Bucket: "flags"}
	onHub := rig.Must(hub.JS.CreateKeyValue(hub.Ctx(), config))(t)
	rig.Must(leaf.JS.CreateKeyValue(leaf.Ctx(), config))(t)
	leaf.Sidecar(sidecar.Config{JSDomain: "hub", Partitions: 1, AllowTargets: []string{"$KV.flags.>"}})
	leaf.Publish("$KV.flags.sale", "on", now, "Delayer-Id:x")
	leaf.AwaitState("$KV.flags.sale", "x", client.StateDelivered)
	rig.Equal(t, "keys on the leaf", leaf.State("KV_flags").Msgs, 0)
	rig.Equal(t, "the value on the hub", string(rig.Must(onHub.Get(hub.Ctx(), "sale"))(t).Value()), "on")
}

// The gateway leads to a cluster of one, whose leaf has the stream. So a probe makes two hops.
func TestAFullStreamAcrossAGatewayIsWaitedFor(t *testing.T) {
	t.Parallel()
	gateways := map[string]int{"east": rig.FreePort(t), "west": rig.FreePort(t)}
	site := func(name, other string) (cluster, leaf *rig.Rig) {
		leafPort := rig.FreePort(t)
		parsed := parseConfig(t, fmt.Sprintf(`leafnodes {listen: "127.0.0.1:%d"}
			gateway {name: %s, listen: "127.0.0.1:%d", gateways: [{name: %s, url: "nats://127.0.0.1:%d"}]}`,
			leafPort, name, gateways[name], other, gateways[other]))
		cluster = rig.New(t, func(o *server.Options) {
			o.JetStream = false
			o.Gateway, o.LeafNode = parsed.Gateway, parsed.LeafNode
			o.Accounts, o.SystemAccount = []*server.Account{server.NewAccount("SYS")}, "SYS"
		})
		link := parseConfig(t, fmt.Sprintf(`leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, leafPort))
		return cluster, rig.New(t, func(o *server.Options) { o.JetStreamDomain, o.LeafNode = name, link.LeafNode })
	}
	east, eastLeaf := site("east", "west")
	west, westLeaf := site("west", "east")
	fullStream(westLeaf)
	tap := west.Listen("orders.>")
	core := west.Listen("live")
	awaitLink(westLeaf, east)
	awaitLink(west, east)
	awaitLink(east, westLeaf)
	awaitLink(eastLeaf, east)

	east.Sidecar(sidecar.Config{JSDomain: "east", Partitions: 1})
	requireWaitsForRoom(east, westLeaf, "orders.a")
	tap.Expect("first")
	requireEachOnce(east, core, "live")
}

func TestAServiceImportCarriesRefusalsAndServesSubscribers(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for _, allowTrace := range []bool{true, false} {
		cases.run(fmt.Sprint("allow_trace ", allowTrace), func(t *testing.T) {
			home, away := serviceImport(t, allowTrace)
			fullStream(away)
			away.Edit("ORDERS", func(c *natsjs.StreamConfig) { c.Subjects = []string{"orders.a"} })
			away.Stream(natsjs.StreamConfig{Name: "HEALTHY", Subjects: []string{"orders.b"}})
			s := home.Sidecar(onePartition)
			home.Publish("orders.b", "", now, "Delayer-Id:x")
			home.AwaitState("orders.b", "x", client.StateDelivered)
			requireWaitsForRoom(home, away, "orders.a")
			rig.Equal(t, "a warning although the stream answers", strings.Contains(s.String(), "set allow_trace"), false)
			requireEachOnce(home, away.Listen("orders.live"), "orders.live")
			rig.Equal(t, "a warning names the fix", strings.Contains(s.String(), "set allow_trace"), !allowTrace)
		})
	}
}

func TestAStreamInAnImportedJetStreamIsKnownByItsList(t *testing.T) {
	t.Parallel()
	home, away := twoAccounts(t, `imports: [
		{service: {account: AWAY, subject: "$JS.API.>"}, to: "away.>"}, {service: {account: AWAY, subject: "orders.>"}}
	]`, `exports: [{service: "$JS.API.>"}, {service: "orders.>"}]`)
	away.Stream(orders)
	js := rig.Must(natsjs.NewWithAPIPrefix(home.Conn, "away"))(t)
	deployment := rig.Must(names.New("", ""))(t)
	sender := rig.Must(jetstream.ConnectSender(home.Ctx(), private.Key{}, js, deployment, slog.Default()))(t)
	defer sender.Close()
	route := rig.Must(sender.Routes().Lookup(home.Ctx(), "orders.a", false))(t)
	rig.Equal(t, "the route", route, streams.Route{Acked: true, Stream: "ORDERS", Revisable: true})
}

func TestAStreamExportThatCannotAcknowledgeIsNamed(t *testing.T) {
	t.Parallel()
	home, away := streamExport(t, false)
	away.Stream(orders)
	s := home.Sidecar(onePartition)
	home.Publish("orders.a", "never", now, "Delayer-Id:x", "Delayer-Delivery:stream")
	rig.Contains(t, home.AwaitRefused("orders.a", "x"), "a service export is needed")
	rig.Equal(t, "a cancel", home.Cancel("orders.a", "x"), client.Cancelled)

	requireEachOnce(home, away.Listen("orders.>"), "orders.a")
	rig.Contains(t, s.AwaitLog("counted as delivered"), "orders.a", "use a service export")
	awaitProblem(home, `"orders.a"`, "2 so far", "use a service export")
	rig.Equal(t, "stored", away.State("ORDERS").Msgs, 2)
}

func TestATraceStandsInForAnAcknowledgement(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	cases.run("a stream export with allow_trace", func(t *testing.T) {
		home, away := streamExport(t, true)
		fullStream(away)
		home.Sidecar(onePartition)
		requireWaitsForRoom(home, away, "orders.a")
	})
	cases.run("no_ack", func(t *testing.T) {
		r := rig.New(t, nil)
		fullStream(r)
		r.Edit("ORDERS", func(c *natsjs.StreamConfig) { c.NoAck = true })
		r.Sidecar(onePartition)
		requireWaitsForRoom(r, r, "orders.a")
	})
}

func TestALoginWithAllowResponsesSendsEachMessageOnce(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for _, mode := range []string{"auto", "core"} {
		cases.run(mode, func(t *testing.T) {
			users := loginsOf(t, printedConfig(t, "authorization"))
			for _, user := range users {
				if user.Username == "sidecar" {
					user.Permissions.Publish.Deny = []string{"_INBOX.sidecar.>"}
					user.Permissions.Response = &server.ResponsePermission{MaxMsgs: 1, Expires: time.Minute}
				}
			}
			r := rig.New(t, func(o *server.Options) { o.Users = users }, asAdmin)
			r.Sidecar(onePartition, loginOptions("sidecar")...)
			r.Publish("orders.nobody", "", now, "Delayer-Id:x", "Delayer-Delivery:"+mode)
			rig.Contains(t, r.AwaitRefused("orders.nobody", "x"), "no stream or subscriber")
			rig.Equal(t, "a cancel", r.Cancel("orders.nobody", "x"), client.Cancelled)
			requireEachOnce(r, r.Listen("orders.live"), "orders.live", "Delayer-Delivery:"+mode)
			fullStream(r)
			requireWaitsForRoom(r, r, "orders.a")
		})
	}
}

func TestAMappingToASubjectThatIsDeniedIsNotTakenForSent(t *testing.T) {
	t.Parallel()
	parsed := parseConfig(t, `accounts {HOME: {jetstream: enabled, mappings: {"old.*": secret}, users: [
		{user: admin, password: p}, {user: sidecar, password: p, permissions: {publish: {deny: secret}}}
	]}}`)
	r := rig.New(t, func(o *server.Options) { o.Accounts, o.Users = parsed.Accounts, parsed.Users }, asAdmin)
	r.Sidecar(onePartition, nats.UserInfo("sidecar", "p"))
	r.Listen("secret")
	for _, mode := range []string{"auto", "core"} {
		r.Publish("old."+mode, "", now, "Delayer-Id:x", "Delayer-Delivery:"+mode)
		rig.Contains(t, r.AwaitRefused("old."+mode, "x"), "permissions", "mapped")
	}
}

func TestALinkThatLetsNoAnswerThroughIsNamed(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	leaf.Server.Stop()
	leaf.Options.LeafNode.Remotes[0].DenyExports = []string{"_INBOX.sidecar.>"}
	leaf.StartServer()
	inbox := leaf.Listen("device")
	awaitLink(leaf, hub)
	hub.Sidecar(onePartition, nats.CustomInboxPrefix("_INBOX.sidecar"))
	hub.Publish("device", "unknown", now, "Delayer-Id:x")
	rig.Contains(t, hub.AwaitRefused("device", "x"), "did not answer a probe", "lets the sidecar's inbox through")
	rig.Equal(t, "a cancel", hub.Cancel("device", "x"), client.Cancelled)
	requireEachOnce(hub, inbox, "device", "Delayer-Delivery:core")
}

// Behind an import without allow_trace, a lost acknowledgement looks like a core subscriber.
func TestSilenceIsNoDeliveryWhereAStreamHasAnswered(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, subject := range map[string]string{"on the subject": "orders.0", "on its kin": "orders.new"} {
		cases.run(name, func(t *testing.T) {
			home, away := serviceImport(t, false)
			away.Stream(orders)
			proxy := home.Proxy()
			home.Launch(home.Connect(proxy.URL), onePartition).AwaitLog("msg=dispatching")
			home.PublishAll(3, func(i int) *nats.Msg { return rig.Msg(fmt.Sprint("delay.orders.", i), "", now) })
			home.AwaitEmpty()

			var lostOne atomic.Bool
			proxy.Drop(func(published string) bool { return published == subject && !lostOne.Swap(true) })
			home.Publish(subject, "", now, "Delayer-Id:x")
			home.AwaitState(subject, "x", client.StateDelivered)
			rig.Equal(t, "stored", away.State("ORDERS").Msgs, 4)
		})
	}
}

func TestAWeightedMappingLosesAndRepeatsNothing(t *testing.T) {
	r := withMappings(t, `"split": [
		{destination: "orders.a", weight: 10%}, {destination: "archive.a", weight: 45%}, {destination: "live", weight: 45%}
	]`)
	fullStream(r)
	r.Stream(archive)
	var heard atomic.Uint64
	rig.Must(r.Conn.Subscribe("live", func(*nats.Msg) { heard.Add(1) }))(t)
	r.Sidecar(onePartition)

	// What the full stream refuses is tried again, until it goes another way.
	const count = 100
	r.PublishAll(count, func(int) *nats.Msg { return rig.Msg("delay.split", "", now) })
	r.AwaitEmpty()
	r.Eventually("all have arrived", func() bool { return heard.Load()+r.State("ARCHIVE").Msgs >= count })
	rig.Equal(t, "arrived", heard.Load()+r.State("ARCHIVE").Msgs, count)
}

// crashAfterStoring is crashAfterSending for a subject that arrives under another name, or somewhere else.
func crashAfterStoring(r *rig.Rig, config sidecar.Config, subject string, arrivals *rig.Inbox, count int) {
	r.T.Helper()
	proxy := r.Proxy()
	s := r.Launch(r.Connect(proxy.URL), config)
	s.AwaitLog("msg=dispatching")
	// No settle is written, because the record after the release is lost.
	var sent atomic.Bool
	proxy.Drop(func(published string) bool {
		sent.CompareAndSwap(false, published == subject)
		return sent.Load() && strings.HasSuffix(published, ".rec")
	})
	due := rig.At(time.Now().Add(300 * time.Millisecond))
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg("delay."+subject, "", due, "Delayer-Id:"+strconv.Itoa(i))
	})
	arrivals.Next()
	forgotten := time.Now().Add(5 * shortWindow)
	proxy.Sever()
	s.StopIgnoringError()
	rig.SleepUntil(forgotten)
}

func TestAMessageInDoubtIsSearchedForWhereItWent(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	cases.run("mapped", func(t *testing.T) {
		r, _ := twoAccounts(t, `mappings: {"orders.timeout": "archive.timeout"}`, "")
		r.Stream(orders)
		r.Stream(archive)
		r.Edit("ARCHIVE", shortenWindow)
		crashAfterStoring(r, onePartition, "orders.timeout", r.Listen("archive.>"), 1)
		r.DeleteLeases()
		r.Sidecar(onePartition).AwaitLog("in doubt are in their stream")
		r.AwaitEmpty()
		rig.Equal(t, "stored", r.State("ARCHIVE").Msgs, 1)
	})
	cases.run("weighted, within the duplicate windows", func(t *testing.T) {
		r, _ := twoAccounts(t,
			`mappings: {split: [{destination: "orders.a", weight: 50%}, {destination: "archive.a", weight: 50%}]}`, "")
		r.Stream(orders)
		r.Stream(archive)
		crashAfterStoring(r, onePartition, "split", r.Listen("*.a"), 20)
		r.DeleteLeases()
		r.Sidecar(onePartition)
		r.AwaitEmpty()
		rig.Equal(t, "stored", r.State("ORDERS").Msgs+r.State("ARCHIVE").Msgs, 20)
	})
	cases.run("another domain", func(t *testing.T) {
		hub, leaf := linkedHubAndLeaf(t, asPrinted, nil)
		hub.Stream(orders)
		hub.Edit("ORDERS", shortenWindow)
		arrivals := hub.Watch("ORDERS")
		awaitLink(hub, leaf)
		crashAfterStoring(leaf, onePartition, "orders.a", arrivals, 1)
		leaf.DeleteLeases()
		leaf.Sidecar(onePartition).AwaitLog("in doubt are in their stream")
		leaf.AwaitEmpty()
		rig.Equal(t, "stored", hub.State("ORDERS").Msgs, 1)
	})
	cases.run("another account, which cannot be searched", func(t *testing.T) {
		home, away := serviceImport(t, false)
		home.Warp = &timewarp.Warp{}
		away.Stream(orders)
		crashAfterStoring(home, onePartition, "orders.a", away.Watch("ORDERS"), 1)
		home.DeleteLeases()
		home.Warp.Jump(time.Hour)
		home.Sidecar(onePartition)
		awaitProblem(home, `"orders.a"`, "may be stored twice", "another account")
	})
}

func TestRoutesCostRequestsForEachStreamAndNotForEachSubject(t *testing.T) {
	const count = 1000
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, c := range map[string]struct {
		subject, listen string
		// probed is set if each subject may need a probe.
		probed bool
	}{
		"core":                          {subject: "live.%d", listen: "live.>", probed: true},
		"under one stream":              {subject: "orders.kept.%d"},
		"beside a stream":               {subject: "orders.live.%d", listen: "orders.live.>", probed: true},
		"with no subscriber":            {subject: "orders.nobody.%d", probed: true},
		"each with its own first token": {subject: "job%d.done", listen: "*.done", probed: true},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.kept.>"}})
			if c.listen != "" {
				rig.Must(r.Conn.Subscribe(c.listen, func(*nats.Msg) {}))(t)
			}
			proxy := r.Proxy()
			r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 2, RetryFor: 100 * time.Millisecond}).
				AwaitLog("msg=dispatching")

			var requests atomic.Int64
			proxy.Drop(func(subject string) bool {
				if strings.HasSuffix(subject, "STREAM.NAMES") || strings.HasSuffix(subject, "STREAM.INFO.ORDERS") {
					requests.Add(1)
				}
				return false
			})
			if !c.probed {
				// A burst waits only a second for its first probe, which a busy machine can outlast.
				r.Publish(fmt.Sprintf(c.subject, count), "", now)
				r.AwaitEmpty()
			}
			r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay."+fmt.Sprintf(c.subject, i), "", now) })
			r.AwaitEmpty()
			if requests.Load() > count/5 || !c.probed && proxy.Probes() > count/2 {
				t.Errorf("%d subjects took %d requests and %d probes", count, requests.Load(), proxy.Probes())
			}
			t.Log(requests.Load(), "requests and", proxy.Probes(), "probes")
		})
	}
}
