package delayertest_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// limited is a sidecar with a rate limit, whose key is the first letter of a message's ID.
type limited struct {
	*delayertest.Env
	t   *testing.T
	sub *nats.Subscription
}

func startLimited(t *testing.T, rate string) *limited {
	l := &limited{Env: start(t), t: t}
	l.sub = rig.Must(l.Conn.SubscribeSync("sms.*"))(t)
	l.apply("rate_limit: {rate: " + rate + ", key: 'id[0:1]'}")
	return l
}

func (l *limited) apply(limit string) {
	rig.Must(l.Client.ApplyProcessors(l.t.Context(), "", "processors: [{name: limit, "+limit+"}]"))(l.t)
}

func (l *limited) schedule(subject, id string, options ...client.ScheduleOption) {
	options = append(options, client.ID(id), client.In(0))
	rig.Must(l.Client.Schedule(l.t.Context(), subject, []byte(id), options...))(l.t)
	l.Advance(0)
}

// expectAfter moves the clock, and compares the IDs that have arrived since the last call.
func (l *limited) expectAfter(d time.Duration, want string) {
	l.t.Helper()
	l.Advance(d)
	var got []string
	for {
		msg, err := l.sub.NextMsg(0)
		if err != nil {
			break
		}
		got = append(got, string(msg.Data))
	}
	rig.Equal(l.t, "the deliveries", strings.Join(got, " "), want)
}

func TestReplacingAMessageThatWaitsForATurnDoesNotPushItBack(t *testing.T) {
	l := startLimited(t, "6/h")
	l.schedule("sms.a", "x1")
	for range 20 {
		l.schedule("sms.a", "x2")
	}
	l.expectAfter(9*time.Minute, "x1")
	l.expectAfter(time.Minute, "x2")
}

func TestMovingAMessageThatWaitsForATurnToNowMakesNoMessageLater(t *testing.T) {
	l := startLimited(t, "1/h")
	for _, id := range []string{"x1", "x2", "x3"} {
		l.schedule("sms.a", id)
	}
	for range 3 {
		rig.Must(l.Client.Move(t.Context(), "sms.a", "x2", client.In(0)))(t)
		l.Advance(0)
	}
	l.expectAfter(61*time.Minute, "x1 x2")
	l.expectAfter(time.Hour, "x3")
}

func TestMessagesThatWaitForATurnGoByTheRulesOfNow(t *testing.T) {
	l := startLimited(t, "1/h")
	for _, id := range []string{"x1", "x2", "x3", "x4", "x5", "x6"} {
		l.schedule("sms."+id, id)
	}
	l.expectAfter(15*time.Minute, "x1")
	l.apply("rate_limit: {rate: 6/h, key: 'id[0:1]'}")
	l.expectAfter(0, "x2")
	l.apply("rate_limit: {rate: 1/day, key: 'id[0:1]'}")
	l.expectAfter(23*time.Hour, "")
	l.expectAfter(time.Hour, "x3")
	l.apply("rate_limit: {rate: 1/day, key: 'id == \"x5\" ? \"y\" : \"x\"'}")
	l.expectAfter(0, "x5")
	l.apply("filter: 'id != \"x4\"'")
	l.expectAfter(0, "x6")
}

func TestAMessageThatWaitsForATurnSaysSoAndExpiresOnTime(t *testing.T) {
	l := startLimited(t, "1/h")
	l.schedule("sms.a", "x1")
	l.schedule("sms.a", "x2", client.Expires(10*time.Minute))
	l.schedule("sms.a", "x3")
	l.schedule("sms.a", "y1")
	l.expectAfter(5*time.Minute, "x1 y1")

	waiting := rig.Must(l.Client.Get(t.Context(), "sms.a", "x3"))(t)
	if !strings.Contains(waiting.Error, "rate limit") || waiting.Due.After(l.Now()) {
		t.Errorf("got %+v", waiting)
	}
	var status api.StatusReply
	reply := rig.Must(l.Conn.Request("delayer.api.status", nil, time.Minute))(t)
	rig.Must(0, json.Unmarshal(reply.Data, &status))(t)
	if status.Overdue != 2 || status.OverdueRateLimited != 2 || !status.OverdueSince.IsZero() {
		t.Errorf("got %+v", status)
	}

	l.Advance(6 * time.Minute)
	rig.Equal(t, "the state after its expiry", stateOf(t, l.Env, "sms.a", "x2"), client.StateExpired)
	l.expectAfter(50*time.Minute, "x3")
}

func TestASubjectThatRefusesOrIsPausedTakesNoTurnFromAnother(t *testing.T) {
	l := startLimited(t, "1/h")
	l.schedule("nobody", "x1")
	l.schedule("sms.a", "x2")
	l.expectAfter(time.Second, "x2")
	rig.Must(l.Client.Cancel(t.Context(), "nobody", "x1"))(t)

	l.schedule("sms.a", "x3")
	l.schedule("sms.b", "x4")
	rig.Must(0, l.Client.Pause(t.Context(), "sms.a"))(t)
	l.expectAfter(time.Hour, "x4")
	rig.Must(l.Client.Resume(t.Context(), "sms.a"))(t)
	l.expectAfter(59*time.Minute, "")
	l.expectAfter(2*time.Minute, "x3")
}

func TestARunThatWaitsForATurnIsNotSkippedAsMissed(t *testing.T) {
	l := startLimited(t, "1/h")
	l.schedule("sms.a", "x1")
	options := []client.ScheduleOption{
		client.ID("x2"), client.In(time.Minute), client.Cron("@every 24h"), client.Missed(client.SkipMissed),
	}
	rig.Must(l.Client.Schedule(t.Context(), "sms.a", []byte("x2"), options...))(t)
	l.expectAfter(61*time.Minute, "x1 x2")
}

func TestASubjectThatBacksOffWithABacklogHoldsNoTurn(t *testing.T) {
	l := startLimited(t, "1/s")
	for i := range 5 {
		l.schedule("nobody", "x"+strconv.Itoa(i))
	}
	var ids []string
	for i := range 30 {
		ids = append(ids, "x"+strconv.Itoa(i))
		l.schedule("sms.a", ids[i])
	}
	l.expectAfter(32*time.Second, strings.Join(ids, " "))
}
