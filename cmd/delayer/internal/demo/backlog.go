package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// reminders is how many messages are pending when the shop opens.
const reminders = 60_000

// The shop applies two versions of its processors, so that there is a history to show.
const (
	firstRules = `processors:
  - name: no-test-orders
    subjects: ["orders.>"]
    filter: (body.env ?? "prod") != "test"
`
	secondRules = firstRules + `  - name: stamp
    headers:
      set: {Sent-By: shop}
  - name: mail-server
    subjects: ["mail.>"]
    rate_limit: {rate: 200/s, burst: 50}
`
)

var sampleSeries = []struct{ subject, id, cron, zone string }{
	{"reports.sales", "morning-sales", "0 9 * * mon-fri", "Europe/Berlin"},
	{"billing.close", "month-end", "0 2 1 * *", "America/New_York"},
	{"reports.stock", "stock-check", "*/15 * * * *", "UTC"},
	{"reports.heartbeat", "heartbeat", "*/10 * * * * *", "UTC"},
	{"mail.digest", "weekly-digest", "30 7 * * sun", "Asia/Tokyo"},
	{"mail.offer", "flash-offer", "*/5 * * * *", "UTC"},
}

var reminderSubjects = []string{
	"mail.reminder.cart",
	"mail.reminder.trial",
	"mail.reminder.review",
	"billing.renew",
	"billing.retry",
}

// populate makes the shop look as if it had been running for a while. It adds processors, series, a
// pause, a week of reminders and a few dead letters.
func (s shop) populate(ctx context.Context) error {
	for _, rules := range []string{firstRules, secondRules} {
		if _, err := s.delayer.ApplyProcessors(ctx, "rules.yaml", rules); err != nil {
			return err
		}
	}
	for _, series := range sampleSeries {
		_, err := s.delayer.Schedule(ctx, series.subject, []byte(`{"format":"pdf"}`),
			client.ID(series.id), client.Cron(series.cron), client.InZone(series.zone))
		if err != nil {
			return err
		}
	}
	if err := s.delayer.Pause(ctx, "mail.offer"); err != nil {
		return err
	}
	if err := s.scheduleReminders(ctx); err != nil {
		return err
	}
	return s.publishMistakes()
}

func (s shop) scheduleReminders(ctx context.Context) error {
	var last *client.Future
	for i := range reminders {
		number := i + 1
		due := randomDueTime()
		subject := reminderSubjects[i%len(reminderSubjects)]
		tags := []string{regions[i%len(regions)]}
		// Every 60th message is part of a newsletter, which makes a peak in about six hours.
		if number%60 == 0 {
			due = time.Now().Add(6 * time.Hour).Truncate(time.Hour).Add(rand.N(30 * time.Minute))
			subject = "mail.newsletter"
			tags = append(tags, "newsletter")
		}
		customer := randomCustomer()
		tags = append(tags, customerTag(customer))

		msg := &nats.Msg{
			Subject: subject,
			Header:  nats.Header{"Content-Type": {"application/json"}},
			Data: fmt.Appendf(nil, `{"customer":%d,"template":%q,"items":[{"sku":"A-%d","quantity":%d}]}`,
				customer, subject, 100+rand.N(900), 1+rand.N(3)),
		}
		id := fmt.Sprint("reminder-", number)
		future, err := s.delayer.ScheduleMsgAsync(msg, client.At(due), client.ID(id), client.Tags(tags...))
		if err != nil {
			return err
		}
		last = future
	}
	_, err := last.Wait(ctx)
	return err
}

// randomDueTime returns due times that thin out over a week, and are most frequent around 13:00.
func randomDueTime() time.Time {
	for {
		due := time.Now().Add(time.Duration(rand.ExpFloat64() * float64(50*time.Hour)))
		hour := float64(due.Hour()) + float64(due.Minute())/60
		likelihood := 0.6 + 0.4*math.Cos((hour-13)/24*2*math.Pi)
		if rand.Float64() <= likelihood {
			return due
		}
	}
}

// publishMistakes publishes messages with bad headers, which become dead letters. The client would
// refuse them, so it publishes them directly, as a program without the client might.
func (s shop) publishMistakes() error {
	mistakes := []nats.Header{
		{header.In: {"15"}},
		{header.At: {"03/04/2027"}},
		{"Delayer-Inn": {"1h"}},
	}
	for i, headers := range mistakes {
		invoice := 7001 + i
		headers.Set(header.ID, fmt.Sprint("invoice-", invoice))
		body := fmt.Appendf(nil, `{"invoice":%d}`, invoice)
		msg := &nats.Msg{Subject: "delay.billing.retry", Header: headers, Data: body}
		if err := s.conn.PublishMsg(msg); err != nil {
			return err
		}
	}
	return nil
}
