package rig

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/api"
)

// Must ends the test on an error: Must(call())(t).
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Equal ends the test unless got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains ends the test unless the text has each of the parts.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Receive waits for a signal.
func Receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// Eventually asks until the answer is yes. It is for state that sends no signal.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.T.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			r.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Until returns at a time. It is for tests in which a due time has to pass.
func Until(when time.Time) { <-time.After(time.Until(when)) }

// At is the header for a due time.
func At(due time.Time) string { return "Delayer-At:" + due.Format(time.RFC3339Nano) }

// Get describes a message.
func (r *Rig) Get(subject, id string) client.Message {
	r.T.Helper()
	return Must(r.Client.Get(r.Ctx(), subject, id))(r.T)
}

// Cancel returns the result of a cancel by request.
func (r *Rig) Cancel(subject, id string, options ...client.CancelOption) client.Result {
	r.T.Helper()
	return Must(r.Client.Cancel(r.Ctx(), subject, id, options...))(r.T)
}

// Await returns once a message is as wanted.
func (r *Rig) Await(subject, id, what string, wanted func(client.Message) bool) (m client.Message) {
	r.T.Helper()
	r.Eventually(id+" on "+subject+" is "+what, func() bool {
		ctx, stop := context.WithTimeout(context.Background(), 2*time.Second)
		defer stop()
		var err error
		m, err = r.Client.Get(ctx, subject, id)
		return err == nil && wanted(m)
	})
	return m
}

// AwaitState returns once a message is in a state.
func (r *Rig) AwaitState(subject, id string, state client.State) client.Message {
	r.T.Helper()
	return r.Await(subject, id, string(state), func(m client.Message) bool { return m.State == state })
}

// AwaitRefused returns the reason once a message's target has refused it.
func (r *Rig) AwaitRefused(subject, id string) string {
	r.T.Helper()
	return r.Await(subject, id, "refused", func(m client.Message) bool { return m.Error != "" }).Error
}

// Status is the deployment's status.
func (r *Rig) Status() api.StatusReply {
	r.T.Helper()
	return Must(api.Call[api.StatusReply](r.Ctx(), r.Conn, "delayer.api.status", struct{}{}))(r.T)
}

// AwaitEmpty returns once every partition is read to its end and has nothing pending.
func (r *Rig) AwaitEmpty() {
	r.T.Helper()
	r.Eventually("nothing is pending", func() bool {
		status, err := api.Call[api.StatusReply](r.Ctx(), r.Conn, "delayer.api.status", struct{}{})
		return err == nil && status.Pending == 0 && status.Lag == 0 && len(status.Problems) == 0
	})
}
