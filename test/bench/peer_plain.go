package main

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// plain is a publisher that stores nothing ahead, and sends each message when it is due. It shows the
// best that any scheduler could do.
type plain struct{ bed *testbed }

func startPlain(ctx context.Context, bed *testbed) (peer, error) {
	return plain{bed}, bed.createTarget(ctx, natsjs.StreamConfig{})
}

func (p plain) submit(ctx context.Context, jobs jobs) error {
	return p.bed.publishAll(ctx, jobs, delivery)
}

// store shows the best possible rate of scheduling. The messages go into an ordinary stream, and
// nothing reads them.
func (p plain) store(ctx context.Context, jobs jobs) error {
	return p.bed.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: j.subject(), Data: j.body(), Header: scheduleHeader(j)}
	})
}

// submitWhenDue publishes a burst at its due time. It builds the messages before that, so that only
// the publishing is timed.
func (p plain) submitWhenDue(ctx context.Context, b *batch) error {
	messages := make([]*nats.Msg, 0, b.count)
	for j := range b.jobs {
		messages = append(messages, delivery(j))
	}
	if err := awaitDue(ctx, b.start); err != nil {
		return err
	}
	return p.bed.publishAll(ctx, b.jobs, func(j job) *nats.Msg { return messages[j.number] })
}

// delivery returns a job's message with the same headers that delayer gives a delivery.
func delivery(j job) *nats.Msg {
	return &nats.Msg{Subject: j.subject(), Data: j.body(), Header: nats.Header{
		"Delayer-Id": {j.id()}, "Delayer-Due": {j.dueText()},
		"Nats-Msg-Id": {"DELAYER-" + strconv.Itoa(j.number) + "-" + strconv.FormatInt(j.due().UnixNano(), 36)},
	}}
}
