package e2e

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// distantSidecar starts a sidecar 50 ms from the server, and waits until it is dispatching.
func distantSidecar(r *rig.Rig, config sidecar.Config) *rig.Sidecar {
	s := r.Launch(r.Connect(r.DistantURL(50*time.Millisecond)), config)
	s.AwaitLog("msg=dispatching")
	return s
}

func TestADistantSidecarWithTheMostPartitionsStartsRestartsAndDelivers(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 256}
	first := distantSidecar(r, config)
	target := r.Stream(natsjs.StreamConfig{Name: "FAR", Subjects: []string{"far.>"}})
	const count = 1024
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.far."+strconv.Itoa(i), "", inHour) })
	r.Eventually("all are pending", func() bool { return r.Status().Pending == count })
	first.Stop()

	distantSidecar(r, config)
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.far."+strconv.Itoa(i), "", "Delayer-In:0s") })
	r.Eventually("those that are due are delivered", func() bool {
		return rig.Must(target.Info(r.Ctx()))(t).State.Msgs == count
	})
	r.Eventually("the others are still pending", func() bool { return r.Status().Pending == count })

	// One request cannot visit every partition in its time, so it has to say where the next goes on.
	request := api.CancelMatchingRequest{Selection: api.Selection{Subject: "far.>"}}
	reply := rig.Must(api.Call[api.BulkReply](r.Ctx(), r.Conn, "delayer.api."+api.CancelMatching, request))(t)
	rig.Equal(t, "a bulk cancel has more to do", reply.Next != "", true)
}

func TestADistantBurstOnOneSubjectKeepsItsOrderAndObeysItsBlock(t *testing.T) {
	r := bare(t)
	distantSidecar(r, sidecar.Config{Partitions: 1, TrimAfter: time.Second})
	target := r.Stream(natsjs.StreamConfig{Name: "FAR", Subjects: []string{"far"}})
	rig.Must(0, r.Client.Pause(r.Ctx(), "far"))(t)
	const count, blocked, cancelled = 12_000, 9000, 9001
	r.PublishAll(count, func(i int) *nats.Msg {
		number := strconv.Itoa(i)
		return rig.Msg("delay.far", number+" "+strings.Repeat("x", 200), "Delayer-In:0s", "Delayer-Id:"+number,
			"Delayer-Tags:t"+number)
	})
	rig.Must(r.Bucket().Put(r.Ctx(), "block.tag.t"+strconv.Itoa(blocked), nil))(t)
	rig.Equal(t, "the cancel", r.Cancel("far", strconv.Itoa(cancelled)), client.Cancelled)
	r.Eventually("bodies are on pages", func() bool { return r.State(rig.Pages).Msgs > 0 })

	rig.Must(r.Client.Resume(r.Ctx(), "far"))(t)
	r.Eventually("nothing is pending", func() bool { return r.Status().Pending == 0 })
	next := 0
	r.Each(target, func(msg natsjs.Msg) {
		if next == blocked {
			next = cancelled + 1
		}
		number, _, _ := strings.Cut(string(msg.Data()), " ")
		rig.Equal(t, "the next delivery", number, strconv.Itoa(next))
		next++
	})
	rig.Equal(t, "the end of the deliveries", next, count)
}

func TestADistantSidecarExportsMessagesThatEachHaveAPageOfTheirOwn(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 1}
	near := r.Sidecar(config)
	// The large messages fill the pages between those that are exported.
	const count = 200
	filler := strings.Repeat("x", 64<<10)
	due := time.Now().Add(time.Hour)
	r.PublishAll(2*count, func(i int) *nats.Msg {
		at := rig.At(due.Add(time.Duration(i) * time.Second))
		if i%2 == 0 {
			return rig.Msg("delay.filler", filler, at)
		}
		return rig.Msg("delay.wanted", strconv.Itoa(i/2), at)
	})
	r.Eventually("all are pending", func() bool { return r.Status().Pending == 2*count })
	near.Stop()

	distantSidecar(r, config)
	// Reading all the pages would take longer than a request may. So each reply has some, and the next goes on.
	request := api.ExportRequest{Selection: api.Selection{Subject: "wanted"}}
	next := 0
	for range 2 {
		body := rig.Must(json.Marshal(request))(t)
		reply := rig.Must(api.CallRaw(r.Ctx(), r.Conn, "delayer.api."+api.Export, body))(t)
		page := rig.Must(codec.DecodeExportPage(reply))(t)
		for _, exported := range page.Bodies {
			rig.Equal(t, "the next body", string(exported.Data), strconv.Itoa(next))
			next++
		}
		request.From = page.Next
	}
	rig.Equal(t, "both replies have messages, and more are left", next >= 2 && request.From != 0, true)
}
