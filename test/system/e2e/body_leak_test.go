package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestNoTextOfABodyIsLoggedOrKeptInAReason(t *testing.T) {
	const mark = "Zebra77"
	const body = `{"s":"` + mark + `","odd":"` + mark + ` *"}`
	r := bare(t)
	s := r.Sidecar(sidecar.Config{
		RetryFor: time.Second,
		Processors: chainOf(t, func(_ context.Context, m *swap.Message) (bool, error) {
			switch m.Subject {
			case "own-error":
				return false, fmt.Errorf("cannot read %q", m.Body)
			case "own-panic":
				panic(string(m.Body))
			case "own-route":
				m.Subject = "_" + mark
			}
			return true, nil
		}),
	})
	rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "B"}))(t)
	r.Stream(natsjs.StreamConfig{Name: "SMALL", Subjects: []string{"small.>"}, MaxMsgSize: 1})

	processors := map[string]string{
		"not-json":  "filter: body.a",
		"compare":   "filter: body.s == 1",
		"convert":   "filter: int(body.s) > 1",
		"limit":     "rate_limit: {rate: 1/s, key: 'duration(body.s)'}",
		"lookup":    "kv: {bucket: B, key: body.odd}, on_error: dead",
		"retried":   "filter: body.s, on_error: retry",
		"bad-route": "route: {compute: body.odd}",
		"no-one":    `route: {compute: '"nowhere." + body.s'}`,
		"too-large": `route: {compute: '"small." + body.s'}`,
	}
	replies := map[string]*nats.Msg{
		"echo":    {Data: []byte(`{"` + mark + `":1}`)},
		"action":  {Data: []byte(`{"action":"` + mark + `"}`)},
		"defer":   {Data: []byte(`{"action":"defer","in":"` + mark + `"}`)},
		"name":    {Data: []byte(`{"action":"keep","headers":{"` + mark + ` ":""}}`)},
		"value":   {Data: []byte(`{"action":"keep","headers":{"A":"` + mark + `\n"}}`)},
		"subject": {Data: []byte(`{"action":"keep","subject":"nowhere.` + mark + `"}`)},
		"refusal": {Header: nats.Header{"Nats-Service-Error-Code": {"500"}, "Nats-Service-Error": {"cannot read " + body}}},
	}
	service := r.Connect(r.URL)
	for name, reply := range replies {
		rig.Must(service.Subscribe("service."+name, func(m *nats.Msg) {
			_ = m.RespondMsg(&nats.Msg{Header: reply.Header, Data: reply.Data})
		}))(t)
		processors[name] = "request: {subject: service." + name + "}, on_error: dead"
	}
	rig.Must(0, service.Flush())(t)
	subjects := []string{"own-error", "own-panic", "own-route"}
	var lines []string
	for subject, settings := range processors {
		subjects = append(subjects, subject)
		lines = append(lines, fmt.Sprintf("name: %s, subjects: [%[1]s], %s", subject, settings))
	}
	apply(r, lines...)

	dead := r.Watch("DELAYER_DEAD")
	for _, subject := range subjects {
		text := body
		if subject == "not-json" {
			text = mark
		}
		r.Publish(subject, text, now, "Delayer-Id:m")
	}
	check := func(where, text string) {
		t.Helper()
		if strings.Contains(strings.ToLower(text), strings.ToLower(mark)) {
			t.Errorf("%s has the body: %s", where, text)
		}
	}
	asJSON := func(value any) string { return string(rig.Must(json.Marshal(value))(t)) }
	r.AwaitStatus("every message has ended", func(status api.StatusReply) bool {
		check("the status", asJSON(status))
		return status.Pending == 0
	})
	for range subjects {
		letter := dead.Next()
		rig.Contains(t, string(letter.Data), mark)
		check("a dead letter's header", fmt.Sprint(letter.Subject, letter.Header))
	}

	rig.Must(0, r.Open("DELAYER_DEAD").Purge(r.Ctx()))(t)
	for _, subject := range subjects {
		check("get", asJSON(r.AwaitState(subject, "m", client.StateDead)))
	}
	rig.Contains(t, asJSON(r.Get("no-one", "m")), "nowhere.*")
	// The log stream has each body once, and its records must not add a copy.
	r.Each(r.Open("DELAYER_LOG"), func(m natsjs.Msg) {
		if m.Headers().Get("Delayer-Id") == "" {
			check("a record", string(m.Data()))
		}
	})
	s.Stop()
	check("the log", s.String())
}
