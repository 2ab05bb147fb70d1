package room

import (
	"context"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Refusals is a JetStream client that notes each write that is refused for lack of room. An instance makes all
// its own writes through it, so that no writer has to tell the Keeper. It outlasts a session: a session that
// could not open for lack of room leaves the refusal to the next. It is safe for concurrent use.
type Refusals struct {
	natsjs.JetStream
	// innerRoot begins the subjects of records, pages and manifests.
	innerRoot string
	// wake has the Keeper check the storage now.
	wake wait.Signal

	mu      sync.Mutex
	pending refusal
}

// refusal sums up the writes that were refused since the Keeper last looked.
type refusal struct {
	// happened is set if any write was refused. shared is set if one was for the account's or the server's limit.
	happened, shared bool
}

// WatchRefusals wraps a JetStream client.
func WatchRefusals(js natsjs.JetStream, d names.Deployment) *Refusals {
	return &Refusals{JetStream: js, innerRoot: d.Inner(""), wake: wait.NewSignal()}
}

// Publish implements natsjs.JetStream.
func (r *Refusals) Publish(ctx context.Context, subject string, data []byte, opts ...natsjs.PublishOpt) (*natsjs.PubAck, error) {
	return r.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: data}, opts...)
}

// PublishMsg implements natsjs.JetStream. A bucket's own limit, or a log that refuses a schedule, is no reason
// to close the log.
func (r *Refusals) PublishMsg(ctx context.Context, msg *nats.Msg, opts ...natsjs.PublishOpt) (*natsjs.PubAck, error) {
	ack, err := r.JetStream.PublishMsg(ctx, msg, opts...)
	if api.IsSharedStorageFull(err) || api.IsFull(err) && strings.HasPrefix(msg.Subject, r.innerRoot) {
		r.note(refusal{happened: true, shared: api.IsSharedStorageFull(err)})
	}
	return ack, err
}

// NoteFailure takes the error with which a session ended. It may be the refusal of a write that took another way.
func (r *Refusals) NoteFailure(err error) {
	if api.IsSharedStorageFull(err) {
		r.note(refusal{happened: true, shared: true})
	}
}

func (r *Refusals) note(refused refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending.happened = r.pending.happened || refused.happened
	r.pending.shared = r.pending.shared || refused.shared
	r.wake.Raise()
}

// take returns what was refused since the last call.
func (r *Refusals) take() refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.pending
	r.pending = refusal{}
	return taken
}
