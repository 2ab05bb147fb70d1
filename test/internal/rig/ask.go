package rig

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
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

// Status is the deployment's status. That leaves out what is slow to answer, so one that took long is asked for again.
func (r *Rig) Status() api.StatusReply {
	r.T.Helper()
	const slow, tries = 500 * time.Millisecond, 3
	for try := 1; ; try++ {
		asked := time.Now()
		if status := Must(r.askStatus(Patience))(r.T); time.Since(asked) < slow || try == tries {
			return status
		}
	}
}

func (r *Rig) askStatus(patience time.Duration) (api.StatusReply, error) {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	return api.Call[api.StatusReply](ctx, r.Conn, "delayer.api.status", struct{}{})
}

// AwaitStatus returns once the status is as wanted. It outlasts a request that is lost or has no responder.
func (r *Rig) AwaitStatus(what string, wanted func(api.StatusReply) bool) {
	r.T.Helper()
	var status api.StatusReply
	var err error
	met := false
	defer func() {
		if !met {
			r.T.Logf("the last status: %+v (%v)", status, err)
		}
	}()
	r.Eventually(what, func() bool {
		status, err = r.askStatus(10 * time.Second)
		met = err == nil && wanted(status)
		return met
	})
}

// AwaitEmpty returns once every partition is read to its end and has nothing pending.
func (r *Rig) AwaitEmpty() {
	r.T.Helper()
	r.AwaitStatus("nothing is pending", func(s api.StatusReply) bool { return s.Pending == 0 && s.Lag == 0 && len(s.Problems) == 0 })
}
