package demo

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

const backlog = 60_000

const firstRules = `processors:
  - name: no-test-orders
    subjects: ["orders.>"]
    filter: (body.env ?? "prod") != "test"
`

const secondRules = firstRules + `  - name: stamp
    headers:
      set: {Sent-By: shop}
  - name: mail-server
    subjects: ["mail.>"]
    rate_limit: {rate: 200/s, burst: 50}
`

// stock gives the shop a past: processors, a week of reminders, series, a pause and some mistakes.
func (s shop) stock(ctx context.Context) error {
	for _, rules := range []string{firstRules, secondRules} {
		if _, err := s.delayer.ApplyProcessors(ctx, "rules.yaml", rules); err != nil {
			return err
		}
	}
	for _, series := range []struct{ subject, id, cron, zone string }{
		{"reports.sales", "morning-sales", "0 9 * * mon-fri", "Europe/Berlin"}, {"billing.close", "month-end", "0 2 1 * *", "America/New_York"},
		{"reports.stock", "stock-check", "*/15 * * * *", "UTC"}, {"reports.heartbeat", "heartbeat", "*/10 * * * * *", "UTC"},
		{"mail.digest", "weekly-digest", "30 7 * * sun", "Asia/Tokyo"}, {"mail.offer", "flash-offer", "*/5 * * * *", "UTC"},
	} {
		if _, err := s.delayer.Schedule(ctx, series.subject, []byte(`{"format":"pdf"}`), client.ID(series.id), client.Cron(series.cron), client.InZone(series.zone)); err != nil {
			return err
		}
	}
	return cmp.Or(s.delayer.Pause(ctx, "mail.offer"), s.remind(ctx), s.blunder())
}

// remind thins out over a week, and follows the hours of the day.
func (s shop) remind(ctx context.Context) error {
	subjects := []string{"mail.reminder.cart", "mail.reminder.trial", "mail.reminder.review", "billing.renew", "billing.retry"}
	var last *client.Future
	for n := 0; n < backlog; {
		due := time.Now().Add(time.Duration(rand.ExpFloat64() * float64(50*time.Hour)))
		if hour := float64(due.Hour()) + float64(due.Minute())/60; rand.Float64() > 0.6+0.4*math.Cos((hour-13)/24*2*math.Pi) {
			continue
		}
		customer, subject, tags := 1+rand.N(2000), subjects[n%len(subjects)], []string{regions[n%len(regions)]}
		if n++; n%60 == 0 {
			due, subject, tags = time.Now().Add(6*time.Hour).Truncate(time.Hour).Add(rand.N(30*time.Minute)), "mail.newsletter", append(tags, "newsletter")
		}
		msg := &nats.Msg{
			Subject: subject, Header: nats.Header{"Content-Type": {"application/json"}},
			Data: fmt.Appendf(nil, `{"customer":%d,"template":%q,"items":[{"sku":"A-%d","quantity":%d}]}`, customer, subject, 100+rand.N(900), 1+rand.N(3)),
		}
		var err error
		if last, err = s.delayer.ScheduleMsgAsync(msg, client.At(due), client.ID(fmt.Sprint("reminder-", n)), client.Tags(append(tags, fmt.Sprint("customer-", customer))...)); err != nil {
			return err
		}
	}
	_, err := last.Wait(ctx)
	return err
}

// blunder publishes what the client would refuse, as a program with no SDK might.
func (s shop) blunder() error {
	for i, h := range []nats.Header{{header.In: {"15"}}, {header.At: {"03/04/2027"}}, {"Delayer-Inn": {"1h"}}} {
		h.Set(header.ID, fmt.Sprint("invoice-", 7001+i))
		if err := s.conn.PublishMsg(&nats.Msg{Subject: "delay.billing.retry", Header: h, Data: fmt.Appendf(nil, `{"invoice":%d}`, 7001+i)}); err != nil {
			return err
		}
	}
	return nil
}
