package e2e

import (
	"bytes"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// tour uses every feature of delayer with the manual's three logins. Its Rig is the server that has
// JetStream. Create it with newTour, and then call run.
type tour struct {
	*rig.Rig
	// front is the server that the logins connect to.
	front *rig.Rig
	// proxies has a proxy to front for each login.
	proxies map[string]*rig.Proxy
	domain  string
	shop    *client.Client
	stored  *rig.Inbox
	site    site
}

func newTour(store, front *rig.Rig, domain string) *tour {
	o := &tour{
		Rig:     store,
		front:   front,
		domain:  domain,
		proxies: map[string]*rig.Proxy{"shop": front.Proxy(), "operator": front.Proxy(), "sidecar": front.Proxy()},
	}
	o.shop = rig.Must(client.New(o.as("shop")))(o.T)
	return o
}

func (o *tour) as(user string) *nats.Conn {
	return o.Connect(o.proxies[user].URL, loginOptions(user)...)
}

// cli runs a command that must succeed. The first word of line is the user, and the rest is the
// command.
func (o *tour) cli(line string, more ...string) string {
	o.T.Helper()
	words := strings.Fields(line)
	return o.CLI(0, slices.Concat(words[1:], more, o.flags(words[0]))...)
}

func (o *tour) flags(user string) []string {
	return append(loginFlags(user), "-s", o.proxies[user].URL, "--js-domain", o.domain, "--timeout", "1m")
}

func (o *tour) start() *rig.Sidecar {
	o.T.Helper()
	listener := rig.Must((&net.ListenConfig{}).Listen(o.Ctx(), "tcp", "127.0.0.1:0"))(o.T)
	config := sidecar.Config{
		HTTP:         listener,
		HTTPToken:    "s3",
		Partitions:   2,
		TrimAfter:    time.Millisecond,
		JSDomain:     o.domain,
		AllowTargets: []string{"orders.>"},
	}
	if hasSources {
		config.Sources = []sidecar.Source{{Stream: events.Name, Filter: "later.>", Target: "orders.sourced.>", Delay: time.Millisecond}}
	}
	s := o.Launch(o.as("sidecar"), config)
	s.AwaitLog("msg=dispatching")
	o.site = site{s, o.T, "http://:s3@" + listener.Addr().String()}
	return s
}

func (o *tour) schedule(id string, body string, options ...client.ScheduleOption) {
	o.T.Helper()
	rig.Must(o.shop.Schedule(o.Ctx(), "orders.a", []byte(body), append(options, client.ID(id))...))(o.T)
}

func (o *tour) run() {
	o.Stream(orders)
	o.Stream(events)
	o.stored = o.Watch(orders.Name)
	rig.Contains(o.T, o.cli("sidecar doctor"), "has what the sidecar needs", "has run here yet")
	first := o.start()
	o.publishing()
	o.deadLetters()
	o.processors()
	o.operating()
	o.checkpoints(first)
	for _, r := range []*rig.Rig{o.Rig, o.front} {
		for line := range strings.Lines(r.ServerLog.String()) {
			// A client tries the bucket itself if a sidecar takes 250 ms over a block, as on a busy machine.
			isFallback := strings.Contains(line, "user:shop") && strings.Contains(line, "DELAYER_CANCEL")
			if strings.Contains(line, "Violation") && !isFallback {
				o.T.Fatalf("the server denied something:\n%s", line)
			}
		}
	}
}

func (o *tour) publishing() {
	o.cli("shop pub orders.a moved --in 1h --id m")
	o.cli("shop pub orders.a cancelled --cron @yearly --id c")
	rig.Contains(o.T, o.cli("shop ls orders.a"), "pending")
	rig.Contains(o.T, o.cli("shop get orders.a m"), "pending")
	o.cli("shop cancel orders.a c")
	rig.Equal(o.T, "the cancel record", awaitRecord(o.Rig, "cancelled.c.orders.a").Result, "cancelled")
	o.cli("shop move orders.a m --in 0s")
	o.stored.Expect("moved")
	rig.Must(o.as("shop").RequestWithContext(o.Ctx(), "delayer.api.schedule.orders.a", []byte(`{"in":"0s","body":"asked"}`)))(o.T)
	o.stored.Expect("asked")

	js := rig.Must(provision.JetStream(o.as("operator"), o.domain, ""))(o.T)
	rig.Must(rig.Must(js.KeyValue(o.Ctx(), "DELAYER_CANCEL"))(o.T).Put(o.Ctx(), "block.tag.red", nil))(o.T)
	o.schedule("b", "blocked", client.In(0), client.Tags("red"))
	rig.Equal(o.T, "the cancel record", awaitRecord(o.Rig, "cancelled.b.orders.a").By, "block")
	o.cli("shop block orders.a later --for 1h")
	o.cli("shop unblock orders.a later")

	if hasSources {
		rig.Must(o.JS.Publish(o.Ctx(), "later.a", []byte("sourced")))(o.T)
		o.stored.Expect("sourced")
	}
}

func (o *tour) deadLetters() {
	js := rig.Must(natsjs.New(o.as("shop")))(o.T)
	for i := range 4 {
		rig.Must(js.Publish(o.Ctx(), "delay.orders.dead", fmt.Append(nil, "letter ", i+1)))(o.T)
	}
	o.Eventually("the messages are dead-lettered", func() bool { return o.State("DELAYER_DEAD").Msgs == 4 })
	rig.Contains(o.T, o.cli("operator dead ls"), "no_schedule")
	rig.Contains(o.T, o.cli("operator dead show 1"), "letter 1")
	o.cli("operator dead retry 1 --in 0s")
	o.cli("operator dead purge 2")
	o.cli("operator dead retry orders.> --in 0s --yes")
	o.stored.Expect("letter 1", "letter 3", "letter 4")
	rig.Must(js.Publish(o.Ctx(), "delay.orders.dead", nil))(o.T)
	o.Eventually("the message is dead-lettered", func() bool { return o.State("DELAYER_DEAD").Msgs == 1 })
	rig.Contains(o.T, o.cli("operator dead purge --all"), "purged 1")
}

func (o *tour) processors() {
	rig.Must(rig.Must(o.JS.CreateKeyValue(o.Ctx(), natsjs.KeyValueConfig{Bucket: "PAID"}))(o.T).Put(o.Ctx(), "k", nil))(o.T)
	rig.Must(o.Conn.Subscribe("rules.check", func(msg *nats.Msg) {
		_ = msg.Respond([]byte(`{"action":"keep","body":"checked"}`))
	}))(o.T)
	text := processorsFile("name: paid, kv: {bucket: PAID, key: id}", "name: asked, request: {subject: rules.check}")
	rules := tempFile(o.T, "rules.yaml", []byte(text))
	o.cli("operator processors apply", rules)
	o.cli("operator processors diff", rules)
	rig.Contains(o.T, o.cli("operator processors test", rules, "orders.a", "--id", "k"), "checked")
	o.schedule("filtered", "", client.In(0))
	o.schedule("k", "", client.In(0))
	o.stored.Expect("checked")

	// Store a version with a high number, as if many had been applied, so that the next applies
	// delete the first version.
	const key = "$KV.DELAYER_CONTROL.processors."
	first := o.Last("KV_DELAYER_CONTROL", key+"1").Data
	later := bytes.Replace(first, []byte(`"version":1`), fmt.Append(nil, `"version":`, processing.KeptVersions), 1)
	rig.Must(o.JS.Publish(o.Ctx(), fmt.Sprint(key, processing.KeptVersions), later))(o.T)
	for _, verb := range []string{"clear", "rollback", "show", "history", "clear"} {
		o.cli("operator processors " + verb)
	}
	rig.Equal(o.T, "keys left of the first version", len(o.Subjects("KV_DELAYER_CONTROL", key+"1")), 0)
}

func (o *tour) operating() {
	o.cli("operator pause orders.>")
	o.cli("operator pub orders.a tagged --in 0s --tag t")
	o.cli("operator pub orders.b many --in 0s")
	o.cli("operator pub orders.a resumed --in 1h")
	rig.Contains(o.T, o.cli("operator ls"), "orders.b")
	o.cli("operator cancel --tag t")
	o.cli("operator cancel *.b --yes")
	o.cli("operator move orders.> --in 0s --yes")
	o.cli("operator resume orders.>")
	o.stored.Expect("resumed")
	o.Eventually("the status has the source, if there is one", func() bool {
		return strings.Contains(o.cli("operator status"), events.Name) == hasSources
	})
	for verb, body := range map[string]string{
		"overview": "",
		"letters":  "",
		"forecast": `{"step":1,"steps":1}`,
		"activity": `{"step":1,"steps":1}`,
	} {
		askPage[struct{}](o.site, verb, body)
	}
	awaitMetrics(o.Rig, map[string]float64{"delayer_dead_letters": 0, "delayer_problems": 0}, o.site)
	rig.Must(o.front.Conn.RequestWithContext(o.Ctx(), "$SRV.PING.delayer", nil))(o.T)

	for _, user := range []string{"sidecar", "operator"} {
		requireHealthy(o.Rig, o.flags(user)...).has("ok", "permissions", "has what the "+user+" needs")
	}
}

// checkpoints requires that messages outlast a truncation, a handover and a restart. They are large
// enough that reading the log needs flow control.
func (o *tour) checkpoints(first *rig.Sidecar) {
	const count = 16
	const size = 200_000
	for i := range count {
		o.schedule(fmt.Sprint(i), bodyOf(i, size), client.In(time.Hour))
	}
	deliver := func(i int) {
		o.T.Helper()
		rig.Equal(o.T, "move", rig.Must(o.shop.Move(o.Ctx(), "orders.a", fmt.Sprint(i), client.In(0)))(o.T), client.Moved)
		rig.Equal(o.T, "the body is whole", string(o.stored.Next().Data) == bodyOf(i, size), true)
	}
	o.Eventually("the log is truncated", func() bool { return o.State(rig.Log).Bytes < count*size/2 })
	second := o.start()
	o.AwaitPartitionCounts(1, 1)
	saved := filepath.Join(o.T.TempDir(), "pending.jsonl")
	o.cli("operator export", saved)
	rig.Contains(o.T, o.cli("operator import", saved), "pending here already")
	own := tempFile(o.T, "own.jsonl", []byte(`{"subject":"orders.a","in":"0s","body":"imported"}`))
	rig.Contains(o.T, o.cli("operator import", own), "imported 1 ")
	o.stored.Expect("imported")
	o.cli("operator assign set 0 1 --swap")
	o.cli("operator assign scale 2")
	rig.Contains(o.T, o.cli("operator assign show"), "active")
	o.Eventually("the status counts every message", func() bool {
		words := strings.Join(strings.Fields(o.cli("operator status")), " ")
		return strings.Contains(words, fmt.Sprint("Pending ", count))
	})
	deliver(0)
	first.Stop()
	deliver(1)
	second.Stop()

	last := o.start()
	// If no replica answers a direct get for a page, the sidecar asks the stream's leader.
	o.proxies["sidecar"].Drop(func(subject string) bool { return strings.Contains(subject, "DIRECT.GET."+rig.Pages) })
	deliver(2)
	o.proxies["sidecar"].Drop(nil)
	// Wait until the sidecar has the target's acknowledgement. Before that, the bulk cancel would
	// count this message and be too late for it.
	o.AwaitState("orders.a", "2", client.StateDelivered)
	o.cli("operator cancel orders.> --yes")
	o.Eventually("the pages are freed", func() bool { return o.State(rig.Pages).Msgs == 0 })
	o.inDoubt()
	o.crowdedBucket()
	last.Stop()
	o.cli("operator unblock --tag red")
}

// crowdedBucket gives the cancellation bucket a limit, so that the sidecar purges cancel records.
func (o *tour) crowdedBucket() {
	o.Edit(cancelStream, func(c *natsjs.StreamConfig) { c.MaxBytes = int64(o.State(cancelStream).Bytes) * 3 / 2 })
	o.Eventually("the oldest cancel record is purged", func() bool {
		return len(o.Subjects(cancelStream, "$KV.DELAYER_CANCEL.cancelled.c.>")) == 0
	})
}

// inDoubt loses the acknowledgement of a stream whose duplicate window is too short to rely on, so
// that the sidecar has to search the stream.
func (o *tour) inDoubt() {
	o.Edit(orders.Name, shortenWindow)
	before := o.State(orders.Name).Msgs
	proxy := o.proxies["sidecar"]
	proxy.SeverAfter(func(subject string) bool { return subject == "orders.a" })
	o.Publish("orders.a", "in doubt", now, "Delayer-Id:doubt")
	o.stored.Expect("in doubt")
	proxy.SeverAfter(nil)
	rig.SleepUntil(time.Now().Add(3 * shortWindow))
	proxy.Release()
	o.AwaitState("orders.a", "doubt", client.StateDelivered)
	rig.Equal(o.T, "stored", o.State(orders.Name).Msgs, before+1)
}
