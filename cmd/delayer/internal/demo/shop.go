package demo

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
)

const (
	orderInterval   = 50 * time.Millisecond
	ordersPerSecond = 40
	customers       = 2000

	// The partner is a subscriber with regular outages. Each outage lasts longer than the sidecars'
	// retryFor, so it leaves a few dead letters to look at.
	partnerSubject  = "webhooks.partner"
	partnerUptime   = 4 * time.Minute
	partnerDowntime = time.Minute
	retryFor        = 45 * time.Second
)

var regions = []string{"eu", "us", "apac"}

// ServeConfig says where Serve shows the dashboard.
type ServeConfig struct {
	HTTP      net.Listener
	HTTPToken string
	Logger    *slog.Logger
	// OnReady is called with the server's URL once the dashboard has something to show.
	OnReady func(serverURL string) error
}

// Serve runs the shop and the dashboard until ctx ends. It starts two sidecars, so that the
// dashboard has more than one instance to show.
func Serve(ctx context.Context, config ServeConfig) error {
	sidecars := []sidecar.Config{
		{RetryFor: retryFor, HTTP: config.HTTP, HTTPToken: config.HTTPToken},
		{RetryFor: retryFor},
	}
	play := func(ctx context.Context, conn *nats.Conn, delayer *client.Client) error {
		return shop{conn: conn, delayer: delayer}.run(ctx, config.OnReady)
	}
	err := withDeployment(ctx, config.Logger, sidecars, play)
	// Being stopped is the normal way for the shop to end, whatever call it interrupts.
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// shop produces the sample traffic. It has no state of its own, so several goroutines share it.
type shop struct {
	conn    *nats.Conn
	delayer *client.Client
}

func (s shop) run(ctx context.Context, onReady func(serverURL string) error) error {
	js, err := natsjs.New(s.conn)
	if err != nil {
		return err
	}
	_, err = js.CreateStream(ctx, natsjs.StreamConfig{
		Name:     "SHOP",
		Subjects: []string{"orders.>", "mail.>", "billing.>", "reports.>"},
		MaxMsgs:  10_000,
		Storage:  natsjs.MemoryStorage,
	})
	if err != nil {
		return err
	}
	if err := s.populate(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return onReady(s.conn.ConnectedUrl()) })
	group.Go(func() error { return s.takeOrders(ctx) })
	group.Go(func() error { return s.runPartner(ctx) })
	return group.Wait()
}

// takeOrders schedules a timeout for each order. Two orders in five are paid in time, which cancels
// their timeouts. The other timeouts are delivered within seconds.
func (s shop) takeOrders(ctx context.Context) error {
	started := time.Now()
	order := 48_200
	// ordersDue carries the fraction of an order from one interval to the next.
	ordersDue := 0.0
	var unpaid []int
	for wait.Sleep(ctx, orderInterval) {
		ordersDue += ordersInInterval(time.Since(started))
		for ; ordersDue >= 1; ordersDue-- {
			order++
			timeout := time.Duration(2+rand.N(6)) * time.Second
			if rand.N(5) < 2 {
				timeout = 15 * time.Minute
				unpaid = append(unpaid, order)
			}
			if err := s.placeOrder(order, timeout); err != nil {
				return err
			}
		}

		payments := rand.N(1 + len(unpaid)/40)
		for _, paid := range unpaid[:payments] {
			// A visitor to the dashboard may have cancelled or sent this message, which is no failure.
			_, _ = s.delayer.Cancel(ctx, timeoutSubject(paid), orderID(paid))
		}
		unpaid = unpaid[payments:]
	}
	return nil
}

// ordersInInterval varies the rate with two waves and some noise, so that the charts look alive.
func ordersInInterval(elapsed time.Duration) float64 {
	seconds := elapsed.Seconds()
	waves := 1 + 0.35*math.Sin(seconds/11) + 0.2*math.Sin(seconds/3.7)
	noise := 2 * rand.Float64()
	return ordersPerSecond * orderInterval.Seconds() * waves * noise
}

func orderID(order int) string { return fmt.Sprint("order-", order) }

func timeoutSubject(order int) string { return "orders.timeout." + regions[order%len(regions)] }

func randomCustomer() int { return 1 + rand.N(customers) }

func customerTag(customer int) string { return fmt.Sprint("customer-", customer) }

// placeOrder schedules an order's timeout. About every eight seconds it also notifies the partner.
func (s shop) placeOrder(order int, timeout time.Duration) error {
	customer := randomCustomer()
	env := "prod"
	if rand.N(12) == 0 {
		env = "test"
	}
	total := 5 + rand.Float64()*200
	body := fmt.Appendf(nil, `{"order":%d,"customer":%d,"total":%.2f,"env":%q}`, order, customer, total, env)
	_, err := s.delayer.ScheduleAsync(timeoutSubject(order), body,
		client.In(timeout), client.ID(orderID(order)), client.Tags(customerTag(customer)))
	if err != nil || order%(8*ordersPerSecond) != 0 {
		return err
	}
	_, err = s.delayer.ScheduleAsync(partnerSubject, body,
		client.In(time.Second), client.ID(fmt.Sprint("shipped-", order)))
	return err
}

// runPartner subscribes and unsubscribes until ctx ends. It begins with an outage.
func (s shop) runPartner(ctx context.Context) error {
	for wait.Sleep(ctx, partnerDowntime) {
		subscription, err := s.conn.Subscribe(partnerSubject, func(*nats.Msg) {})
		if err != nil {
			return err
		}
		wait.Sleep(ctx, partnerUptime)
		if err := subscription.Unsubscribe(); err != nil {
			return err
		}
	}
	return nil
}
