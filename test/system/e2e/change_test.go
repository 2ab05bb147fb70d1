package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// briefly returns a context with a deadline that a call with no sidecar will wait for.
func briefly(t *testing.T) context.Context {
	ctx, stop := context.WithTimeout(t.Context(), 1500*time.Millisecond)
	t.Cleanup(stop)
	return ctx
}

func requireUnconfirmed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, client.ErrUnconfirmed) || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want ErrUnconfirmed alone", err)
	}
}

func TestAChangeIsStoredWhoeverElseTakesItsRequest(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	busy := &api.Error{Status: api.Unavailable, Code: "unavailable", Text: "not now"}
	for name, other := range map[string]struct {
		subject string
		handle  nats.MsgHandler
	}{
		"a tap on the API":    {"delayer.>", func(*nats.Msg) {}},
		"a tap on everything": {">", func(*nats.Msg) {}},
		"a reply of 503":      {"delayer.api.>", func(m *nats.Msg) { _ = m.RespondMsg(busy.Msg()) }},
		"a stranger's reply":  {"delayer.api.>", func(m *nats.Msg) { _ = m.Respond([]byte("{}")) }},
	} {
		subtests.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
			for _, id := range []string{"cancelled", "tagged", "moved", "command"} {
				r.Publish("a", "", inHour, "Delayer-Id:"+id, "Delayer-Tags:"+id)
			}
			tap := rig.Must(r.Conn.Subscribe(other.subject, other.handle))(t)
			due := time.Now().Add(2 * time.Hour).UTC()

			var calls sync.WaitGroup
			errs := make([]error, 3)
			calls.Go(func() { _, errs[0] = r.Client.Cancel(briefly(t), "a", "cancelled", client.Hold(time.Hour)) })
			calls.Go(func() { _, errs[1] = r.Client.CancelTag(briefly(t), "a", "tagged") })
			calls.Go(func() { _, errs[2] = r.Client.Move(briefly(t), "a", "moved", client.At(due)) })
			output := r.CLI(1, "cancel", "a", "command", "--timeout", "1500ms", "--json")
			calls.Wait()
			rig.Contains(t, output, `"code": "unconfirmed"`, "the cancel will be applied")
			for _, err := range errs {
				requireUnconfirmed(t, err)
			}

			rig.Must(0, tap.Unsubscribe())(t)
			r.Publish("a", "", inHour, "Delayer-Id:cancelled") // The hold catches it.
			r.Sidecar(sidecar.Config{})
			for _, id := range []string{"cancelled", "tagged", "command"} {
				rig.Equal(t, id, r.Get("a", id).State, client.StateCancelled)
			}
			rig.Equal(t, "the new due time", r.Get("a", "moved").Due, due)
		})
	}
}

func TestAFrozenSidecarDoesNotRepeatAChangeWhenItThaws(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	// The log forgets a Nats-Msg-Id long before the thaw, so that cannot be what prevents a repeat.
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.Duplicates = 100 * time.Millisecond })
	r.Publish("a", "", inHour, "Delayer-Id:x")
	r.Publish("b", "", inHour, "Delayer-Id:x")
	rig.Equal(t, "a first cancel", r.Cancel("a", "other"), client.NotFound)

	proxy.Hold()
	var calls sync.WaitGroup
	var moveErr error
	newcomer := rig.Must(client.New(r.Conn))(t)
	calls.Go(func() { _, moveErr = newcomer.Move(briefly(t), "b", "x", client.In(2*time.Hour)) })
	_, err := r.Client.Cancel(briefly(t), "a", "x")
	calls.Wait()
	requireUnconfirmed(t, err)
	requireUnconfirmed(t, moveErr)
	moved := r.Last(rig.Log, "_DELAYER.0.in.b")
	r.Publish("a", "", inHour, "Delayer-Id:x")
	proxy.Release()

	// These requests follow the swallowed ones through the same subscriptions.
	request(r, "delayer.api.cancel.c", `{"id":"other"}`)
	request(r, "delayer.api.move.c", `{"id":"other","in":"1h"}`)
	rig.Equal(t, "the newer message", r.Get("a", "x").State, client.StatePending)
	rig.Equal(t, "the due time", r.Get("b", "x").Due, moved.Time.Add(2*time.Hour).UTC())
}

