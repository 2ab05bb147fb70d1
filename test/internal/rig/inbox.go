package rig

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Inbox is a queue of the messages that a subscriber or a stream has received. Create it with
// Rig.Listen or Rig.Watch, and read it with Next or Expect.
type Inbox struct {
	t   *testing.T
	sub *nats.Subscription
}

// Listen subscribes to a subject, and waits until the server knows of the subscription.
func (r *Rig) Listen(subject string) *Inbox {
	r.T.Helper()
	sub := Must(r.Conn.SubscribeSync(subject))(r.T)
	Must(0, r.Conn.Flush())(r.T)
	return &Inbox{t: r.T, sub: sub}
}

// Watch returns an Inbox that receives all of a stream's messages, starting with the first.
func (r *Rig) Watch(stream string) *Inbox {
	r.T.Helper()
	inbox := r.Listen(nats.NewInbox())
	config := natsjs.ConsumerConfig{DeliverSubject: inbox.sub.Subject, MaxDeliver: 1, MaxAckPending: -1}
	Must(r.JS.CreatePushConsumer(r.Ctx(), stream, config))(r.T)
	return inbox
}

// Next waits for the next message, and returns it.
func (in *Inbox) Next() *nats.Msg {
	in.t.Helper()
	return Must(in.sub.NextMsg(Timeout))(in.t)
}

// Expect requires that the next messages have the given bodies.
//
// It can also show that a message was not delivered, without a sleep. A subject's messages are
// delivered in order, so schedule a later message on the same subject and expect that message next.
func (in *Inbox) Expect(bodies ...string) {
	in.t.Helper()
	got := make([]string, len(bodies))
	for i := range got {
		got[i] = string(in.Next().Data)
		if got[i] != bodies[i] {
			break
		}
	}
	if !slices.Equal(got, bodies) {
		in.t.Fatalf("got %q, want %q", got, bodies)
	}
}
