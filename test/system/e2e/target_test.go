package e2e

import (
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestEveryKindOfTargetGetsItsMessage(t *testing.T) {
	r, _ := running(t)
	inboxes := map[string]*rig.Inbox{"any.core": r.Listen("any.core")}
	for _, config := range []natsjs.StreamConfig{
		{Name: "limits"}, {Name: "interest", Retention: natsjs.InterestPolicy},
		{Name: "work", Retention: natsjs.WorkQueuePolicy}, {Name: "mute", NoAck: true},
	} {
		config.Subjects = []string{"any." + config.Name}
		r.Stream(config)
		inboxes[config.Subjects[0]] = r.Watch(config.Name)
	}
	for subject, inbox := range inboxes {
		r.Publish(subject, subject, "Delayer-In:1ms", "Delayer-Id:x")
		inbox.Expect(subject)
		r.AwaitState(subject, "x", client.StateDelivered)
	}
}

func TestACoreMessageWaitsForASubscriber(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "first", now, "Delayer-Id:x")
	r.Publish("a", "second", now)
	rig.Contains(t, r.AwaitRefused("a", "x"), "no stream or subscriber")
	r.Listen("a").Expect("first", "second")
}

// fullStream creates the stream ORDERS with room for one message, and fills it.
func fullStream(r *rig.Rig) {
	config := orders
	config.MaxMsgs = 1
	config.Discard = natsjs.DiscardNew
	r.Stream(config)
	rig.Must(r.JS.Publish(r.Ctx(), "orders.a", []byte("filler")))(r.T)
}

func makeRoom(c *natsjs.StreamConfig) { c.MaxMsgs = -1 }

func TestAFullStreamHoldsUpNoOtherSubjectAndThenDrains(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	fullStream(r)
	want := []string{"filler"}
	for i := range 50 {
		r.Publish("orders.a", strconv.Itoa(i), now, "Delayer-Id:"+strconv.Itoa(i))
		if i != 0 && i != 7 {
			want = append(want, strconv.Itoa(i))
		}
	}
	rig.Contains(t, r.AwaitRefused("orders.a", "1"), "stream ORDERS: maximum messages")
	other := r.Listen("other")
	r.Publish("other", "flows", now)
	other.Expect("flows")
	if refusals := r.Status().Refusals; len(refusals) != 1 || refusals[0].Subject != "orders.a" || refusals[0].Waiting != 50 {
		t.Fatalf("status has %+v", refusals)
	}

	// Every attempt was refused, so these messages can still be cancelled.
	rig.Equal(t, "the message that is being retried", r.Cancel("orders.a", "0"), client.Cancelled)
	rig.Equal(t, "a message behind it", r.Cancel("orders.a", "7"), client.Cancelled)
	r.Edit("ORDERS", makeRoom)
	r.Watch("ORDERS").Expect(want...)
}

func TestASubscribersReplyIsNotAnAcknowledgement(t *testing.T) {
	r, _ := running(t)
	fullStream(r)
	rig.Must(r.Conn.Subscribe("orders.a", func(msg *nats.Msg) { _ = msg.Respond([]byte(`{"stream":"OTHER","seq":1}`)) }))(t)
	r.Publish("orders.a", "real", now, "Delayer-Id:x")
	r.AwaitRefused("orders.a", "x")
	r.Edit("ORDERS", makeRoom)
	r.Watch("ORDERS").Expect("filler", "real")
}

func TestDeliveryCoreDoesNotWaitForTheStream(t *testing.T) {
	r, _ := running(t)
	fullStream(r)
	r.Publish("orders.a", "", now, "Delayer-Id:x", "Delayer-Delivery:core")
	r.AwaitState("orders.a", "x", client.StateDelivered)
}

func TestSilenceMakesAMessagePossiblySentForGood(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	listener := r.Listen("orders.a")
	other := r.Listen("other")
	r.Publish("orders.a", "unsure", now, "Delayer-Id:x", "Delayer-Delivery:stream", "Delayer-Expires:3s")
	attempt := listener.Next()
	rig.Equal(t, "state", r.Get("orders.a", "x").State, client.StateReleasing)
	r.Publish("orders.a", "second", now, "Delayer-Id:y", "Delayer-Delivery:stream")
	r.Publish("other", "flows", now)
	other.Expect("flows")
	r.Stream(orders)

	rig.Equal(t, "a cancel, once the attempt has timed out", r.Cancel("orders.a", "x"), client.TooLate)
	r.AwaitState("orders.a", "x", client.StateDelivered)
	for retry := listener.Next(); ; retry = listener.Next() {
		if string(retry.Data) == "unsure" {
			rig.Equal(t, "the retry's Nats-Msg-Id", retry.Header.Get("Nats-Msg-Id"), attempt.Header.Get("Nats-Msg-Id"))
			return
		}
	}
}

func TestATargetThatKeepsRefusingEndsInADeadLetter(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{RetryFor: 200 * time.Millisecond})
	r.Publish("nobody", "one", now, "Delayer-Id:x", "Mine:kept")
	r.Publish("nobody", "two", now)
	dead := r.Watch("DELAYER_DEAD")
	letter := dead.Next()
	rig.Equal(t, "the letter", letter.Subject+" "+string(letter.Data)+" "+letter.Header.Get("Mine"), "delayer.dead.nobody one kept")
	rig.Equal(t, "code", letter.Header.Get("Delayer-Error-Code"), "undeliverable")
	rig.Contains(t, letter.Header.Get("Delayer-Error"), "200ms", "no stream or subscriber")
	dead.Expect("two")
	rig.Equal(t, "state", r.Get("nobody", "x").State, client.StateDead)
}

