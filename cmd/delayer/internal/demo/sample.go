// Package demo is the traffic of a made-up shop, for "delayer demo --serve". It uses delayer as any program would.
package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
)

// RetryFor is for the sidecar, so that the partner's outages leave a few dead letters.
const RetryFor = 45 * time.Second

const (
	beat            = 50 * time.Millisecond
	ordersPerSecond = 40
	// The partner listens for a while, and is away for longer than RetryFor.
	partnerUp, partnerAway = 4 * time.Minute, time.Minute
	partnerSubject         = "webhooks.partner"
)

var regions = []string{"eu", "us", "apac"}

type shop struct {
	conn    *nats.Conn
	delayer *client.Client
}

// Run keeps the shop at work until the context ends. It calls onOpen once there is something to see.
func Run(ctx context.Context, conn *nats.Conn, delayer *client.Client, onOpen func() error) error {
	s := shop{conn, delayer}
	js, err := natsjs.New(conn)
	if err != nil {
		return err
	}
	if _, err := js.CreateStream(ctx, natsjs.StreamConfig{
		Name: "SHOP", Subjects: []string{"orders.>", "mail.>", "billing.>", "reports.>"}, MaxMsgs: 10_000, Storage: natsjs.MemoryStorage,
	}); err != nil {
		return err
	}
	if err := s.stock(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(onOpen)
	group.Go(func() error { return s.trade(ctx) })
	group.Go(func() error { return s.partner(ctx) })
	return group.Wait()
}

// trade gives each order a timeout. Most are paid in time, which cancels it.
func (s shop) trade(ctx context.Context) error {
	started, order, owed := time.Now(), 48_200, 0.0
	var unpaid []int
	for wait.Sleep(ctx, beat) {
		at := time.Since(started).Seconds()
		for owed += ordersPerSecond * beat.Seconds() * (1 + 0.35*math.Sin(at/11) + 0.2*math.Sin(at/3.7)) * 2 * rand.Float64(); owed >= 1; owed-- {
			order++
			timeout := time.Duration(2+rand.N(6)) * time.Second
			if rand.N(5) < 2 {
				unpaid, timeout = append(unpaid, order), 15*time.Minute
			}
			if err := s.place(order, timeout); err != nil {
				return err
			}
		}
		for paying := rand.N(1 + len(unpaid)/40); paying > 0; paying-- {
			// One that a visitor has cancelled or sent meanwhile is no failure.
			_, _ = s.delayer.Cancel(ctx, timeoutSubject(unpaid[0]), fmt.Sprint("order-", unpaid[0]))
			unpaid = unpaid[1:]
		}
	}
	return nil
}

func timeoutSubject(order int) string { return "orders.timeout." + regions[order%len(regions)] }

func (s shop) place(order int, timeout time.Duration) error {
	customer, env := 1+rand.N(2000), "prod"
	if rand.N(12) == 0 {
		env = "test"
	}
	body := fmt.Appendf(nil, `{"order":%d,"customer":%d,"total":%.2f,"env":%q}`, order, customer, 5+rand.Float64()*200, env)
	_, err := s.delayer.ScheduleAsync(timeoutSubject(order), body, client.In(timeout), client.ID(fmt.Sprint("order-", order)), client.Tags(fmt.Sprint("customer-", customer)))
	if err == nil && order%(8*ordersPerSecond) == 0 {
		_, err = s.delayer.ScheduleAsync(partnerSubject, body, client.In(time.Second), client.ID(fmt.Sprint("shipped-", order)))
	}
	return err
}

// partner is a subscriber that comes and goes, and begins by being away.
func (s shop) partner(ctx context.Context) error {
	for wait.Sleep(ctx, partnerAway) {
		sub, err := s.conn.Subscribe(partnerSubject, func(*nats.Msg) {})
		if err != nil {
			return err
		}
		wait.Sleep(ctx, partnerUp)
		if err := sub.Unsubscribe(); err != nil {
			return err
		}
	}
	return nil
}
