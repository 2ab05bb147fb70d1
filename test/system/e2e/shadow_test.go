package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

// awaitShadows waits until each of the named shadows has accounted for so many messages, and returns their counts.
func awaitShadows(r *rig.Rig, messages uint64, names ...string) map[string]*api.ShadowCounts {
	r.T.Helper()
	counts := map[string]*api.ShadowCounts{}
	r.AwaitStatus("the shadows have counted", func(status api.StatusReply) bool {
		for _, p := range status.Processors {
			counts[p.Name] = p.Shadow
		}
		return !slices.ContainsFunc(names, func(name string) bool {
			c := counts[name]
			return c == nil || c.Seen+c.Unmatched+c.Missed < messages
		})
	})
	return counts
}

// tallied returns a shadow's counts that are not zero, other than Seen, as in "drop 2 missed 1".
func tallied(c *api.ShadowCounts) string {
	var parts []string
	names := []string{"drop", "defer", "change", "fail", "unmatched", "missed"}
	for i, count := range []uint64{c.Dropped, c.Deferred, c.Changed, c.Failed, c.Unmatched, c.Missed} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(names[i], " ", count))
		}
	}
	return strings.Join(parts, " ")
}

// misbehave is a kind of processor that spoils its message in place, and then does what its setting says.
func misbehave(settings swap.Settings) (swap.Processor, error) {
	var how string
	err := settings.Decode(&how)
	return swap.ProcessorFunc(func(ctx context.Context, m *swap.Message) (bool, error) {
		body := string(m.Body)
		m.Body[0] = 'X'
		m.Header["Region"][0] = "spoiled"
		m.Tags[0] = "spoiled"
		switch how {
		case "wait":
			return false, swap.Wait(m.Now.Add(time.Hour))
		case "fail":
			return false, errors.New("cannot use " + body)
		case "panic":
			panic(body)
		case "hang":
			<-ctx.Done()
			return false, ctx.Err()
		}
		return how == "keep", nil
	}), err
}

// answerAsNamed answers each request on svc.> with the reply of that name, if there is one.
func answerAsNamed(r *rig.Rig, replies map[string]string) {
	rig.Must(r.Conn.Subscribe("svc.>", func(m *nats.Msg) {
		var request api.ProcessRequest
		if err := json.Unmarshal(m.Data, &request); err != nil || !request.Shadow {
			r.T.Errorf("the request does not say that it is a shadow's: %s", m.Data)
		}
		if reply, ok := replies[strings.TrimPrefix(m.Subject, "svc.")]; ok {
			_ = m.Respond([]byte(reply)) // A lost reply shows in the counts.
		}
	}))(r.T)
	rig.Must(0, r.Conn.Flush())(r.T)
}

