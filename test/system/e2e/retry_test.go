package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// hooks is a sidecar, and a stream on hooks.> with one consumer.
type hooks struct {
	*rig.Rig
	consumer natsjs.Consumer
}

func startHooks(t *testing.T) *hooks {
	h := &hooks{Rig: rig.New(t, nil)}
	h.Sidecar(sidecar.Config{Partitions: 1})
	h.createStream()
	return h
}

func (h *hooks) createStream() {
	stream := h.Stream(natsjs.StreamConfig{Name: "HOOKS", Subjects: []string{"hooks.>"}})
	h.consumer = rig.Must(stream.CreateConsumer(h.Ctx(), natsjs.ConsumerConfig{Durable: "sender"}))(h.T)
}

func (h *hooks) next() natsjs.Msg {
	h.T.Helper()
	return rig.Must(h.consumer.Next(natsjs.FetchMaxWait(rig.Timeout)))(h.T)
}

// pending returns the pending messages of a subject, once the sidecar has read all that is stored.
func (h *hooks) pending(subject string) (pending []client.Message) {
	h.T.Helper()
	for m, err := range h.Client.List(h.Ctx(), client.OnSubject(subject)) {
		rig.Must(0, err)(h.T)
		if m.State == client.StatePending {
			pending = append(pending, m)
		}
	}
	return pending
}

func (h *hooks) sendNow(subject, id string) {
	h.T.Helper()
	rig.Equal(h.T, "the move", rig.Must(h.Client.Move(h.Ctx(), subject, id, client.In(0)))(h.T), client.Moved)
}

// retryByHeaders retries a delivery as a program in another language would. Without its Nats-Msg-Id, the log takes
// a repeat as it would after its duplicate window.
func (h *hooks) retryByHeaders(msg natsjs.Msg, keepsMsgID bool, more ...string) {
	h.T.Helper()
	retry := rig.Msg("delay."+msg.Subject(), string(msg.Data()), more...)
	maps.Copy(retry.Header, msg.Headers())
	if !keepsMsgID {
		retry.Header.Del("Nats-Msg-Id")
	}
	rig.Must(h.JS.PublishMsg(h.Ctx(), retry))(h.T)
}

var errKilled = errors.New("killed")

// killedAtAck is a message whose consumer dies when it is about to acknowledge.
type killedAtAck struct{ natsjs.Msg }

func (killedAtAck) DoubleAck(context.Context) error { return errKilled }

