package e2e

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// request sends a request to the sidecar's API. It returns the reply's error code, if there is one,
// followed by the reply's body.
func request(r *rig.Rig, subject, body string) string {
	r.T.Helper()
	reply := rig.Must(r.Conn.RequestWithContext(r.Ctx(), subject, []byte(body)))(r.T)
	return strings.TrimSpace(reply.Header.Get("Nats-Service-Error-Code") + " " + string(reply.Data))
}

func TestTheServiceSpeaksPlainJSON(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a.b")
	rig.Contains(t, request(r, "$SRV.PING.delayer", ""), `"name":"delayer"`)
	schedule := `{"id":"x","at":"2099-01-01 00:00","time_zone":"UTC","tags":["t"],"body":"hi","headers":{"Mine":"1"}}`
	rig.Contains(t, request(r, "delayer.api.schedule.a.b", schedule),
		`"id":"x"`, `"state":"pending","due":"2099-01-01T00:00:00Z"`)
	rig.Contains(t, request(r, "delayer.api.get.a.b", "\uFEFF{\"ID\": \" x \"}\r\n"), `"state":"pending"`, `"tags":["t"]`)
	rig.Contains(t, request(r, "delayer.api.list.a.b", ""), `{"messages":[{"subject":"a.b","id":"x"`)
	rig.Contains(t, request(r, "delayer.api.status", ""), `"pending":1,"overdue":0`)
	rig.Contains(t, request(r, "delayer.api.move.a.b", `{"id":"x","in":"0s"}`), `{"result":"moved","due":"`)
	msg := inbox.Next()
	rig.Equal(t, "delivery", string(msg.Data)+msg.Header.Get("Mine"), "hi1")
	rig.Equal(t, "cancel", request(r, "delayer.api.cancel.a.b", `{"id":"x"}`), `{"result":"too_late"}`)

	request(r, "delayer.api.schedule.a.b", `{"id":"y","in":"1h","body_base64":"AP8="}`)
	rig.Equal(t, "cancel", request(r, "delayer.api.cancel.a.b", `{"id":"y"}`), `{"result":"cancelled"}`)
	rig.Equal(t, "cancel", request(r, "delayer.api.cancel.a.b", `{"id":"z"}`), `{"result":"not_found"}`)
}

func TestABadRequestIsExplainedAndChangesNothing(t *testing.T) {
	r, _ := running(t)
	for _, c := range []struct{ endpoint, body, says string }{
		{"cancel.a", `order-42`, "send a JSON object"},
		{"cancel.a", `{"id":42}`, "is a JSON number and must be a string"},
		{"cancel.a", `{"name":"x"}`, "[id tag hold]"},
		{"cancel.a", `{"id":"x"} {"id":"y"}`, "more follows"},
		{"cancel.a", ``, "give either"},
		{"cancel", `{"id":"x"}`, "within one subject"},
		{"cancel.a.*", `{"id":"x"}`, "no wildcard"},
		{"move.a", `{"id":"x"}`, "no new due time"},
		{"schedule.a", `{"in":"900"}`, "no unit"},
		{"schedule._a", `{"in":"1s"}`, "reserved"},
		{"schedule.a", `{"in":"1s","headers":{"delayer-cancel":"x"}}`, "own fields"},
		{"schedule.a", `{"in":"1s","headers":{"Nats-Expected-Stream":"X"}}`, "remove the Nats- header"},
		{"list", `{"limit":5000}`, "use 1 to 1000"},
		{"list", `{"after":"x"}`, "the page before"},
	} {
		rig.Contains(t, request(r, "delayer.api."+c.endpoint, c.body), "400 ", c.says)
	}
	rig.Contains(t, request(r, "delayer.api.get.a", `{"id":"x"}`), "404 ", "not_found")
	status := r.Status()
	rig.Equal(t, "pending and dead", status.Pending+int(status.Ended["dead"]), 0)
}

func TestListPagesThroughEveryPartitionInDueOrder(t *testing.T) {
	t.Parallel()
	// The payload limit is so small that a page fills its reply before it reaches its row limit.
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = 16 << 10 })
	for index := range 2 {
		r.Sidecar(sidecar.Config{Partitions: 4, InstanceIndexes: []int{index}, InstanceCount: 2})
	}
	const count = 1200
	start := time.Now().Add(time.Hour)
	futures := make([]*client.Future, count)
	for n := range futures {
		i := n * 7 % count
		futures[n] = rig.Must(r.Client.ScheduleAsync("s."+strconv.Itoa(i%30), nil,
			client.At(start.Add(time.Duration(i))), client.ID(strconv.Itoa(i)), client.Tags("t"+strconv.Itoa(i%4))))(t)
	}
	for _, future := range futures {
		rig.Must(future.Wait(r.Ctx()))(t)
	}
	for every, options := range map[int][]client.ListOption{
		1: nil, 4: {client.OnSubject("s.*"), client.WithTag("t0")}, 30: {client.OnSubject("s.0")},
	} {
		var got, want []string
		for m, err := range r.Client.List(r.Ctx(), options...) {
			got = append(got, rig.Must(m, err)(t).ID)
		}
		for i := 0; i < count; i += every {
			want = append(want, strconv.Itoa(i))
		}
		if !slices.Equal(got, want) {
			t.Errorf("listing every %d: got %v", every, got)
		}
	}
}

func TestTheClientRefusesBeforePublishingAndNamesWhatIsMissing(t *testing.T) {
	r := bare(t)
	is := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	schedule := func(subject string, options ...client.ScheduleOption) error {
		_, err := r.Client.Schedule(r.Ctx(), subject, nil, options...)
		return err
	}
	_, err := r.Client.Get(r.Ctx(), "a", "x")
	is(err, client.ErrUnavailable)
	is(schedule("a", client.In(0)), client.ErrUnavailable)

	r.Sidecar(sidecar.Config{})
	is(schedule("a"), client.ErrInvalid)
	is(schedule("a", client.At(time.Time{})), client.ErrInvalid)
	is(schedule("a", client.In(0), client.At(time.Now())), client.ErrInvalid)
	is(schedule("a", client.In(0), client.ID("")), client.ErrInvalid)
	is(schedule("a.*", client.In(0)), client.ErrInvalid)
	is(schedule("delay.a", client.In(0)), client.ErrInvalid)
	is(r.Client.PublishCancel(r.Ctx(), "a", ""), client.ErrInvalid)
	_, err = r.Client.Get(r.Ctx(), "a", "x")
	is(err, client.ErrNotFound)
	rig.Equal(t, "dead letters", r.Status().Ended["dead"], 0)

	first := rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, client.In(time.Hour), client.MsgID("once")))(t)
	first.Duplicate = true
	rig.Equal(t, "the repeat", rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, client.In(time.Hour), client.MsgID("once")))(t), first)
}
