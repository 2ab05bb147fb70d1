package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestABodyFilterNeverDropsSilentlyWhatItCannotRead(t *testing.T) {
	r, _ := running(t)
	apply(r, `name: strict, subjects: [a], filter: body.env == "prod"`,
		`name: lax, subjects: b, on_error: pass, filter: body.env == "prod"`)
	dead := r.Watch("DELAYER_DEAD")
	for subject, want := range map[string][]string{"a": {`{"env":"prod"}`}, "b": {"text", "{}", `{"env":"prod"}`}} {
		inbox := r.Listen(subject)
		for i, body := range []string{"text", "{}", `{"env":"test"}`, `{"env":"prod"}`} {
			r.Publish(subject, body, now, "Delayer-Id:"+strconv.Itoa(i))
		}
		inbox.Expect(want...)
		rig.Equal(t, "the rejected message", r.Get(subject, "2").State, client.StateFiltered)
	}
	rig.Contains(t, dead.Next().Header.Get("Delayer-Error"), `processor "strict"`, "the body is not JSON")
	rig.Contains(t, dead.Next().Header.Get("Delayer-Error"), `body has no "env"`)
	rig.Equal(t, "counts", fmt.Sprint(r.Status().Processors), "[{strict 4 1 0 2 0 <nil>} {lax 4 1 0 2 0 <nil>}]")
}

func TestARouteStaysWithinTheAllowedTargetsAndKeepsEachTargetsOrder(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{AllowTargets: []string{"in", "orders.>", "core"}})
	r.Stream(orders)
	apply(r, "name: fan, subjects: in, route: {compute: headers.To}", "subjects: core, "+stamping("routed"))
	stored := r.Watch("ORDERS")
	core := r.Listen("core")
	dead := r.Watch("DELAYER_DEAD")
	original := r.Listen("in")
	targets := []string{"orders.a", "core", "orders.b", "secret", "orders.a", "delay.in", "core", "in"}
	due := time.Now().Add(100 * time.Millisecond)
	r.PublishAll(len(targets), func(i int) *nats.Msg { return rig.Msg("delay.in", strconv.Itoa(i), rig.At(due), "To:"+targets[i]) })
	stored.Expect("0", "2", "4")
	core.Expect("1")
	rig.Equal(t, "a later processor's header", core.Next().Header.Get("Stamp"), "routed")
	original.Expect("7")
	for _, body := range []string{"3", "5"} {
		letter := dead.Next()
		rig.Equal(t, "the dead letter", letter.Subject+" "+letter.Header.Get("Delayer-Error-Code")+" "+string(letter.Data),
			"delayer.dead.in bad_target "+body)
	}
}

func TestADeferredMessageOutlivesARestartAndCanBeCancelledOrMoved(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(trimming)
	inbox := r.Listen("a")
	today := time.Now().UTC().Truncate(24 * time.Hour)
	opens := today.AddDate(0, 0, 2)
	apply(r, fmt.Sprintf("name: closed, defer: {zone: UTC, except: [%s, %s], unless: '\"urgent\" in tags'}",
		today.Format(time.DateOnly), today.AddDate(0, 0, 1).Format(time.DateOnly)))
	const due = "2020-01-01T00:00:00Z"
	r.Publish("a", "x", "Delayer-At:"+due, "Delayer-Id:x")
	r.Publish("a", "y", now, "Delayer-Id:y")
	r.Publish("a", "urgent", now, "Delayer-Tags:urgent")
	inbox.Expect("urgent")
	r.AwaitTruncated()
	first.Stop()

	r.Sidecar(trimming)
	m := r.Get("a", "x")
	rig.Equal(t, "state and times", fmt.Sprint(m.State, m.Due, m.FirstDue.Format(time.RFC3339)),
		fmt.Sprint(client.StatePending, opens, due))
	rig.Equal(t, "cancel", r.Cancel("a", "y"), client.Cancelled)
	rig.Must(r.Client.ClearProcessors(r.Ctx()))(t)
	r.Publish("a", "", now, "Delayer-Move:x")
	inbox.Expect("x")
}

func TestARateLimitHoldsOnlyItsSubjectAndKeepsItsTokensThroughASwap(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	const limit = "name: slow, rate_limit: {rate: 1/h, burst: 2}"
	apply(r, limit)
	a := r.Listen("a")
	b := r.Listen("b")
	for i := range 4 {
		r.Publish("a", strconv.Itoa(i), now, "Delayer-Id:"+strconv.Itoa(i))
	}
	a.Expect("0", "1")
	r.Publish("b", "0", now)
	r.Publish("b", "1", now)
	b.Expect("0", "1")

	apply(r, limit, stamping("new"))
	waits := r.Status().Processors[0].Deferred
	r.Publish("b", "2", now, "Delayer-Id:2")
	r.Eventually("the third message on b waits too", func() bool { return r.Status().Processors[0].Deferred > waits })
	rig.Equal(t, "cancel", r.Cancel("b", "2"), client.Cancelled)
	rig.Must(r.Client.ClearProcessors(r.Ctx()))(t)
	a.Expect("2", "3")
}