func TestAConsumerKilledAtEachStepOfARetryLosesNoAttemptAndForksNone(t *testing.T) {
	t.Parallel()
	const subject, attempts = "hooks.send", 3
	options := []client.RetryOption{client.Backoff(time.Hour), client.MaxAttempts(attempts), client.Reason("503\r\nbusy")}
	firstAttempts := map[string]func(*hooks){
		"with an ID": func(h *hooks) { h.Publish(subject, "body", "Delayer-In:0s", "Delayer-Id:a", "Delayer-Tags:eu,vip") },
		"with no ID": func(h *hooks) { h.Publish(subject, "body", "Delayer-In:0s", "Delayer-Tags:eu,vip") },
		"not from delayer": func(h *hooks) {
			rig.Must(h.JS.PublishMsg(h.Ctx(), rig.Msg(subject, "body", "Delayer-Tags:eu,vip", "Delayer-In:5m",
				"Nats-Msg-Id:own", "Nats-Expected-Stream:HOOKS")))(h.T)
		},
	}
	for name, publish := range firstAttempts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHooks(t)
			// A Nak stands for the AckWait, after which JetStream gives a dead consumer's message to the next.
			redelivered := func(msg natsjs.Msg) natsjs.Msg {
				rig.Must(0, msg.Nak())(t)
				return h.next()
			}
			publish(h)
			var earlier []natsjs.Msg
			for attempt := 1; attempt <= attempts; attempt++ {
				msg := redelivered(h.next()) // It is killed before it stores the retry.
				rig.Equal(t, "the attempt", client.Attempt(msg.Headers()), attempt)
				rig.Equal(t, "the tags", msg.Headers().Get("Delayer-Tags"), "eu,vip")

				// It is killed while it stores the retry, which the server does not get.
				closed := h.Connect(h.URL)
				cutOff := rig.Must(client.New(closed))(t)
				closed.Close()
				if _, err := cutOff.Retry(h.Ctx(), msg, options...); err == nil {
					t.Fatal("a retry was stored on a closed connection")
				}
				msg = redelivered(msg)
				rig.Equal(t, "pending before the retry", len(h.pending(subject)), 0)

				// It is killed between the retry and the acknowledgement, before and after the log has forgotten that.
				if _, err := h.Client.Retry(h.Ctx(), killedAtAck{msg}, options...); !errors.Is(err, errKilled) {
					t.Fatalf("got %v, want the error of the acknowledgement", err)
				}
				msg = redelivered(msg)
				receipt := rig.Must(h.Client.Retry(h.Ctx(), msg, options...))(t)
				rig.Equal(t, "exhausted", receipt.Exhausted, attempt == attempts)
				earlier = append(earlier, msg)
				for _, stale := range earlier {
					afterWindow := append([]client.RetryOption{client.MsgID("")}, options...)
					rig.Must(h.Client.Retry(h.Ctx(), stale, afterWindow...))(t)
				}

				pending := h.pending(subject)
				if attempt == attempts {
					rig.Equal(t, "pending after the last attempt", len(pending), 0)
					rig.Equal(t, "the last attempt", h.AwaitState(subject, receipt.ID, client.StateDead).Attempt, attempts)
					break
				}
				if len(pending) != 1 || pending[0].Seq != receipt.Seq || pending[0].Attempt != attempt+1 {
					t.Fatalf("after attempt %d, these are pending: %+v", attempt, pending)
				}
				h.sendNow(subject, receipt.ID)
			}

			// The letters leave in order, so a second one would come before this one.
			h.Publish(subject, "last")
			letters := h.Watch("DELAYER_DEAD")
			letter := letters.Next()
			letters.Expect("last")
			rig.Equal(t, "the code", letter.Header.Get("Delayer-Error-Code"), "attempts_exhausted")
			rig.Equal(t, "the reason", letter.Header.Get("Delayer-Reason"), "503 busy")
			rig.Equal(t, "deliveries", h.State("HOOKS").Msgs, attempts)
			rig.Equal(t, "unacknowledged", rig.Must(h.consumer.Info(h.Ctx()))(t).NumAckPending, 0)

			// The dead letter is delivered at once, and has all its attempts again.
			rig.Must(h.Client.RetryDead(h.Ctx(), subject, "attempts_exhausted"))(t)
			msg := h.next()
			rig.Equal(t, "the attempt of the dead letter", client.Attempt(msg.Headers()), 1)
			rig.Must(h.Client.Retry(h.Ctx(), msg, options...))(t)
			rig.Equal(t, "its retries", len(h.pending(subject)), 1)
		})
	}
}

