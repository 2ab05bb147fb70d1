package rig

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Inbox is what a subscriber or a stream has got, in order.
type Inbox struct {
	t   *testing.T
	sub *nats.Subscription
}

// Listen subscribes to a subject.
func (r *Rig) Listen(subject string) *Inbox {
	r.T.Helper()
	sub := Must(r.Conn.SubscribeSync(subject))(r.T)
	Must(0, r.Conn.Flush())(r.T)
	return &Inbox{r.T, sub}
}

// Watch reads a stream from its start.
func (r *Rig) Watch(stream string) *Inbox {
	r.T.Helper()
	inbox := r.Listen(nats.NewInbox())
	Must(r.JS.CreatePushConsumer(r.Ctx(), stream, natsjs.ConsumerConfig{DeliverSubject: inbox.sub.Subject, MaxDeliver: 1, MaxAckPending: -1}))(r.T)
	return inbox
}

// Next waits for a message.
func (in *Inbox) Next() *nats.Msg {
	in.t.Helper()
	return Must(in.sub.NextMsg(Patience))(in.t)
}

// Expect requires that the next messages have these bodies. As a subject's messages leave in
// order, one that was scheduled last proves that no other is coming before it.
func (in *Inbox) Expect(bodies ...string) {
	in.t.Helper()
	got := make([]string, len(bodies))
	for i := range got {
		if got[i] = string(in.Next().Data); got[i] != bodies[i] {
			break
		}
	}
	if !slices.Equal(got, bodies) {
		in.t.Fatalf("got %q, want %q", got, bodies)
	}
}

// Each visits every message that a stream holds now, in order.
func (r *Rig) Each(stream natsjs.Stream, visit func(natsjs.Msg)) {
	r.T.Helper()
	left := int(Must(stream.Info(r.Ctx()))(r.T).State.Msgs)
	consumer := Must(stream.CreateConsumer(r.Ctx(), natsjs.ConsumerConfig{AckPolicy: natsjs.AckNonePolicy, MemoryStorage: true, InactiveThreshold: Patience}))(r.T)
	for left > 0 {
		batch := Must(consumer.Fetch(min(left, 5000)))(r.T)
		for msg := range batch.Messages() {
			visit(msg)
			left--
		}
		Must(0, batch.Error())(r.T)
	}
}
