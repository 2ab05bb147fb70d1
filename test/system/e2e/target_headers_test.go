package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	atOnce       = "Delayer-In:0s"
	targetRollup = "Delayer-Target-Nats-Rollup:sub"
)

func TestAHeaderThatTheLogWouldActOnIsRefusedWithTheNameToUse(t *testing.T) {
	r, _ := running(t)
	rig.Contains(t, r.CLI(1, "pub", "a", "--in", "1h", "-H", "Nats-Rollup:sub"), "Delayer-Target-Nats-Rollup")
	rig.Contains(t, request(r, "delayer.api.schedule.a", `{"in":"1h","headers":{"Nats-TTL":"1m"}}`),
		"400 ", "Delayer-Target-Nats-TTL")
	rig.Contains(t, importLine(r, 1, `{"subject":"a","in":"1h","headers":{"Nats-TTL":"1m"}}`), "Delayer-Target-Nats-TTL")
	_, err := r.Client.ScheduleMsg(r.Ctx(), rig.Msg("a", "", "Nats-Incr:+1"), client.In(0))
	requireInvalid(t, err, "Delayer-Target-Nats-Incr")
	_, err = r.Client.Schedule(r.Ctx(), "a", nil, client.In(0), client.TargetHeader("Nats-Expected-Last-Sequence", "1"))
	requireInvalid(t, err, "only Nats-Rollup, Nats-TTL and Nats-Incr")
}

func TestATargetStreamActsOnItsHeaders(t *testing.T) {
	r := bare(t)
	pass := func(context.Context, *swap.Message) (bool, error) { return true, nil }
	r.Sidecar(sidecar.Config{Processors: chainOf(t, pass)})
	r.Stream(natsjs.StreamConfig{Name: "STATE", Subjects: []string{"state.>"}, AllowRollup: true, AllowMsgTTL: true})
	r.Stream(natsjs.StreamConfig{Name: "COUNTS", Subjects: []string{"counts.>"}, AllowMsgCounter: true})

	r.Publish("state.a", "old", atOnce)
	request(r, "delayer.api.schedule.state.a", `{"id":"new","in":"0s","body":"new",
		"headers":{"delayer-target-nats-rollup":"SUB","Delayer-Target-Nats-TTL":"2 days"}}`)
	r.AwaitState("state.a", "new", client.StateDelivered)
	rig.Equal(t, "messages after the rollup", r.State("STATE").Msgs, 1)
	stored := r.Last("STATE", "state.a")
	rig.Equal(t, "TTL", stored.Header.Get("Nats-TTL"), "48h0m0s")

	// A delivery that is published again keeps its time to live, and rolls nothing up a second time.
	delivery := rig.Msg("state.a", "again")
	delivery.Header = stored.Header
	rig.Must(r.Client.ScheduleMsg(r.Ctx(), delivery, client.In(0)))(t)
	r.AwaitState("state.a", "new", client.StateDelivered)
	rig.Equal(t, "messages after the retry", r.State("STATE").Msgs, 2)
	rig.Equal(t, "TTL of the retry", r.Last("STATE", "state.a").Header.Get("Nats-TTL"), "48h0m0s")

	for _, id := range []string{"x", "y"} {
		rig.Must(r.Client.Schedule(r.Ctx(), "counts.a", nil, client.In(0), client.ID(id), client.TargetHeader("Nats-Incr", "+2")))(t)
	}
	r.AwaitState("counts.a", "y", client.StateDelivered)
	rig.Contains(t, string(r.Last("COUNTS", "counts.a").Data), `"4"`)
}

func TestAStreamThatRefusesAHeaderHoldsUpNoOtherMessage(t *testing.T) {
	r, _ := running(t)
	r.Stream(natsjs.StreamConfig{Name: "PLAIN", Subjects: []string{"plain"}})
	refused := map[string]string{"rollup": targetRollup, "TTL": "Delayer-Target-Nats-TTL:1h", "counter": "Delayer-Target-Nats-Incr:1"}
	for id, header := range refused {
		r.Publish("plain", "", atOnce, "Delayer-Id:"+id, header)
	}
	r.Publish("plain", "", atOnce, "Delayer-Id:other")
	r.AwaitState("plain", "other", client.StateDelivered)
	for id := range refused {
		rig.Contains(t, r.AwaitState("plain", id, client.StateDead).Error, id, "remove the Delayer-Target- header")
	}

	// The dead letters keep the headers, so a retry works once the stream allows them.
	r.Eventually("the dead letters", func() bool { return r.State("DELAYER_DEAD").Msgs == 3 })
	r.Edit("PLAIN", func(c *natsjs.StreamConfig) { c.AllowRollup = true })
	request(r, "delayer.api.dead-retry", `{"subject":">"}`)
	r.AwaitState("plain", "rollup", client.StateDelivered)
	rig.Equal(t, "rollup", r.Last("PLAIN", "plain").Header.Get("Nats-Rollup"), "sub")
}

func TestAnExportKeepsTheHeadersForTheTarget(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour, "Delayer-Id:x", "Delayer-Max-Wait:2h", targetRollup)
	file := filepath.Join(t.TempDir(), "all.jsonl")
	r.CLI(0, "export", file)
	other := rig.New(t, nil)
	other.Sidecar(sidecar.Config{})
	inbox := other.Listen("a")
	other.CLI(0, "import", file)
	other.Publish("a", "", "Delayer-Move:x", atOnce)
	rig.Equal(t, "rollup", inbox.Next().Header.Get("Nats-Rollup"), "sub")

	old := filepath.Join(t.TempDir(), "old.jsonl")
	rig.Contains(t, r.CLI(0, "export", "--format", "1", old), "no Delayer-Target- headers")
	lines := string(rig.Must(os.ReadFile(old))(t))
	if strings.Contains(lines, "Delayer-Target") || strings.Contains(lines, "wait") {
		t.Errorf("the first release would refuse %s", lines)
	}
}