func TestARetryByHeadersIsReachedByBlocks(t *testing.T) {
	t.Parallel()
	h := startHooks(t)
	for i, test := range []struct {
		headers []string
		block   func(subject, id string) string
	}{
		{[]string{"Delayer-Tags:eu"}, func(string, string) string { return "block.tag.eu" }},
		{nil, func(subject, id string) string { return "block.id.=23" + id[1:] + "." + subject }},
		{[]string{"Delayer-Id:report", "Delayer-Cron:@every 24h"}, func(subject, _ string) string {
			return "block.id.report." + subject
		}},
	} {
		subject := fmt.Sprint("hooks.", i)
		h.Publish(subject, "", append(test.headers, "Delayer-In:0s")...)
		msg := h.next()
		id := msg.Headers().Get("Delayer-Id")
		rig.Equal(t, "the attempt of a first delivery", msg.Headers().Get("Delayer-Attempt"), "")
		h.retryByHeaders(msg, true, "Delayer-Retry:1h")
		h.retryByHeaders(msg, false, "Delayer-Retry:1h")
		rig.Equal(t, "the attempt", h.Get(subject, id).Attempt, 2)

		rig.Must(h.Bucket().Put(h.Ctx(), test.block(subject, id), nil))(t)
		h.sendNow(subject, id)
		h.AwaitState(subject, id, client.StateCancelled)
		h.retryByHeaders(msg, false, "Delayer-Retry:1h")
		rig.Equal(t, "the state after a repeat", h.Get(subject, id).State, client.StateCancelled)
	}
	rig.Equal(t, "the series", h.Get("hooks.2", "report").State, client.StatePending)
}

func TestRetriesOfDifferentMessagesDoNotCollide(t *testing.T) {
	t.Parallel()
	h := startHooks(t)
	retryOn := func(subject string, msg natsjs.Msg) {
		rig.Must(h.Client.Retry(h.Ctx(), msg, client.Backoff(time.Hour), client.RetryOn(subject)))(t)
	}

	// These have the same ID and the same due time, and two consumers fail on them.
	due := rig.At(time.Now())
	for _, subject := range []string{"hooks.a", "hooks.b"} {
		h.Publish(subject, "", due, "Delayer-Id:same")
		msg := h.next()
		retryOn("again.one", msg)
		retryOn("again.two", msg)
	}
	rig.Equal(t, "the retries of one consumer", len(h.pending("again.one")), 2)
	rig.Equal(t, "the retries of the other", len(h.pending("again.two")), 2)
	rig.Equal(t, "the cancel", h.Cancel("again.one", "same"), client.Cancelled)
	rig.Equal(t, "the retries after it", len(h.pending("again.one")), 0)

	// These have the same stream name, sequence and Nats-Msg-Id.
	for range 2 {
		rig.Must(0, h.JS.DeleteStream(h.Ctx(), "HOOKS"))(t)
		h.createStream()
		rig.Must(h.JS.PublishMsg(h.Ctx(), rig.Msg("hooks.a", "", "Nats-Msg-Id:order-1-a")))(t)
		retryOn("again.one", h.next())
	}
	rig.Equal(t, "the retries from two streams", len(h.pending("again.one")), 2)
}

