package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const byReply = "Delayer-Delivery:reply"

// newReplyRig starts a sidecar whose clock the test can move.
func newReplyRig(t *testing.T, config sidecar.Config) *rig.Rig {
	t.Parallel()
	r := rig.New(t, nil)
	r.Warp = &timewarp.Warp{}
	config.Partitions = 1
	r.Sidecar(config)
	return r
}

// skipAhead moves the sidecar's clock, and waits until all that is due by then has been tried and settled.
func skipAhead(r *rig.Rig, d time.Duration) {
	r.T.Helper()
	r.Warp.Jump(d)
	rig.Must(r.Warp.Quiesce(r.Ctx()))(r.T)
}

// replyTo requires that a message has this body, and replies to it.
func replyTo(t *testing.T, msg *nats.Msg, body string) {
	t.Helper()
	rig.Equal(t, "the body", string(msg.Data), body)
	rig.Must(0, msg.Respond(nil))(t)
}

func TestAMessageIsSentAgainUntilASubscriberReplies(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	silent, other := r.Listen("jobs.silent"), r.Listen("jobs.other")
	rig.Must(r.Client.Schedule(r.Ctx(), "jobs.silent", []byte("a"), client.In(0), client.ID("a"), client.ViaReply()))(t)
	first := silent.Next()
	rig.Equal(t, "the result of a cancel", r.Cancel("jobs.silent", "a"), client.TooLate)

	r.CLI(0, "pub", "jobs.other", "b", "--in", "0s", "--id", "b", "--delivery", "reply")
	replyTo(t, other.Next(), "b")
	r.AwaitState("jobs.other", "b", client.StateDelivered)

	again := silent.Next()
	rig.Equal(t, "Nats-Msg-Id", again.Header.Get("Nats-Msg-Id"), first.Header.Get("Nats-Msg-Id"))
	replyTo(t, again, "a")
	r.AwaitState("jobs.silent", "a", client.StateDelivered)
}

func TestAMessageThatNoSubscriberHasSeenCanBeCancelledInReplyMode(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	request := map[string]string{"in": "0s", "id": "a", "delivery": "Reply"}
	rig.Must(api.Call[struct{}](r.Ctx(), r.Conn, "delayer.api.schedule.jobs", request))(t)
	awaitReason(r, "jobs", "a", "no stream or subscriber")
	rig.Equal(t, "the result of a cancel", r.Cancel("jobs", "a"), client.Cancelled)
}

func TestAReplyWithAnErrorAsksForAnotherAttempt(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	jobs := r.Listen("jobs")
	r.Publish("jobs", "a", "Delayer-In:0s", "Delayer-Id:a", byReply)
	for _, failure := range []*nats.Msg{
		rig.Msg("", "", "Nats-Service-Error:cannot parse a", "Nats-Service-Error-Code:500"),
		rig.Msg("", "", "nats-service-error:busy"),
		rig.Msg("", "", "Nats-Service-Error-Code:429"),
		rig.Msg("", "-NAK"),
	} {
		rig.Must(0, jobs.Next().RespondMsg(failure))(t)
	}
	last := jobs.Next()
	rig.Equal(t, "the result of a cancel", r.Cancel("jobs", "a"), client.TooLate)
	replyTo(t, last, "a")
	r.AwaitState("jobs", "a", client.StateDelivered)
}

func TestAMessageThatNeverGetsAGoodReplyBecomesADeadLetter(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{RetryFor: time.Second})
	r.Listen("silent")
	rig.Must(r.Conn.Subscribe("failing", func(msg *nats.Msg) {
		_ = msg.RespondMsg(rig.Msg("", "", "Nats-Service-Error:cannot parse "+string(msg.Data), "Nats-Service-Error-Code:502"))
	}))(t)
	r.Publish("silent", "a", "Delayer-In:0s", "Delayer-Id:a", byReply)
	r.Publish("failing", "secret", "Delayer-In:0s", "Delayer-Id:b", byReply)

	reason := r.AwaitState("failing", "b", client.StateDead).Error
	rig.Contains(t, reason, "error code 502")
	rig.Equal(t, "whether the reason has the body", strings.Contains(reason, "secret"), false)
	skipAhead(r, 0)
	skipAhead(r, 5*time.Second)
	skipAhead(r, 10*time.Second) // The last attempt waits for a late reply too.
	silent := r.Get("silent", "a")
	rig.Equal(t, "the state", silent.State, client.StateDead)
	rig.Contains(t, silent.Error, "no subscriber has replied")
}

