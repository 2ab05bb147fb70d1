package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestARepeatedScheduleRequestMakesOneMessageWithItsHeaders(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	send := func(body string, headers ...string) api.Message {
		reply := rig.Must(r.Conn.RequestMsgWithContext(r.Ctx(), rig.Msg("delayer.api.schedule.a", body, headers...)))(t)
		rig.Equal(t, "the error", reply.Header.Get("Nats-Service-Error"), "")
		var message api.Message
		rig.Must(0, json.Unmarshal(reply.Data, &message))(t)
		return message
	}
	own := []string{"Nats-Msg-Id:m", "traceparent:00-1", "env:request", "Nats-Request-Info:who", "Delayer-Cancel:kept"}
	r.Publish("a", "", inHour, "Delayer-Id:kept")
	first := send(`{"in":"1h","headers":{"Env":["eu","us"]}}`, own...)
	rig.Equal(t, "the first is a duplicate", first.Duplicate, false)
	for _, again := range []api.Message{
		send(`{"in":"1h"}`, own...),
		send(`{"in":"2h","headers":{"Nats-Msg-Id":"m"}}`),
		send(`{"in":"2h","headers":{"nats-msg-id":["m"]}}`),
	} {
		rig.Equal(t, "a repeat", fmt.Sprint(again.Duplicate, again.Seq, again.Due), fmt.Sprint(true, first.Seq, first.Due))
	}
	rig.Equal(t, "pending", r.Status().Pending, 2)

	rig.Must(r.Client.Move(r.Ctx(), "a", first.ID, client.In(0)))(t)
	h := inbox.Next().Header
	rig.Equal(t, "headers", fmt.Sprint(h["traceparent"], h["Env"], h["env"], h["Nats-Request-Info"]), "[00-1] [eu us] [] []")

	rig.Contains(t, request(r, "delayer.api.schedule.b", `{"in":"1h","headers":{"Nats-Msg-Id":"m"}}`), "400", "another subject")
	rig.Contains(t, request(r, "delayer.api.schedule.b", `{"in":"1h","headers":{"Env":7}}`), "400", "a list of strings")
	rig.Contains(t, request(r, "delayer.api.schedule.b", `{"in":"1h","headers":{"Delayer-Cancel":["a","b"]}}`), "own fields")
}

func TestTheServiceStatsCountErrorsAndTheTimeUntilTheReply(t *testing.T) {
	r, _ := running(t)
	silent := r.Listen("a")
	entries := r.Listen("delay.a")
	r.Publish("a", "", now, "Delayer-Id:x", "Delayer-Delivery:stream")
	attempt := silent.Next()
	replies := r.Listen("replies")
	rig.Must(0, r.Conn.PublishRequest("delayer.api.cancel.a", "replies", []byte(`{"id":"x"}`)))(t)
	// The third entry is the sidecar's repeat of the cancel, which it makes after waiting 100 ms.
	entries.Expect("", "", "")
	rig.Must(0, attempt.Respond([]byte(`{"stream":"ANY","seq":1}`)))(t)
	replies.Expect(`{"result":"too_late"}`)
	request(r, "delayer.api.cancel.a", "a private text")
	request(r, "delayer.api.get.a", `{"id":"none"}`)

	var stats micro.Stats
	rig.Must(0, json.Unmarshal([]byte(request(r, "$SRV.STATS.delayer", "")), &stats))(t)
	counts := map[string]string{}
	for _, e := range stats.Endpoints {
		counts[e.Name] = fmt.Sprint(e.NumRequests, e.NumErrors, " ", e.LastError)
		if e.Name == "cancel" {
			rig.Equal(t, "the time includes the wait", e.ProcessingTime >= 100*time.Millisecond, true)
			rig.Equal(t, "the average", e.AverageProcessingTime, e.ProcessingTime/2)
		}
	}
	rig.Equal(t, "cancel", counts["cancel"], "2 1 400:bad_request")
	rig.Equal(t, "get", counts["get"], "1 1 404:not_found")
	rig.Equal(t, "move", counts["move"], "0 0 ")
	rig.Contains(t, request(r, "$SRV.INFO.delayer."+stats.ID, ""), `"name":"cancel-matching"`, `"queue_group":"q"`)
}

