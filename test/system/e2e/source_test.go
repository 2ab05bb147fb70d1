package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var events = natsjs.StreamConfig{Name: "EVENTS", Subjects: []string{"later.>"}}

// hasSources reports whether the server supports sources. The oldest server of "make test-servers"
// does not.
const hasSources = server.VERSION >= "2.15"

// withEvents creates the stream EVENTS. On a server that does not support sources, it requires that
// a source is refused, and then skips the test.
func withEvents(t *testing.T, r *rig.Rig) natsjs.Stream {
	stream := r.Stream(events)
	if !hasSources {
		source := sidecar.Source{Stream: "EVENTS", Filter: "later.>", Target: "due.>"}
		rig.Contains(t, failureOf(r, sidecar.Config{Sources: []sidecar.Source{source}}), "2.15 or later")
		t.Skip("sources need nats-server 2.15")
	}
	return stream
}

// emit publishes a message to a stream, without the sidecar's prefix.
func emit(r *rig.Rig, subject, body string, headers ...string) {
	rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg(subject, body, headers...)))(r.T)
}

func TestEachMessageOfASourceArrivesOnceThroughATruncationAndRestarts(t *testing.T) {
	r := rig.New(t, nil)
	withEvents(t, r)
	target := loadTarget(r)
	const parts = 4
	count := scaled(100_000)
	publish := func(part int) {
		r.PublishAll(count/parts, func(i int) *nats.Msg {
			i += part * count / parts
			return rig.Msg("later."+loadSubject(i), "body", "Order:"+strconv.Itoa(i))
		})
	}
	serve := func() *rig.Process {
		p := r.Serve("--trim-after", "200ms", "--source", "EVENTS:later.orders.*=orders.* delay=1ms id-header=order start=first")
		p.AwaitLog("msg=dispatching")
		return p
	}
	awaitStored := func(want int) {
		r.Eventually("the deliveries are stored", func() bool { return r.State("ORDERS").Msgs >= uint64(want) })
	}
	publish(0)
	p := serve()
	publish(1)
	awaitStored(count / 2)
	r.AwaitTruncated()
	terminate(t, p)
	r.Server.Stop()
	r.StartServer()
	publish(2)

	p = serve()
	publish(3)
	p.Signal(os.Kill)
	p.Exit()
	r.Server.Stop()
	r.StartServer()
	serve()
	awaitStored(count)
	r.AwaitEmpty()
	rig.Equal(t, "lag", r.Status().Sources[0].Lag, 0)
	audit(r, target, count, func(int) bool { return true })
	rig.Equal(t, "the source's messages", int(r.State("EVENTS").Msgs), count)
}

func TestASourceHasItsDefaultsItsCancelsAndItsPlaceInTheStream(t *testing.T) {
	r := bare(t)
	before := withEvents(t, r).CachedInfo().Config
	r.Sidecar(trimming).Stop()
	emit(r, "later.a.x", "before the start", now)
	path := filepath.Join(t.TempDir(), "delayer.yaml")
	const config = "sources:\n" +
		"- {stream: EVENTS, filter: later.a.>, target: a.>, delay: 1 hour, ID-Header: Order}\n" +
		"- EVENTS:later.b=b\n"
	rig.Must(0, os.WriteFile(path, []byte(config), 0o600))(t)
	p := r.Serve("--config", path)
	p.AwaitLog("msg=dispatching")
	inbox := r.Listen("a.x")
	dead := r.Watch("DELAYER_DEAD")

	emit(r, "later.a.x", "waits", "order: #1")
	emit(r, "later.a.x", "is paid for", "Order:2")
	emit(r, "later.a.x", "paid", "Order:2", "Delayer-Cancel:2")
	emit(r, "later.a.x", "its own time", now, "Order:3", "Delayer-Id:own")
	delivered := inbox.Next()
	rig.Equal(t, "the delivery", string(delivered.Data)+delivered.Header.Get("Delayer-Id")+delivered.Header.Get("Nats-Stream-Source"),
		"its own timeown")
	rig.Equal(t, "the default delay", time.Until(r.Get("a.x", "1").Due).Round(time.Hour), time.Hour)
	rig.Equal(t, "the cancelled message", r.Get("a.x", "2").State, client.StateCancelled)
	emit(r, "later.b", "no default")
	rig.Equal(t, "code", dead.Next().Header.Get("Delayer-Error-Code"), "no_schedule")
	rig.Contains(t, r.CLI(0, "status"), "SOURCE", "later.a.>", "LAG")
	terminate(t, p)

	// An instance whose config names no source leaves the sources in place, and replays the log
	// with their defaults.
	plain := r.Sidecar(sidecar.Config{})
	emit(r, "later.a.x", "later", "Order:4")
	r.AwaitState("a.x", "4", client.StatePending)
	plain.Stop()
	r.Serve("--source", "None").AwaitLog("msg=dispatching")
	rig.Equal(t, "sources", len(r.Status().Sources)+len(r.Open(rig.Log).CachedInfo().Config.Sources), 0)
	rig.Equal(t, "the user's stream", fmt.Sprint(r.Open("EVENTS").CachedInfo().Config, r.State("EVENTS").Msgs), fmt.Sprint(before, 7))
}

func TestASourceThatCannotWorkIsRefusedOrShownInTheStatus(t *testing.T) {
	r := bare(t)
	withEvents(t, r)
	r.Stream(jobs)
	r.Stream(natsjs.StreamConfig{Name: "QUEUE", Subjects: []string{"q"}, Retention: natsjs.WorkQueuePolicy})
	for says, source := range map[string]sidecar.Source{
		"there is no stream events": {Stream: "events", Filter: "later.>", Target: "due.>"},
		"would loop":                {Stream: "EVENTS", Filter: "later.>", Target: "later.due.>"},
		"subject transform turns":   {Stream: "JOBS", Filter: "jobs.*.*", Target: "jobs.$2"},
		"matches nothing":           {Stream: "EVENTS", Filter: "latter.>", Target: "due.>"},
		"would take messages out":   {Stream: "QUEUE", Filter: "q", Target: "due"},
	} {
		rig.Contains(t, failureOf(r, sidecar.Config{Sources: []sidecar.Source{source}}), says)
	}

	// A source whose stream has since been deleted must not hold up other deliveries.
	config := sidecar.Config{Sources: []sidecar.Source{{Stream: "EVENTS", Filter: "later.>", Target: "due.>", Delay: 1}}}
	r.Sidecar(config).Stop()
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "EVENTS"))(t)
	r.Sidecar(config)
	rig.Contains(t, fmt.Sprint(r.Status().Problems), "stream EVENTS cannot be read")
}
