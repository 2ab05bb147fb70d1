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

func (k recipeEnv) publish(subject, body string, headers ...string) {
	rig.Must(k.JetStream.PublishMsg(k.t.Context(), rig.Msg("delay."+subject, body, headers...)))(k.t)
}

// after advances the time by d. It returns the subject, the body and the given headers of each
// message that has arrived.
func (k recipeEnv) after(d time.Duration, headers ...string) string {
	k.Advance(d)
	var got []string
	for msg, err := k.inbox.NextMsg(0); err == nil; msg, err = k.inbox.NextMsg(0) {
		got = append(got, msg.Subject, string(msg.Data))
		for _, name := range headers {
			got = append(got, msg.Header.Get(name))
		}
	}
	return fmt.Sprint(got)
}

// nextAt advances the time to the next such weekday and hour in the zone.
func (k recipeEnv) nextAt(day time.Weekday, hour int, zone string) {
	at := k.Now().In(rig.Must(time.LoadLocation(zone))(k.t)).Truncate(time.Hour).Add(time.Hour)
	for at.Weekday() != day || at.Hour() != hour {
		at = at.Add(time.Hour)
	}
	k.Advance(at.Sub(k.Now()))
}

// recipes has a test for each recipe of the manual, keyed by the recipe's heading.
var recipes = map[string]struct {
	listen string
	run    func(k recipeEnv) (got, want string)
}{
	"Skip test tenants": {"orders.>", func(k recipeEnv) (string, string) {
		for _, body := range []string{`{"env":"test"}`, `{"env":"prod"}`, `{}`} {
			k.publish("orders.timeout", body, now)
		}
		k.publish("orders.timeout", `{}`, now, "tenant:test-7")
		return k.after(0), `[orders.timeout {"env":"prod"} orders.timeout {}]`
	}},
	"Stamp and clean headers": {"orders.>", func(k recipeEnv) (string, string) {
		k.publish("orders.timeout", `{"order":42}`, now, "Authorization:secret")
		return k.after(0, "Region", "Order", "Authorization"), `[orders.timeout {"order":42} eu 42 ]`
	}},
	"Route by region": {"orders.>", func(k recipeEnv) (string, string) {
		k.publish("orders.timeout", `{"region":"EU"}`, now)
		return k.after(0), `[orders.timeout.eu {"region":"EU"}]`
	}},
	"Quiet hours in each user's zone": {"notify.>", func(k recipeEnv) (string, string) {
		k.nextAt(time.Wednesday, 23, "Asia/Tokyo")
		k.publish("notify.push", "asleep", now, "Zone:Asia/Tokyo")
		k.publish("notify.push", "urgent", now, "Zone:Asia/Tokyo", "Delayer-Tags:urgent")
		return k.after(8*time.Hour) + k.after(time.Hour), "[notify.push urgent][notify.push asleep]"
	}},
	"Business days": {"invoices.>", func(k recipeEnv) (string, string) {
		k.nextAt(time.Saturday, 10, "America/New_York")
		k.publish("invoices.remind", "pay", now)
		return k.after(44*time.Hour) + k.after(4*24*time.Hour), "[][invoices.remind pay]"
	}},
	"Smooth a burst": {"mail.>", func(k recipeEnv) (string, string) {
		target := rig.Must(k.JetStream.CreateStream(k.t.Context(), natsjs.StreamConfig{Name: "MAIL", Subjects: []string{"mail.>"}}))(k.t)
		started := time.Now()
		for i := range 60 {
			k.publish("mail.send", strconv.Itoa(i), now)
		}
		for i := range 60 {
			rig.Equal(k.t, "the next message", string(rig.Must(k.inbox.NextMsg(rig.Patience))(k.t).Data), strconv.Itoa(i))
		}
		k.Advance(0)
		state := rig.Must(target.Info(k.t.Context()))(k.t).State
		return fmt.Sprint(state.Msgs, state.LastTime.Sub(started) >= 390*time.Millisecond), "60 true"
	}},
	"One message a minute for each customer": {"sms.>", func(k recipeEnv) (string, string) {
		for _, body := range []string{`{"customer":1}`, `{"customer":1,"n":2}`, `{"customer":2}`} {
			k.publish("sms.send", body, inHour)
		}
		return k.after(time.Hour) + k.after(time.Minute),
			`[sms.send {"customer":1} sms.send {"customer":2}][sms.send {"customer":1,"n":2}]`
	}},
	"Drop the reminder if the order is paid": {"orders.>", func(k recipeEnv) (string, string) {
		bucket := rig.Must(k.JetStream.KeyValue(k.t.Context(), "ORDERS"))(k.t)
		for order, state := range []string{"unpaid", "paid", "deleted"} {
			k.publish("orders.remind", fmt.Sprintf(`{"order":%d}`, order), inHour)
			rig.Must(bucket.PutString(k.t.Context(), "order."+strconv.Itoa(order), state))(k.t)
		}
		rig.Must(0, bucket.Delete(k.t.Context(), "order.2"))(k.t)
		return k.after(time.Hour), `[orders.remind {"order":0}]`
	}},
	"Feed a consumer group": {"orders.>", func(k recipeEnv) (string, string) {
		k.publish("orders.timeout", `{"customer":"a"}`, now)
		return k.after(0), `[orders.4.timeout {"customer":"a"}]` // FNV-1a gives "a" 0xe40c292c
	}},
	"Ask a service": {"orders.>", func(k recipeEnv) (string, string) {
		rig.Must(k.Conn.Subscribe("rules.check", func(msg *nats.Msg) {
			_ = msg.Respond([]byte(`{"action":"keep","headers":{"Checked":"yes"}}`))
		}))(k.t)
		k.publish("orders.timeout", "42", now)
		return k.after(0, "Checked"), "[orders.timeout 42 yes]"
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
