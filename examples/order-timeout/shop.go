package main

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
)

const (
	timeouts      = "shop.timeout"
	timeoutStream = "SHOP_TIMEOUTS"
)

// shop gives each order some time to be paid. It keeps no timer and no lock: the answer to a
// cancel decides between a payment and the timeout.
type shop struct {
	delayer   *client.Client
	payWithin time.Duration
}

// place starts an order's clock. Placing it again does not extend it.
func (s shop) place(ctx context.Context, order string) error {
	_, err := s.delayer.Schedule(ctx, timeouts, []byte(order), client.ID(order), client.In(s.payWithin), client.KeepExisting())
	return err
}

// pay reports whether the payment came in time. If so, the order never times out.
func (s shop) pay(ctx context.Context, order string) (inTime bool, err error) {
	result, err := s.delayer.Cancel(ctx, timeouts, order)
	if result == client.NotFound {
		return false, fmt.Errorf("%s is not an open order", order)
	}
	return result == client.Cancelled, err
}

// timedOut is a consumer of the orders that were not paid. Its stream keeps them while the shop is down.
func timedOut(ctx context.Context, js natsjs.JetStream) (natsjs.Consumer, error) {
	stream, err := js.CreateOrUpdateStream(ctx, natsjs.StreamConfig{Name: timeoutStream, Subjects: []string{timeouts}, Retention: natsjs.WorkQueuePolicy})
	if err != nil {
		return nil, err
	}
	return stream.CreateOrUpdateConsumer(ctx, natsjs.ConsumerConfig{Durable: "shop"})
}