func TestAMessageTooLargeForItsStreamDoesNotBlockTheNext(t *testing.T) {
	r, _ := running(t)
	config := orders
	config.MaxMsgSize = 1000
	r.Stream(config)
	r.Publish("orders.a", strings.Repeat("x", 1000), now)
	r.Publish("orders.a", "small", now)
	r.Watch("ORDERS").Expect("small")
	rig.Equal(t, "code", r.Watch("DELAYER_DEAD").Next().Header.Get("Delayer-Error-Code"), "too_large")
}

func TestAPublishThatPermissionsDenyIsNotTakenForSent(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "user", Password: "p"},
			{
				Username:    "sidecar",
				Password:    "p",
				Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"secret.>", "orders.>"}}},
			},
		}
	}, nats.UserInfo("user", "p"))
	r.Sidecar(sidecar.Config{}, nats.UserInfo("sidecar", "p"))
	r.Stream(orders)
	r.Listen("secret.a")
	open := r.Listen("open")
	for _, subject := range []string{"secret.a", "orders.a"} {
		r.PublishAll(20, func(i int) *nats.Msg { return rig.Msg("delay."+subject, "", now, "Delayer-Id:"+strconv.Itoa(i)) })
		rig.Contains(t, r.AwaitRefused(subject, "0"), "permissions")
		rig.Equal(t, subject, r.Cancel(subject, "0"), client.Cancelled)
	}
	r.Publish("open", "flows", now, "Delayer-Id:x")
	open.Expect("flows")
	r.AwaitState("open", "x", client.StateDelivered)
	rig.Equal(t, "pending", r.Status().Pending, 38)
}

func TestAllowTargetsAdmitsABucketAndNothingElse(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{})
	r.Publish("mail", "from before", inHour, "Delayer-Id:x")
	first.Stop()
	r.Sidecar(sidecar.Config{AllowTargets: []string{"orders.>", "$KV.flags.>"}})
	flags := rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "flags"}))(t)
	r.Listen("mail")
	dead := r.Watch("DELAYER_DEAD")

	r.Publish("$KV.flags.sale", "on", now, "Delayer-Id:x")
	r.AwaitState("$KV.flags.sale", "x", client.StateDelivered)
	rig.Equal(t, "value", string(rig.Must(flags.Get(r.Ctx(), "sale"))(t).Value()), "on")
	r.Publish("mail", "left out", inHour)
	dead.Expect("left out")
	r.Publish("mail", "", "Delayer-Move:x", now)
	dead.Expect("from before")
}

func TestUsersStreamsAndOtherSubjectsAreUntouched(t *testing.T) {
	r := bare(t)
	stream := r.Stream(orders)
	before := stream.CachedInfo().Config
	r.Sidecar(sidecar.Config{})
	direct := rig.Msg("orders.a", "direct", inHour, "Delayer-Id:x")
	rig.Must(r.JS.PublishMsg(r.Ctx(), direct))(t)
	r.Publish("orders.a", "delayed", now, "Delayer-Id:y")
	r.AwaitState("orders.a", "y", client.StateDelivered)

	info := rig.Must(stream.Info(r.Ctx()))(t)
	if !reflect.DeepEqual(info.Config, before) || info.State.Consumers != 0 || info.State.Msgs != 2 {
		t.Fatalf("the stream is now %+v", info)
	}
	if stored := rig.Must(stream.GetMsg(r.Ctx(), 1))(t); !reflect.DeepEqual(stored.Header, direct.Header) {
		t.Fatalf("the direct message has %v", stored.Header)
	}
	rig.Equal(t, "pending", r.Status().Pending, 0)
}

// Each refusal makes the sidecar drop the stream from its route cache, while other subjects are
// looking it up.
func TestAFullStreamWithManySubjectsIsNeverTakenForSubscribers(t *testing.T) {
	r, _ := running(t)
	fullStream(r)
	const count = 600
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.orders."+strconv.Itoa(i), "", now) })
	rig.SleepUntil(time.Now().Add(3 * time.Second)) // about twenty attempts for each subject
	rig.Equal(t, "delivered to a full stream", r.Status().Ended["delivered"], 0)
	r.Edit("ORDERS", makeRoom)
	r.AwaitEmpty()
	rig.Equal(t, "stored", rig.Must(r.JS.Stream(r.Ctx(), "ORDERS"))(t).CachedInfo().State.Msgs, count+1)
}

func TestASubscribersReplyIsNotARefusal(t *testing.T) {
	r, _ := running(t)
	rig.Must(r.Conn.Subscribe("orders.a", func(msg *nats.Msg) {
		_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"503"}}})
	}))(t)
	attempts := r.Listen("orders.a")
	r.Publish("orders.a", "", now, "Delayer-Id:x", "Delayer-Delivery:stream")
	attempts.Next()
	rig.Equal(t, "a cancel", r.Cancel("orders.a", "x"), client.TooLate)
}

func TestASubjectIsNotParkedForAMessageThatIsGone(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour)
	r.Publish("a", "", now, "Delayer-Id:x")
	r.AwaitRefused("a", "x")
	rig.Equal(t, "a cancel", r.Cancel("a", "x"), client.Cancelled)
	rig.Equal(t, "refusing", r.Status().Refusing, 0)
}