func TestASlowReplyCountsAndTheSubjectWaitsForIt(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	jobs := r.Listen("jobs")
	releaseBacklog(r, "jobs", 100, func(i int) *nats.Msg {
		return rig.Msg("delay.jobs", strconv.Itoa(i), "Delayer-In:0s", "Delayer-Id:"+strconv.Itoa(i), byReply)
	})
	slow := jobs.Next()
	skipAhead(r, 0)
	awaitReason(r, "jobs", "1", "waits for a subscriber's reply")
	rig.Equal(t, "the result of cancelling the next message", r.Cancel("jobs", "1"), client.Cancelled)

	replyTo(t, slow, "0")
	for next, repeats := 2, 0; next < 100; {
		// On a busy machine, a repeat may have left before the reply came.
		msg := jobs.Next()
		if number := rig.Must(strconv.Atoi(string(msg.Data)))(t); number >= next {
			replyTo(t, msg, strconv.Itoa(next))
			next++
			continue
		}
		repeats++
		if repeats > 3 {
			t.Fatalf("message %s is still repeated after its reply", msg.Data)
		}
	}
	r.AwaitEmpty()
	rig.Equal(t, "the state of the slow message", r.Get("jobs", "0").State, client.StateDelivered)
}

func TestRepeatsComeLessAndLessOften(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	sub := rig.Must(r.Conn.SubscribeSync("jobs"))(t)
	r.Publish("jobs", "a", "Delayer-In:0s", byReply)
	skipAhead(r, 0)
	started := time.Now()
	skipAhead(r, 5*time.Second)
	skipAhead(r, 4*time.Second)
	rig.Must(0, r.Conn.Flush())(t)
	// The second repeat is due 10 s after the first, which a busy machine can take in real time.
	if attempts, _, _ := sub.Pending(); attempts < 2 || attempts > 2 && time.Since(started) < 6*time.Second {
		t.Fatalf("%d attempts, want 2", attempts)
	}
}

func TestRepliesToOneRunDoNotStandForTheNext(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	jobs := r.Listen("jobs")
	r.Publish("jobs", "a", "Delayer-Cron:@every 1h", "Delayer-Count:2", "Delayer-Id:a", byReply)
	skipAhead(r, 0)
	skipAhead(r, time.Hour)
	first := jobs.Next()
	replyTo(t, first, "a")
	r.AwaitState("jobs", first.Header.Get("Delayer-Id"), client.StateDelivered)

	skipAhead(r, time.Hour)
	replyTo(t, first, "a")
	rig.Must(0, r.Conn.Flush())(t)
	skipAhead(r, time.Minute)
	rig.Equal(t, "pending messages", r.Status().Pending, 1)
}

func TestAStreamsAcknowledgementIsNotAReply(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	r.Stream(natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{"jobs"}})
	r.Publish("jobs", "a", "Delayer-In:0s", "Delayer-Id:a", byReply)
	skipAhead(r, 0)
	rig.Equal(t, "the result of a cancel", r.Cancel("jobs", "a"), client.TooLate)

	jobs := r.Listen("jobs")
	replyTo(t, jobs.Next(), "a")
	r.AwaitState("jobs", "a", client.StateDelivered)
	rig.Equal(t, "messages in the stream", r.State("AUDIT").Msgs, 1)
}

func TestAWildcardSubscriberThatRepliesIsNotOverrun(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{CoreRate: -1, CoreByteRate: -1})
	scans, other := r.Listen("scans.*"), r.Listen("other")
	const count = 60
	body := strings.Repeat("x", 500_000)
	releaseBacklog(r, "scans.*", count, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.scans.", i), body, "Delayer-In:0s", "Delayer-Id:m", byReply)
	})
	r.Eventually("a subject waits for the replies to the others", func() bool {
		for m, err := range r.Client.List(r.Ctx()) {
			rig.Must(0, err)(t)
			if strings.Contains(m.Error, `subjects that begin with "scans"`) {
				return true
			}
		}
		return false
	})
	r.Publish("other", "b", "Delayer-In:0s", byReply)
	replyTo(t, other.Next(), "b")

	for seen := map[string]bool{}; len(seen) < count; {
		msg := scans.Next()
		seen[msg.Subject] = true
		rig.Must(0, msg.Respond(nil))(t)
	}
	r.AwaitEmpty()
}
