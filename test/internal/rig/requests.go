package rig

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Get asks the sidecar for a message's description.
func (r *Rig) Get(subject, id string) client.Message {
	r.T.Helper()
	return Must(r.Client.Get(r.Ctx(), subject, id))(r.T)
}

// Cancel sends a cancel request, and returns its result.
func (r *Rig) Cancel(subject, id string, options ...client.CancelOption) client.Result {
	r.T.Helper()
	return Must(r.Client.Cancel(r.Ctx(), subject, id, options...))(r.T)
}

// Await polls a message's description until wanted accepts it, and returns that description. If the
// wait times out, the failure names the condition by what, such as "refused".
func (r *Rig) Await(subject, id, what string, wanted func(client.Message) bool) client.Message {
	r.T.Helper()
	var message client.Message
	r.Eventually(id+" on "+subject+" is "+what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		var err error
		message, err = r.Client.Get(ctx, subject, id)
		return err == nil && wanted(message)
	})
	return message
}

// AwaitState waits until a message is in the given state, and returns its description.
func (r *Rig) AwaitState(subject, id string, state client.State) client.Message {
	r.T.Helper()
	return r.Await(subject, id, string(state), func(m client.Message) bool { return m.State == state })
}

// AwaitRefused waits until a message's target has refused it, and returns the reason.
func (r *Rig) AwaitRefused(subject, id string) string {
	r.T.Helper()
	message := r.Await(subject, id, "refused", func(m client.Message) bool { return m.Error != "" })
	return message.Error
}

// Status returns the deployment's status. A status leaves out the parts that were slow to answer, so
// if the reply took long, Status asks again.
func (r *Rig) Status() api.StatusReply {
	r.T.Helper()
	const (
		slowReply   = 500 * time.Millisecond
		maxAttempts = 3
	)
	for attempt := 1; ; attempt++ {
		asked := time.Now()
		status := Must(r.requestStatus(Timeout))(r.T)
		if time.Since(asked) < slowReply || attempt == maxAttempts {
			return status
		}
	}
}

// AwaitStatus polls the status until wanted accepts it. It keeps polling if a request is lost or has
// no responder. If the wait times out, it logs the last status.
func (r *Rig) AwaitStatus(what string, wanted func(api.StatusReply) bool) {
	r.T.Helper()
	var status api.StatusReply
	var err error
	accepted := false
	// This is deferred because Eventually does not return when it fails the test.
	defer func() {
		if !accepted {
			r.T.Logf("the last status: %+v (error: %v)", status, err)
		}
	}()
	r.Eventually(what, func() bool {
		status, err = r.requestStatus(10 * time.Second)
		accepted = err == nil && wanted(status)
		return accepted
	})
}

// AwaitEmpty waits until the sidecars have read the whole log, no message is pending, and the status
// reports no problem.
func (r *Rig) AwaitEmpty() {
	r.T.Helper()
	r.AwaitStatus("nothing is pending", func(s api.StatusReply) bool {
		return s.Pending == 0 && s.Lag == 0 && len(s.Problems) == 0
	})
}

func (r *Rig) requestStatus(timeout time.Duration) (api.StatusReply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return api.Call[api.StatusReply](ctx, r.Conn, "delayer.api.status", struct{}{})
}