func TestAShadowChangesNoDeliveryWhateverItDoes(t *testing.T) {
	r := bare(t)
	today := time.Now().UTC()
	closed := fmt.Sprint(today.Format(time.DateOnly), ", ", today.AddDate(0, 0, 1).Format(time.DateOnly))
	// Each shadow sees two messages that no live processor does, and two that pass one before it and one after it.
	shadows := map[string]struct{ settings, want string }{
		"passes":       {`filter: "true"`, ""},
		"drops":        {`filter: "false"`, "drop 4"},
		"kills":        {`filter: "false", on_drop: dead`, "drop 4"},
		"fails":        {`filter: body.missing`, "fail 4"},
		"fails-retry":  {`filter: body.missing, on_error: retry`, "fail 4"},
		"fails-pass":   {`filter: body.missing, on_error: pass`, "fail 4"},
		"canary":       {`filter: "false", when: id == "0"`, "drop 2 unmatched 2"},
		"bad-when":     {`filter: "true", when: body.missing`, "fail 4"},
		"headers":      {`headers: {set: {Added: x}, remove: [Region]}`, "change 4"},
		"same-headers": {`headers: {set: {Region: eu}}`, ""},
		"rewrites":     {`body: {set: {added: 1}, remove: [card]}`, "change 4"},
		"routes":       {`route: {to: orders.elsewhere}`, "change 4"},
		"misroutes":    {`route: {compute: '"$SYS." + body.card'}`, "fail 4"},
		"partitions":   {`partition: {count: 4}`, "change 4"},
		"defers":       {`defer: {zone: UTC, except: [` + closed + `]}`, "defer 4"},
		"limits":       {`rate_limit: {rate: 1/day}`, "defer 2"},
		"limits-keys":  {`rate_limit: {rate: 1/day, key: body.card}`, "defer 3"},
		"looks-up":     {`kv: {bucket: PAID, key: id}`, "drop 4"},
		"asks-keep":    {`request: {subject: svc.keep}`, "change 4"},
		"asks-drop":    {`request: {subject: svc.drop}`, "drop 4"},
		"asks-defer":   {`request: {subject: svc.defer}`, "defer 4"},
		"asks-junk":    {`request: {subject: svc.junk}`, "fail 4"},
		"asks-nobody":  {`request: {subject: nobody}`, "fail 4"},
		"asks-silence": {`request: {subject: svc.silent}, timeout: 10ms`, "fail 4"},
		"own-keep":     {`misbehave: keep`, "change 4"},
		"own-drop":     {`misbehave: drop`, "drop 4"},
		"own-wait":     {`misbehave: wait`, "defer 4"},
		"own-fail":     {`misbehave: fail`, "fail 4"},
		"own-panic":    {`misbehave: panic`, "fail 4"},
		"own-hang":     {`misbehave: hang, timeout: 10ms`, "fail 4"},
	}
	const body = `{"card":"hunter2secret"}`
	r.Stream(orders)
	rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "PAID"}))(t)
	answerAsNamed(r, map[string]string{
		"keep":  `{"action":"keep","subject":"orders.elsewhere","body":"new","headers":{"Region":null}}`,
		"drop":  `{"action":"drop"}`,
		"defer": `{"action":"defer","in":"1h"}`,
		"junk":  `{"action":"hunter2secret"}`,
	})
	registry := &swap.Registry{}
	rig.Must(0, registry.Register("misbehave", misbehave))(t)
	s := r.Sidecar(sidecar.Config{Processors: registry, Partitions: 2})

	names := slices.Sorted(maps.Keys(shadows))
	processors := []string{`name: before, subjects: [orders.live.*], headers: {set: {Before: x}}`}
	// No shadow applies to these two.
	subjects := []string{"orders.plain.control", "orders.live.control"}
	for _, name := range names {
		processors = append(processors,
			fmt.Sprintf("name: %s, mode: shadow, subjects: [orders.*.%[1]s], %s", name, shadows[name].settings))
		subjects = append(subjects, "orders.plain."+name, "orders.live."+name)
	}
	apply(r, append(processors, `name: after, subjects: [orders.live.*], headers: {compute: {After: headers.Region}}`)...)

	stored := r.Watch("ORDERS")
	r.PublishAll(2*len(subjects), func(i int) *nats.Msg {
		return rig.Msg("delay."+subjects[i/2], body, now, "Region:eu", "Delayer-Tags:t", "Delayer-Id:"+strconv.Itoa(i%2))
	})
	got := map[string]string{}
	for range 2 * len(subjects) {
		m := stored.Next()
		m.Header.Del("Delayer-Due")
		m.Header.Del("Nats-Msg-Id")
		got[m.Subject] += fmt.Sprint(m.Header, string(m.Data))
	}
	rig.Contains(t, got["orders.plain.control"], "Region:[eu]", body)
	rig.Contains(t, got["orders.live.control"], "After:[eu] Before:[x]", body)
	for _, name := range names {
		for _, path := range []string{"orders.plain.", "orders.live."} {
			rig.Equal(t, "the deliveries to "+path+name, got[path+name], got[path+"control"])
		}
	}

	counts := awaitShadows(r, 4, names...)
	for _, name := range names {
		rig.Equal(t, "the counts of "+name, tallied(counts[name]), shadows[name].want)
	}
	r.AwaitEmpty()
	rig.Equal(t, "the deliveries", r.State("ORDERS").Msgs, uint64(2*len(subjects)))
	rig.Equal(t, "the dead letters", r.State("DELAYER_DEAD").Msgs, 0)
	if shown := string(rig.Must(json.Marshal(r.Status()))(t)) + s.String(); strings.Contains(shown, "hunter2") {
		t.Errorf("the status or the log has text of a body: %s", shown)
	}
}

