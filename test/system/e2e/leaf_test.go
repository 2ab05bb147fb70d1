package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// hubAndLeaf starts a hub and a leaf node on loopback, with the configs that the manual prints.
// adjust may change the leaf's config.
func hubAndLeaf(t *testing.T, adjust func(config string) string, users []*server.User) (hub, leaf *rig.Rig) {
	t.Helper()
	t.Parallel()
	return linkedHubAndLeaf(t, adjust, users)
}

// linkedHubAndLeaf is hubAndLeaf for a subtest, which is not marked as parallel.
func linkedHubAndLeaf(t *testing.T, adjust func(config string) string, users []*server.User) (hub, leaf *rig.Rig) {
	t.Helper()
	start := func(config string, users []*server.User) *rig.Rig {
		printed := parseConfig(t, config)
		printed.LeafNode.ReconnectInterval = 50 * time.Millisecond
		return rig.New(t, func(o *server.Options) {
			o.JetStream = printed.JetStream
			o.JetStreamDomain = printed.JetStreamDomain
			o.LeafNode = printed.LeafNode
			o.Users = users
		}, asAdmin)
	}
	hub = start(strings.Replace(printedConfig(t, "# hub.conf"), "0.0.0.0:7422", rig.FreeAddress(t), 1), nil)
	config := printedConfig(t, "# leaf.conf")
	rig.Contains(t, config, "hub.example.com:7422")
	config = strings.Replace(config, "hub.example.com:7422", fmt.Sprint("127.0.0.1:", hub.Options.LeafNode.Port), 1)
	leaf = start(adjust(config), users)
	awaitLink(hub, leaf)
	return hub, leaf
}

// awaitLink waits until the leaf knows every subscription that the hub has at the time of the call.
func awaitLink(hub, leaf *rig.Rig) {
	hub.T.Helper()
	subject := nats.NewInbox()
	rig.Must(hub.Conn.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(nil) }))(hub.T)
	hub.Eventually("the leaf is linked", func() bool {
		_, err := leaf.Conn.Request(subject, nil, time.Second)
		return err == nil
	})
}

func asPrinted(config string) string { return config }

func withoutJetStream(config string) string {
	return strings.Replace(config, "jetstream {domain: edge}", "", 1)
}

func TestEveryFeatureWorksFromALeafWithTheLogOnTheHub(t *testing.T) {
	longNames := strings.NewReplacer(`"$JS.API.`, `"$JS.hub.API.`, `"$KV.`, `"$JS.hub.API.$KV.`)
	hub, leaf := hubAndLeaf(t, asPrinted, loginsOf(t, longNames.Replace(printedConfig(t, "authorization"))))
	newTour(hub, leaf, "hub").run()
	rig.Equal(t, "streams on the leaf", rig.Must(leaf.JS.AccountInfo(leaf.Ctx()))(t).Streams, 0)
}

func TestEveryFeatureWorksWithTheLogOnTheLeaf(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, loginsOf(t, printedConfig(t, "authorization")))
	newTour(leaf, leaf, "edge").run()
	rig.Equal(t, "streams on the hub", rig.Must(hub.JS.AccountInfo(hub.Ctx()))(t).Streams, 0)
}

func TestDoctorDoesNotTakeTheLinksPermissionsForTheLogins(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	// Both servers answer the doctor's request, in either order. The proxy changes the server ID in
	// the leaf's answer, so that answer never seems to come.
	proxy := leaf.Proxy()
	hubAnswered := wait.NewSignal()
	proxy.Rewrite(func(line []byte) []byte {
		if !bytes.Contains(line, []byte(`"data":`)) {
			return line
		}
		if bytes.Contains(line, []byte(hub.Server.ID())) {
			hubAnswered.Raise()
		}
		return bytes.ReplaceAll(line, []byte(leaf.Server.ID()), bytes.Repeat([]byte("X"), len(leaf.Server.ID())))
	})
	doctorCommand(leaf, "-s", proxy.URL, "--timeout", "2s").has("skipped", "permissions", "does not tell them")
	rig.Receive(t, "the hub's answer", hubAnswered)
}

func TestASidecarOnALeafWaitsForTheHub(t *testing.T) {
	hub, leaf := hubAndLeaf(t, withoutJetStream, nil)
	rig.Contains(t, leaf.CLI(1, "doctor"), "this server has no JetStream", "give the hub's --js-domain")
	leaf.Serve("--js-domain", "hub", "--partitions", "2").AwaitLog("msg=dispatching")
	requireHealthy(leaf, "--js-domain", "hub").has("ok", "jetstream", "in the domain hub")
	hub.Stream(natsjs.StreamConfig{Name: "a"})
	awaitLink(hub, leaf)
	due := time.Now().Add(time.Second)
	leaf.Publish("a", "cancelled", inHour, "Delayer-Id:c")
	leaf.Publish("a", "across the outage", rig.At(due))
	rig.Equal(t, "a cancel from the hub", hub.Cancel("a", "c"), client.Cancelled)

	hub.Server.Stop()
	leaf.Eventually("the link is down", func() bool {
		_, err := leaf.Conn.Request("$JS.hub.API.INFO", nil, time.Second)
		return leaf.Server.NumLeafNodes() == 0 && errors.Is(err, nats.ErrNoResponders)
	})
	_, err := leaf.Client.Schedule(leaf.Ctx(), "a", nil, client.In(0))
	rig.Contains(t, fmt.Sprint(err), "no stream captures")
	rig.Contains(t, leaf.CLI(1, "doctor", "--js-domain", "hub"), "that the leaf node is connected")
	rig.SleepUntil(due)
	hub.StartServer()
	awaitLink(hub, leaf)
	leaf.Publish("a", "after it", now)
	hub.Eventually("both are stored", func() bool {
		stream, err := hub.JS.Stream(hub.Ctx(), "a")
		return err == nil && stream.CachedInfo().State.Msgs >= 2
	})
	hub.Watch("a").Expect("across the outage", "after it")
}

func TestALeafWithTheLogKeepsWorkingWithoutTheHub(t *testing.T) {
	hub, leaf := hubAndLeaf(t, asPrinted, nil)
	target := hub.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, MaxMsgs: 1, Discard: natsjs.DiscardNew})
	leaf.Sidecar(sidecar.Config{JSDomain: "edge", Partitions: 2})
	onHub := hub.Sidecar(sidecar.Config{JSDomain: "edge"})
	leaf.AwaitPartitionCounts(1, 1)
	doctorCommand(hub, "--js-domain", "edge").faults(0).has("ok", "sidecars", "2 running")
	rig.Contains(t, hub.CLI(1, "doctor"), "its log is not in this JetStream")

	// The leaf's JetStream does not know the hub's stream, but that stream's refusal must still count.
	hub.Publish("orders.a", "fits", now, "Delayer-Delivery:stream", "Delayer-Id:1")
	leaf.AwaitState("orders.a", "1", client.StateDelivered)
	hub.Publish("orders.a", "waits", now, "Delayer-Delivery:stream", "Delayer-Id:2")
	rig.Contains(t, leaf.AwaitRefused("orders.a", "2"), "stream ORDERS")
	onHub.Stop()

	hub.Server.Stop()
	inbox := leaf.Listen("local")
	leaf.Publish("local", "meanwhile", now)
	inbox.Expect("meanwhile")
	hub.StartServer()
	rig.Must(0, target.Purge(hub.Ctx()))(t)
	leaf.AwaitState("orders.a", "2", client.StateDelivered)
	rig.Equal(t, "on the hub", string(hub.Last("ORDERS", "orders.a").Data), "waits")
}
