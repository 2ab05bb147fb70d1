package main

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// plain is the limit: a publisher that stores nothing ahead, and sends a delivery's headers.
type plain struct{ *stage }

func startPlain(ctx context.Context, s *stage) (peer, error) {
	return plain{s}, s.createTarget(ctx, natsjs.StreamConfig{})
}

func (p plain) submit(ctx context.Context, jobs jobs) error { return p.publishAll(ctx, jobs, delivery) }

// store is the limit of scheduling: the messages go into an ordinary stream, and nothing reads them.
func (p plain) store(ctx context.Context, jobs jobs) error {
	return p.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: j.subject(), Data: j.body(), Header: scheduleHeader(j)}
	})
}

// submitAt makes the messages first, so that only the publishing comes after the due time.
func (p plain) submitAt(ctx context.Context, b *batch) error {
	messages := make([]*nats.Msg, 0, b.count)
	for j := range b.jobs {
		messages = append(messages, delivery(j))
	}
	if err := awaitDue(ctx, b.start); err != nil {
		return err
	}
	return p.publishAll(ctx, b.jobs, func(j job) *nats.Msg { return messages[j.number] })
}

func delivery(j job) *nats.Msg {
	return &nats.Msg{Subject: j.subject(), Data: j.body(), Header: nats.Header{
		"Delayer-Id": {j.id()}, "Delayer-Due": {j.dueText()},
		"Nats-Msg-Id": {"DELAYER-" + strconv.Itoa(j.number) + "-" + strconv.FormatInt(j.due().UnixNano(), 36)},
	}}
}