func TestAShadowThatIsStuckHoldsUpNoDeliveryNoSwapAndNoStop(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	stuck := make(chan struct{}, 100)
	hang := swap.ProcessorFunc(func(ctx context.Context, _ *swap.Message) (bool, error) {
		stuck <- struct{}{}
		<-ctx.Done()
		return false, nil
	})
	registry := &swap.Registry{}
	rig.Must(0, registry.Swap(swap.Step{Name: "stuck", Processor: hang, Shadow: true, Timeout: 5 * time.Minute}))(t)
	s := r.Sidecar(sidecar.Config{Processors: registry, Partitions: 2})
	stored := r.Watch("ORDERS")

	// There are more subjects than the shadows work on at once.
	const count = 60
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.orders."+strconv.Itoa(i%20), "", now) })
	for range count {
		stored.Next()
	}
	rig.Receive(t, "a call of the shadow", stuck)
	apply(r, stamping("live"))
	rig.Equal(t, "the stamp", stamp(r), "live")
	s.Stop()
}

func TestAShadowCountsAMessageOnceHoweverOftenItIsProcessed(t *testing.T) {
	r := bare(t)
	var calls atomic.Int64
	hesitate := swap.ProcessorFunc(func(_ context.Context, m *swap.Message) (bool, error) {
		switch {
		case m.ID == "waits" && calls.Add(1) < 3:
			return false, swap.Wait(m.Now)
		case m.ID == "deferred" && !m.Deferred:
			return false, swap.Defer(m.Now)
		case m.ID == "dead":
			return false, errors.New("broken")
		}
		return m.ID != "filtered", nil
	})
	dropAll := swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return false, nil })
	registry := &swap.Registry{}
	rig.Must(0, registry.Swap(
		swap.Step{Name: "first", Processor: dropAll, Shadow: true},
		swap.Step{Name: "live", Processor: hesitate, Subjects: []string{"a"}},
	))(t)
	r.Sidecar(sidecar.Config{Processors: registry, Partitions: 1})

	r.Publish("unheard", "refused", now, "Delayer-Id:refused")
	r.AwaitRefused("unheard", "refused")
	r.Listen("unheard").Expect("refused")
	inbox := r.Listen("a")
	for _, id := range []string{"waits", "filtered", "dead", "deferred"} {
		r.Publish("a", id, now, "Delayer-Id:"+id)
	}
	inbox.Expect("waits", "deferred")
	r.AwaitEmpty()
	rig.Equal(t, "the counts", tallied(awaitShadows(r, 5, "first")["first"]), "drop 5")
}

func TestShadowCountsAndSamplesAreSummedOverInstances(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	one := serveSite(r, sidecar.Config{Partitions: 4})
	two := serveSite(r, sidecar.Config{Partitions: 4})
	r.AwaitPartitionCounts(2, 2)
	apply(r, `name: trial, mode: shadow, filter: 'body.n > 0'`)
	const count = 16
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg("delay.orders."+strconv.Itoa(i), `{"n":0}`, now, "Delayer-Id:zero-"+strconv.Itoa(i))
	})
	r.Publish("orders.a", "text", now, "Delayer-Id:not-json")

	counts := awaitShadows(r, count+1, "trial")["trial"]
	rig.Equal(t, "the counts", tallied(counts), "drop 16 fail 1")
	rig.Equal(t, "the number of samples", len(counts.Samples), api.SamplesPerResult+1)
	rig.Contains(t, strings.Join(strings.Fields(r.CLI(0, "status")), " "),
		"UNMATCHED MISSED trial 17 16 0 0 1 0 0", "trial drop orders.", "zero-", "trial fail orders.a not-json", "not JSON")
	awaitMetrics(r, map[string]float64{
		`delayer_processor_shadow_messages_total{processor="trial",result="drop"}`: count,
		`delayer_processor_shadow_messages_total{processor="trial",result="fail"}`: 1,
		`delayer_processor_results_total{processor="trial",result="filtered"}`:     0,
	}, one, two)
}