// serveVerdicts answers a request processor on the subject "judge". It replies with the message's
// body, so the body decides the verdict. If the body is "held", it sends the request to the
// returned channel and does not reply.
func serveVerdicts(r *rig.Rig) (asked <-chan *nats.Msg) {
	held := make(chan *nats.Msg, 100)
	rig.Must(r.Conn.Subscribe("judge", func(msg *nats.Msg) {
		var request api.ProcessRequest
		_ = json.Unmarshal(msg.Data, &request)
		if request.Body == "held" {
			held <- msg
		} else {
			_ = msg.Respond(request.Bytes())
		}
	}))(r.T)
	rig.Must(0, r.Conn.Flush())(r.T)
	return held
}

const keep = `{"action":"keep"}`

func TestAServiceKeepsDropsDefersOrRewrites(t *testing.T) {
	r, _ := running(t)
	serveVerdicts(r)
	apply(r, "name: ask, on_error: dead, request: {subject: judge}")
	inbox := r.Listen("a.>")
	dead := r.Watch("DELAYER_DEAD")
	for reply, says := range map[string]string{
		"":                                     "not JSON",
		"{}":                                   "use keep, drop or defer",
		`{"action":"keep","bodi":""}`:          "unknown field",
		`{"action":"defer","in":"5"}`:          "has no unit",
		`{"action":"keep","subject":"$SYS.x"}`: "reserved",
		`{"action":"keep","body":"half","headers":{"Nats-Msg-Id":"x"}}`: "server's own",
	} {
		r.Publish("a.in", reply, now)
		letter := dead.Next()
		rig.Contains(t, letter.Header.Get("Delayer-Error"), says)
		rig.Equal(t, "the letter's body", string(letter.Data), reply)
	}
	r.Publish("a.in", `{"action":"drop"}`, now, "Delayer-Id:dropped")
	r.Publish("a.in", `{"action":"defer","at":"2099-01-01T00:00:00Z"}`, now, "Delayer-Id:deferred")
	r.Publish("a.in", `{"action":"Keep","subject":"a.out","headers":{"new":"1","old":null},"body_base64":"AP8="}`,
		now, "Old:1", "Kept:1")
	msg := inbox.Next()
	rig.Equal(t, "the rewrite", fmt.Sprint(msg.Subject, string(msg.Data), msg.Header["new"], msg.Header["Old"], msg.Header["Kept"]),
		"a.out\x00\xff[1] [] [1]")
	rig.Equal(t, "the others", fmt.Sprint(r.Get("a.in", "dropped").State, r.Get("a.in", "deferred").Due.Year()), "filtered2099")
}

func TestACancelWinsWhileASlowServiceHoldsTheMessageAndOtherSubjectsFlow(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	held := serveVerdicts(r)
	apply(r, "name: ask, timeout: 5m, request: {subject: judge}")
	a := r.Listen("a")
	b := r.Listen("b")
	r.Publish("a", "held", now, "Delayer-Id:x")
	r.Publish("a", keep, now)
	request := rig.Receive(t, "the request", held)
	r.Publish("b", keep, now)
	b.Expect(keep)
	rig.Equal(t, "cancel", r.Cancel("a", "x"), client.Cancelled)
	rig.Must(0, request.Respond([]byte(keep)))(t)
	a.Expect(keep)
}

func TestAServiceThatIsDownIsRetriedUntilItIsBackOrRetryForRunsOut(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{RetryFor: 300 * time.Millisecond})
	inbox := r.Listen("a")
	dead := r.Watch("DELAYER_DEAD")
	apply(r, "name: ask, timeout: 20ms, request: {subject: silent}")
	r.Listen("silent")
	r.Publish("a", "", now)
	rig.Contains(t, dead.Next().Header.Get("Delayer-Error"), "within its timeout of 20ms", "it failed for 300ms")
	apply(r, "name: ask, request: {subject: judge}")
	first.Stop()

	r.Sidecar(sidecar.Config{})
	const due = "2020-01-01T00:00:00Z"
	r.Publish("a", keep, "Delayer-At:"+due, "Delayer-Id:x")
	rig.Contains(t, r.AwaitRefused("a", "x"), "no service answers on judge")
	serveVerdicts(r)
	rig.Equal(t, "its due time", inbox.Next().Header.Get("Delayer-Due"), due)
	rig.Equal(t, "its error", r.AwaitState("a", "x", client.StateDelivered).Error, "")
}
