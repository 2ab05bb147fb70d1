package rig

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/api"
)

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