func TestWhatACanaryDropsCanBeRetriedFromTheDeadLetters(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	dead := r.Watch("DELAYER_DEAD")
	apply(r, stamping("old"), `name: wrong, when: '"canary" in tags', filter: "false", on_drop: dead`)
	r.Publish("a", "dropped", inHour, "Delayer-Id:x", "Delayer-Tags:canary")
	rig.Must(r.Client.Move(r.Ctx(), "a", "x", client.In(0)))(t)
	r.Publish("a", "spared", now)
	inbox.Expect("spared")
	letter := dead.Next()
	rig.Equal(t, "the code", letter.Header.Get("Delayer-Error-Code"), "processor_dropped")
	rig.Contains(t, letter.Header.Get("Delayer-Error"), `processor "wrong" dropped it`)
	r.AwaitState("a", "x", client.StateDead)
	rig.Equal(t, "the counts", r.Status().Processors[1], api.ProcessorCounts{Name: "wrong", Seen: 1, Filtered: 1, Unmatched: 1})

	// The message was due, so its delay of an hour does not start again.
	r.CLI(0, "processors", "rollback")
	r.CLI(0, "dead", "retry", "--code", "processor_dropped", "--yes")
	retried := inbox.Next()
	rig.Equal(t, "the retry", string(retried.Data)+retried.Header.Get("Stamp"), "dropped")
}

func TestADryRunShowsTheRollOutKeysAndCanFailOnAnOutcome(t *testing.T) {
	r, _ := running(t)
	rules := saveRules(t, processorsFile(
		`name: canary, when: id == "canary", filter: "false", on_drop: dead`,
		`name: moves, mode: shadow, route: {to: b}`,
		`name: checks, mode: shadow, subjects: [b], filter: body.ok`,
	))
	try := func(exit int, args ...string) string {
		return r.CLI(exit, append([]string{"processors", "test", rules, "a"}, args...)...)
	}
	rig.Contains(t, try(0, `{"ok":false}`, "--fail-on", "dead,retried"), "delivered to a", "canary is skipped",
		"moves would change its subject, and pass it on to b", "checks would drop it")
	rig.Contains(t, try(0, "{}", "--id", "canary"), `dead: processor "canary" dropped it`)
	rig.Contains(t, try(1, "{}", "--id", "canary", "--fail-on", "Dead"), "1 message would be dead")
	rig.Contains(t, try(1, "text", "--fail-on", "dead"), "1 message would be dead")
	rig.Contains(t, try(1, "{}", "--fail-on", "died"), `"died": use any of dead`)
}

func TestTheDashboardShowsAShadowAndRollsBackTheFirstVersion(t *testing.T) {
	r := bare(t)
	url := serveSite(r, sidecar.Config{}).url
	apply(r, `name: trial, mode: shadow, filter: body.ok`)
	inbox := r.Listen("a")
	r.Publish("a", `{"ok":false}`, now, "Delayer-Id:order-7")
	r.Publish("a", "text", now, "Delayer-Id:order-8")
	inbox.Expect(`{"ok":false}`, "text")

	b := browse(r, url+"/#/processors")
	b.see(".page", "trial 2 1 0 0 1 0 0", "drop a order-7", "fail a order-8", "not JSON")
	b.picture("shadow")
	b.press("Roll back to no processors…")
	b.press("Roll back")
	b.see(".page", "No processors are running")
}

func TestADroppedRunOfASeriesIsADeadLetterThatAShadowCountsOnce(t *testing.T) {
	r, _ := running(t)
	dead := r.Watch("DELAYER_DEAD")
	apply(r, `name: trial, mode: shadow, headers: {set: {A: b}}`, `name: wrong, on_drop: dead, filter: "false"`)
	r.Publish("a", "run", "Delayer-Cron:0 9 1 1 *", "Delayer-Id:yearly")
	r.Publish("a", "", "Delayer-Move:yearly", now)
	letter := dead.Next()
	rig.Equal(t, "the letter", letter.Header.Get("Delayer-Error-Code")+letter.Header.Get("A"), "processor_dropped")
	r.Await("a", "yearly", "the next run waits", func(m client.Message) bool { return m.Due.After(time.Now()) })
	rig.Equal(t, "the counts", tallied(awaitShadows(r, 1, "trial")["trial"]), "change 1")
}