func TestRetryAcknowledgesNothingThatItRefuses(t *testing.T) {
	t.Parallel()
	h := startHooks(t)
	rig.Must(h.JS.Publish(h.Ctx(), "hooks.a", nil))(t)
	msg := h.next()
	for want, options := range map[string][]client.RetryOption{
		"has no delay":         {client.In(time.Second)},
		"remove one of":        {client.Backoff(time.Second), client.In(time.Second)},
		"not a range":          {client.ExponentialBackoff(time.Hour, time.Second)},
		"Delayer-Max-Attempts": {client.Backoff(time.Second), client.MaxAttempts(0)},
		"wildcard":             {client.Backoff(time.Second), client.RetryOn("again.*")},
	} {
		_, err := h.Client.Retry(h.Ctx(), msg, options...)
		if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
	rig.Equal(t, "unacknowledged", rig.Must(h.consumer.Info(h.Ctx()))(t).NumAckPending, 1)

	// A consumer that takes no acknowledgements can retry too.
	h.Each(h.Open("HOOKS"), func(msg natsjs.Msg) { rig.Must(h.Client.Retry(h.Ctx(), msg, client.Backoff(time.Hour)))(t) })
}

func TestTheRequestAndTheCommandRetryAndAnExportKeepsTheAttempt(t *testing.T) {
	t.Parallel()
	h := startHooks(t)
	const due = "2027-03-04T15:00:00Z"
	request := func(body string) api.Message {
		reply := rig.Must(h.Conn.RequestWithContext(h.Ctx(), "delayer.api.schedule.hooks.a", []byte(body)))(t)
		var m api.Message
		if err := json.Unmarshal(reply.Data, &m); err != nil || m.State == "" {
			t.Fatalf("the reply is %s", reply.Data)
		}
		return m
	}
	retry := `{"id":"#77","retry":"1s,1h","attempt":2,"max_attempts":5,"failed_due":"` + due + `"}`
	if m := request(retry); m.State != "pending" || m.Attempt != 3 || m.ID != "#77" {
		t.Fatalf("the retry is %+v", m)
	}
	rig.Equal(t, "the repeat", request(retry).State, "replaced")
	rig.Equal(t, "the last", request(`{"id":"b","retry":"1s","max_attempts":1,"reason":"down"}`).State, "dead")

	pub := []string{"pub", "hooks.a", "--id", "c", "--retry", "1h..2h", "--max-attempts", "4", "--reason", "down"}
	rig.Contains(t, h.CLI(0, append(pub, "--attempt", "3", "--failed-due", due)...), "scheduled attempt 4 of c")
	rig.Contains(t, h.CLI(0, append(pub, "--attempt", "4")...), "attempts_exhausted")
	rig.Must(h.Client.Schedule(h.Ctx(), "hooks.a", nil, client.ID("d"), client.In(time.Hour)))(t)
	h.Publish("hooks.a", "", "Delayer-Id:d", "Delayer-Retry:1h", "Delayer-Due:"+time.Now().UTC().Format(time.RFC3339))
	rig.Contains(t, h.CLI(0, "get", "hooks.a", "c"), "Attempt")
	rig.Must(h.Bucket().Put(h.Ctx(), "block.id.=2377.hooks.a", nil))(t)

	file := filepath.Join(t.TempDir(), "export.jsonl")
	rig.Must(0, os.WriteFile(file, []byte(rig.Run(t, rig.Command(t, []string{"NATS_URL=" + h.URL}, "export")).Out), 0o600))(t)
	h.CLI(0, "import", file)
	rig.Equal(t, "pending after an import of the same messages", len(h.pending("hooks.a")), 4)

	other := startHooks(t)
	other.CLI(0, "import", file)
	other.Publish("hooks.a", "", "Delayer-Id:c", "Delayer-Retry:1h", "Delayer-Attempt:3", "Delayer-Due:"+due)
	var got []string
	for _, m := range other.pending("hooks.a") {
		got = append(got, fmt.Sprint(m.ID[:1], m.Attempt, other.Get("hooks.a", m.ID).BlockedBy != ""))
	}
	slices.Sort(got)
	rig.Equal(t, "the imported messages", strings.Join(got, ","), "c4 false,d0 false,d2 false,w3 true")
	other.sendNow("hooks.a", "c")
	rig.Equal(t, "the attempt", client.Attempt(other.next().Headers()), 4)
}

func TestACoreSubscriberRetriesWithScheduleMsg(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{Partitions: 1})
	inbox := r.Listen("jobs")
	r.Publish("jobs", "", "Delayer-In:0s", "Delayer-Tags:eu")
	first := inbox.Next()
	rig.Must(r.Client.ScheduleMsg(r.Ctx(), first, client.Backoff(0)))(t)
	second := inbox.Next()
	rig.Equal(t, "the ID", second.Header.Get("Delayer-Id"), first.Header.Get("Delayer-Id"))
	rig.Equal(t, "the attempt", second.Header.Get("Delayer-Attempt"), "2")

	// With a plain due time it is a new message, which keeps only its tags.
	rig.Must(r.Client.ScheduleMsg(r.Ctx(), &nats.Msg{Subject: "jobs", Header: second.Header}, client.In(0)))(t)
	third := inbox.Next()
	rig.Equal(t, "the attempt", third.Header.Get("Delayer-Attempt"), "")
	rig.Equal(t, "the tags", third.Header.Get("Delayer-Tags"), "eu")
}
