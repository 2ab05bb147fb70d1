package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// recipeEnv runs one recipe of the manual, on a deployment whose time it can advance.
type recipeEnv struct {
	*delayertest.Env
	t     *testing.T
	inbox *nats.Subscription
}

func (e recipeEnv) publish(subject, body string, headers ...string) {
	rig.Must(e.JetStream.PublishMsg(e.t.Context(), rig.Msg("delay."+subject, body, headers...)))(e.t)
}

// after advances the time by d. It returns the subject, the body and the given headers of each
// message that has arrived.
func (e recipeEnv) after(d time.Duration, headers ...string) string {
	e.Advance(d)
	var got []string
	for msg, err := e.inbox.NextMsg(0); err == nil; msg, err = e.inbox.NextMsg(0) {
		got = append(got, msg.Subject, string(msg.Data))
		for _, name := range headers {
			got = append(got, msg.Header.Get(name))
		}
	}
	return fmt.Sprint(got)
}

// nextAt advances the time to the next such weekday and hour in the zone.
func (e recipeEnv) nextAt(day time.Weekday, hour int, zone string) {
	at := e.Now().In(rig.Must(time.LoadLocation(zone))(e.t)).Truncate(time.Hour).Add(time.Hour)
	for at.Weekday() != day || at.Hour() != hour {
		at = at.Add(time.Hour)
	}
	e.Advance(at.Sub(e.Now()))
}

// recipes has a test for each recipe of the manual, keyed by the recipe's heading.
var recipes = map[string]struct {
	listen string
	run    func(e recipeEnv) (got, want string)
}{
	"Skip test tenants": {"orders.>", func(e recipeEnv) (string, string) {
		for _, body := range []string{`{"env":"test"}`, `{"env":"prod"}`, `{}`} {
			e.publish("orders.timeout", body, now)
		}
		e.publish("orders.timeout", `{}`, now, "tenant:test-7")
		return e.after(0), `[orders.timeout {"env":"prod"} orders.timeout {}]`
	}},
	"Stamp and clean headers": {"orders.>", func(e recipeEnv) (string, string) {
		e.publish("orders.timeout", `{"order":42}`, now, "Authorization:secret")
		return e.after(0, "Region", "Order", "Authorization"), `[orders.timeout {"order":42} eu 42 ]`
	}},
	"Route by region": {"orders.>", func(e recipeEnv) (string, string) {
		e.publish("orders.timeout", `{"region":"EU"}`, now)
		return e.after(0), `[orders.timeout.eu {"region":"EU"}]`
	}},
	"Quiet hours in each user's zone": {"notify.>", func(e recipeEnv) (string, string) {
		e.nextAt(time.Wednesday, 23, "Asia/Tokyo")
		e.publish("notify.push", "asleep", now, "Zone:Asia/Tokyo")
		e.publish("notify.push", "urgent", now, "Zone:Asia/Tokyo", "Delayer-Tags:urgent")
		return e.after(8*time.Hour) + e.after(time.Hour), "[notify.push urgent][notify.push asleep]"
	}},
	"Business days": {"invoices.>", func(e recipeEnv) (string, string) {
		e.nextAt(time.Saturday, 10, "America/New_York")
		e.publish("invoices.remind", "pay", now)
		return e.after(44*time.Hour) + e.after(4*24*time.Hour), "[][invoices.remind pay]"
	}},
	"Smooth a burst": {"mail.>", func(e recipeEnv) (string, string) {
		target := rig.Must(e.JetStream.CreateStream(e.t.Context(), natsjs.StreamConfig{Name: "MAIL", Subjects: []string{"mail.>"}}))(e.t)
		started := time.Now()
		for i := range 60 {
			e.publish("mail.send", strconv.Itoa(i), now)
		}
		for i := range 60 {
			rig.Equal(e.t, "the next message", string(rig.Must(e.inbox.NextMsg(rig.Timeout))(e.t).Data), strconv.Itoa(i))
		}
		e.Advance(0)
		state := rig.Must(target.Info(e.t.Context()))(e.t).State
		return fmt.Sprint(state.Msgs, state.LastTime.Sub(started) >= 390*time.Millisecond), "60 true"
	}},
	"One message a minute for each customer": {"sms.>", func(e recipeEnv) (string, string) {
		for _, body := range []string{`{"customer":1}`, `{"customer":1,"n":2}`, `{"customer":2}`} {
			e.publish("sms.send", body, inHour)
		}
		return e.after(time.Hour) + e.after(time.Minute),
			`[sms.send {"customer":1} sms.send {"customer":2}][sms.send {"customer":1,"n":2}]`
	}},
	"Drop the reminder if the order is paid": {"orders.>", func(e recipeEnv) (string, string) {
		bucket := rig.Must(e.JetStream.KeyValue(e.t.Context(), "ORDERS"))(e.t)
		for order, state := range []string{"unpaid", "paid", "deleted"} {
			e.publish("orders.remind", fmt.Sprintf(`{"order":%d}`, order), inHour)
			rig.Must(bucket.PutString(e.t.Context(), "order."+strconv.Itoa(order), state))(e.t)
		}
		rig.Must(0, bucket.Delete(e.t.Context(), "order.2"))(e.t)
		return e.after(time.Hour), `[orders.remind {"order":0}]`
	}},
	"Feed a consumer group": {"orders.>", func(e recipeEnv) (string, string) {
		e.publish("orders.timeout", `{"customer":"a"}`, now)
		return e.after(0), `[orders.4.timeout {"customer":"a"}]` // FNV-1a gives "a" 0xe40c292c
	}},
	"Ask a service": {"orders.>", func(e recipeEnv) (string, string) {
		rig.Must(e.Conn.Subscribe("rules.check", func(msg *nats.Msg) {
			_ = msg.Respond([]byte(`{"action":"keep","headers":{"Checked":"yes"}}`))
		}))(e.t)
		e.publish("orders.timeout", "42", now)
		return e.after(0, "Checked"), "[orders.timeout 42 yes]"
	}},
}

func TestEachRecipeInTheManualDoesWhatItSays(t *testing.T) {
	t.Parallel()
	page := string(rig.Must(os.ReadFile("../../../docs/guides/recipes.md"))(t))
	found := regexp.MustCompile("(?s)\n## ([^\n]+)\n.*?```yaml\n(.*?)```").FindAllStringSubmatch(page, -1)
	rig.Equal(t, "recipes", len(found), len(recipes))
	for _, parts := range found {
		t.Run(parts[1], func(t *testing.T) {
			recipe := recipes[parts[1]]
			env := delayertest.Start(t)
			rig.Must(env.JetStream.CreateKeyValue(t.Context(), natsjs.KeyValueConfig{Bucket: "ORDERS"}))(t)
			rig.Must(env.Client.ApplyProcessors(t.Context(), "recipe", parts[2]))(t)
			got, want := recipe.run(recipeEnv{env, t, rig.Must(env.Conn.SubscribeSync(recipe.listen))(t)})
			rig.Equal(t, "the deliveries", got, want)
		})
	}
}