func TestAFailureWithJSONHasACode(t *testing.T) {
	r, _ := running(t)
	run := func(env string, args ...string) rig.Result {
		result := rig.Run(t, rig.Command(t, []string{"NATS_URL=" + r.URL, env}, args...))
		rig.Equal(t, fmt.Sprint("the exit status of ", args), result.Exit, 1)
		return result
	}
	codeIn := func(output string) string {
		var failure api.Error
		rig.Must(0, json.Unmarshal([]byte(output), &failure))(t)
		return failure.Code
	}
	for line, code := range map[string]string{
		"get a x --json":                     "not_found",
		"pub _a --in 1h --json":              "bad_target",
		"get --wrong --json":                 "usage",
		"get --json":                         "usage",
		"wrong --json":                       "usage",
		"dead show 7 --json":                 "not_found",
		"import missing.jsonl --json":        "file",
		"ls --name other --json":             "unavailable",
		"cancel a.> --hold 1h --json":        "failed",
		"ls --json -s " + rig.FreeAddress(t): "unreachable",
	} {
		result := run("A=", strings.Fields(line)...)
		rig.Equal(t, line, codeIn(result.Out), code)
		rig.Contains(t, result.Err, "delayer: ")
	}
	rig.Equal(t, "by the variable", codeIn(run("DELAYER_JSON=yes", "get").Out), "usage")
	rig.Equal(t, "without the flag", run("A=", "get", "a", "x").Out, "")

	partial := run("A=", "dead", "retry", "7", "--json")
	rig.Equal(t, "the result so far", partial.Out, "[]\n")
	rig.Equal(t, "the failure after a result", codeIn(partial.Err), "not_found")
}

func TestASizeErrorNamesTheLimitThatApplies(t *testing.T) {
	r, _ := running(t)
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxMsgSize = 200_000 })
	body := strings.Repeat("a", 300_000)
	_, err := r.Client.Schedule(r.Ctx(), "a", []byte(body), client.In(time.Hour))
	reply := request(r, "delayer.api.schedule.a", `{"in":"1h","body":"`+body+`"}`)
	rig.Contains(t, reply, `400 {"code":"too_large"`)
	for _, text := range []string{fmt.Sprint(err), reply} {
		rig.Contains(t, text, "max_msg_size of stream DELAYER_LOG")
		rig.Equal(t, "it names max_payload", strings.Contains(text, "max_payload"), false)
	}
}

func TestARetriedLetterKeepsTheDueTimeOfItsFirstPublish(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	// No sidecar runs, so these become dead letters only some time after they were published.
	published := map[string]time.Time{}
	for _, headers := range [][]string{
		{"single", inHour},
		{"single-jitter", inHour, "Delayer-Jitter:1ns"},
		{"new-delay", inHour},
		{"expired", "Delayer-In:1ms", "Delayer-Expires:1ms"},
		{"bulk", inHour, "Delayer-Expires:1m"},
		{"series", inHour, "Delayer-Cron:@every 24h"},
	} {
		id := headers[0]
		r.Publish("a", "", append(headers[1:], "Delayer-Id:"+id, "Delayer-Wrong:1")...)
		published[id] = r.Last(rig.Log, "_DELAYER.0.in.a").Time
	}
	r.Sidecar(sidecar.Config{})
	r.Eventually("all are dead letters", func() bool { return r.State("DELAYER_DEAD").Msgs == 6 })

	r.CLI(0, "dead", "retry", "1", "2", "-H", "Delayer-Wrong:")
	r.CLI(0, "dead", "retry", "3", "-H", "Delayer-Wrong:", "--in", "1h")
	rig.Equal(t, "a new delay counts from the retry",
		r.Get("a", "new-delay").Due, r.Last(rig.Log, "_DELAYER.0.in.a").Time.Add(time.Hour).UTC())
	// The dashboard sends this request too.
	rig.Contains(t, request(r, "delayer.api.dead-retry", `{"subject":">","headers":{"Delayer-Wrong":""}}`),
		`"matched":3,"done":2`, "dead letter 4 stays", "would expire at once")
	for _, id := range []string{"single", "single-jitter", "bulk", "series"} {
		late := r.Get("a", id).Due.Sub(published[id].Add(time.Hour))
		rig.Equal(t, id+" has its own due time", late == 0 || late == 1 && id == "single-jitter", true)
	}
	rig.Contains(t, r.CLI(1, "dead", "retry", "4", "-H", "Delayer-Wrong:"), "would expire at once")
	r.CLI(0, "dead", "retry", "4", "-H", "Delayer-Wrong:", "--in", "1h")
}