func TestAChangeGetsItsResultFromAnyInstanceAndIsStoredOnce(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	r.Launch(r.Connect(r.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1)
	const count = 20
	for i := range count {
		subject := fmt.Sprint("s", i)
		r.Publish(subject, "", inHour, "Delayer-Id:x", "Delayer-Tags:t")
		rig.Equal(t, "move", rig.Must(r.Client.Move(r.Ctx(), subject, "x", client.In(time.Hour)))(t), client.Moved)
		result := rig.Must(r.Client.CancelTag(r.Ctx(), subject, "t"))(t)
		rig.Equal(t, "cancel", result, client.TagResult{Result: client.Cancelled, Cancelled: 1})
	}
	entries := uint64(0)
	info := rig.Must(r.Open(rig.Log).Info(r.Ctx(), natsjs.WithSubjectFilter("_DELAYER.*.in.>")))(t)
	for _, stored := range info.State.Subjects {
		entries += stored
	}
	rig.Equal(t, "entries in the log", entries, 3*count)
}

func TestACallWaitsOutAMomentWithNoResponder(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	sent := make(chan struct{}, 100)
	proxy.Drop(func(string) bool {
		sent <- struct{}{}
		return false
	})
	through := rig.Must(client.New(r.Connect(proxy.URL)))(t)
	ctx := r.Ctx()
	answered := make(chan string, 1)
	go func() {
		message, err := through.Get(ctx, "a", "x")
		answered <- fmt.Sprint(message.State, " ", err)
	}()
	// The second request shows that the first found no responder.
	rig.Receive(t, "a request", sent)
	rig.Receive(t, "another request", sent)
	rig.Must(r.Conn.Subscribe("delayer.api.get.a", func(m *nats.Msg) { _ = m.Respond([]byte(`{"state":"pending"}`)) }))(t)
	rig.Equal(t, "the answer", rig.Receive(t, "the answer", answered), "pending <nil>")
}

func TestALoginNeedsOnlyTheLogOrOnlyTheAPIToChangeAMessage(t *testing.T) {
	t.Parallel()
	login := func(name, subject string) *server.User {
		allowed := &server.SubjectPermission{Allow: []string{subject}}
		return &server.User{Username: name, Password: "p", Permissions: &server.Permissions{Publish: allowed}}
	}
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "admin", Password: "p"}, login("log", "delay.>"), login("api", "delayer.api.>"), login("none", "other"),
		}
	}, asAdmin)
	s := r.Sidecar(sidecar.Config{Partitions: 1}, asAdmin)
	as := func(user string) *client.Client {
		return rig.Must(client.New(r.Connect(r.URL, nats.UserInfo(user, "p"))))(t)
	}
	for _, id := range []string{"log", "api", "none", "log-command", "api-command"} {
		r.Publish("a", "", inHour, "Delayer-Id:"+id)
	}

	onlyAPI := as("api")
	rig.Equal(t, "move", rig.Must(onlyAPI.Move(r.Ctx(), "a", "api", client.In(time.Hour)))(t), client.Moved)
	rig.Equal(t, "cancel", rig.Must(onlyAPI.Cancel(r.Ctx(), "a", "api"))(t), client.Cancelled)
	rig.Equal(t, "denials", strings.Count(r.ServerLog.String(), `Publish Violation`), 1)
	rig.Contains(t, r.CLI(0, "cancel", "a", "api-command", "--user", "api", "--password", "p"), "cancelled")

	_, err := as("log").Cancel(r.Ctx(), "a", "log")
	requireUnconfirmed(t, err)
	rig.Contains(t, r.CLI(1, "cancel", "a", "log-command", "--user", "log", "--password", "p"), "will be applied")
	rig.Equal(t, "state", r.Get("a", "log").State, client.StateCancelled)
	rig.Equal(t, "state", r.Get("a", "log-command").State, client.StateCancelled)

	_, err = as("none").Cancel(r.Ctx(), "a", "none")
	rig.Contains(t, fmt.Sprint(err), "the cancel was not stored", "Permissions Violation")
	rig.Equal(t, "state", r.Get("a", "none").State, client.StatePending)

	s.Stop()
	_, err = onlyAPI.Cancel(briefly(t), "a", "none")
	rig.Contains(t, fmt.Sprint(err), "the cancel was not stored")
}

func TestAChangeWhoseAcknowledgementIsLostIsStoredOnce(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	r.Publish("a", "", inHour, "Delayer-Id:x")
	entries := r.Listen("delay.a")
	proxy := r.Proxy()
	proxy.SeverAfter(func(subject string) bool { return subject == "delay.a" })
	severed := make(chan struct{}, 1)
	conn := r.Connect(proxy.URL, nats.DisconnectErrHandler(func(*nats.Conn, error) {
		select {
		case severed <- struct{}{}:
		default:
		}
	}))
	through := rig.Must(client.New(conn))(t)
	ctx := r.Ctx()
	answered := make(chan string)
	go func() {
		result, err := through.Cancel(ctx, "a", "x")
		answered <- fmt.Sprint(result, " ", err)
	}()
	entries.Next()
	rig.Receive(t, "the cut", severed)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	proxy.SeverAfter(nil)
	proxy.Release()
	rig.Equal(t, "the answer", rig.Receive(t, "the answer", answered), "cancelled <nil>")
	rig.Equal(t, "the newer message", r.Get("a", "x").State, client.StatePending)

	// With no word from the server, the error must not claim either outcome.
	proxy.Hold()
	short, stop := context.WithTimeout(ctx, 100*time.Millisecond)
	defer stop()
	_, err := through.Cancel(short, "a", "y")
	proxy.Release()
	rig.Contains(t, fmt.Sprint(err), "not known whether the cancel was stored")
}

func TestACancelIsNotDroppedForTheMsgIDOfItsMessage(t *testing.T) {
	r, _ := running(t)
	schedule := func(options ...client.ScheduleOption) client.Receipt {
		return rig.Must(r.Client.Schedule(r.Ctx(), "a", nil, append(options, client.In(time.Hour), client.MsgID("m"))...))(t)
	}
	schedule(client.ID("x"))
	first := schedule(client.ID("y"), client.Cancelling("x"))
	rig.Equal(t, "the message that it names", r.Get("a", "x").State, client.StateCancelled)
	again := schedule(client.ID("y"), client.Cancelling("x"))
	rig.Equal(t, "a repeat is a duplicate", again.Duplicate && again.Seq == first.Seq, true)

	r.CLI(0, "pub", "a", "--in", "1h", "-H", "Nats-Msg-Id:m", "-H", "Delayer-Cancel:y")
	rig.Equal(t, "the message that the command names", r.Get("a", "y").State, client.StateCancelled)
}
