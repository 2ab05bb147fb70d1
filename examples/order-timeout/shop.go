package main

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
)

const (
	timeoutSubject = "shop.timeout"
	timeoutStream  = "SHOP_TIMEOUTS"
)

// shop gives each order some time to be paid. It needs no timer and no lock, because the result of
// a cancel says whether the payment or the timeout came first.
type shop struct {
	delayer   *client.Client
	payWithin time.Duration
}

// place schedules an order's timeout. Because of KeepExisting, placing the same order again does
// not give it more time.
func (s shop) place(ctx context.Context, order string) error {
	_, err := s.delayer.Schedule(ctx, timeoutSubject, []byte(order),
		client.ID(order), client.In(s.payWithin), client.KeepExisting())
	return err
}

// pay cancels an order's timeout, and reports whether the payment came in time. If it did, the
// timeout is never delivered.
func (s shop) pay(ctx context.Context, order string) (inTime bool, err error) {
	result, err := s.delayer.Cancel(ctx, timeoutSubject, order)
	if err != nil {
		return false, err
	}
	if result == client.NotFound {
		return false, fmt.Errorf("%s is not an open order", order)
	}
	return result == client.Cancelled, nil
}

// timeoutConsumer returns a consumer of the timeouts that delayer delivers. They go to a stream, so
// that none is missed while the shop is down.
func timeoutConsumer(ctx context.Context, js natsjs.JetStream) (natsjs.Consumer, error) {
	stream, err := js.CreateOrUpdateStream(ctx, natsjs.StreamConfig{
		Name:      timeoutStream,
		Subjects:  []string{timeoutSubject},
		Retention: natsjs.WorkQueuePolicy,
	})
	if err != nil {
		return nil, err
	}
	return stream.CreateOrUpdateConsumer(ctx, natsjs.ConsumerConfig{Durable: "shop"})
}
