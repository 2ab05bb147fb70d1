package client_test

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
)

// connect returns a connection to the test server, and a client that uses it.
func connect() (*nats.Conn, *client.Client) {
	conn, err := nats.Connect(serverURL)
	check(err)
	delayer, err := client.New(conn)
	check(err)
	return conn, delayer
}

func Example() {
	ctx := context.Background()
	conn, err := nats.Connect(serverURL)
	check(err)
	defer conn.Close()
	delayer, err := client.New(conn)
	check(err)

	// An order times out in 15 minutes.
	_, err = delayer.Schedule(ctx, "orders.timeout", []byte(`{"order":42}`),
		client.In(15*time.Minute), client.ID("order-42"))
	check(err)

	// The order is paid, so cancel the timeout.
	result, err := delayer.Cancel(ctx, "orders.timeout", "order-42")
	check(err)
	fmt.Println(result)
	// Output: cancelled
}

func ExampleClient_Move() {
	ctx := context.Background()
	conn, delayer := connect()
	defer conn.Close()
	reports, err := conn.SubscribeSync("reports.build")
	check(err)

	nextWeek := time.Now().AddDate(0, 0, 7)
	receipt, err := delayer.Schedule(ctx, "reports.build", []byte("weekly"), client.At(nextWeek))
	check(err)

	// Send it now instead. The message has no ID of its own, so use the one in the receipt.
	result, err := delayer.Move(ctx, "reports.build", receipt.ID, client.In(0))
	check(err)

	msg, err := reports.NextMsg(time.Minute)
	check(err)
	fmt.Println(result, string(msg.Data))
	// Output: moved weekly
}

func ExampleClient_ScheduleAsync() {
	ctx := context.Background()
	conn, delayer := connect()
	defer conn.Close()

	var futures []*client.Future
	for user := range 1000 {
		future, err := delayer.ScheduleAsync("mail.offer", fmt.Append(nil, user),
			client.In(24*time.Hour), client.Tags("spring-sale"))
		check(err)
		futures = append(futures, future)
	}
	for _, future := range futures {
		_, err := future.Wait(ctx)
		check(err)
	}

	// The sale is called off, so cancel its messages on every subject.
	result, err := delayer.CancelTag(ctx, "", "spring-sale")
	check(err)
	fmt.Println(result.Cancelled, result.Result)
	// Output: 1000 cancelled
}

func ExampleClient_Get() {
	ctx := context.Background()
	conn, delayer := connect()
	defer conn.Close()

	// Scheduling the same ID again replaces the pending message, which makes a debounce.
	first, err := delayer.Schedule(ctx, "search.reindex", nil, client.In(time.Hour), client.ID("doc-7"))
	check(err)
	_, err = delayer.Schedule(ctx, "search.reindex", nil, client.In(time.Hour), client.ID("doc-7"))
	check(err)

	// The ID now names the second message. The first can still be found by its sequence.
	for _, id := range []string{fmt.Sprint("#", first.Seq), "doc-7"} {
		message, err := delayer.Get(ctx, "search.reindex", id)
		check(err)
		fmt.Println(message.State)
	}
	// Output:
	// replaced
	// pending
}

func ExampleClient_List() {
	ctx := context.Background()
	conn, delayer := connect()
	defer conn.Close()
	for id, days := range map[string]int{"renew": 30, "welcome": 1, "tips": 7} {
		due := time.Now().AddDate(0, 0, days)
		_, err := delayer.Schedule(ctx, "reminders."+id, nil, client.At(due), client.ID(id))
		check(err)
	}

	for message, err := range delayer.List(ctx, client.OnSubject("reminders.>")) {
		check(err)
		fmt.Println(message.ID)
	}
	// Output:
	// welcome
	// tips
	// renew
}

func ExampleCron() {
	ctx := context.Background()
	conn, delayer := connect()
	defer conn.Close()

	// Deliver at 9:00 in Berlin on each weekday, ten times in all.
	_, err := delayer.Schedule(ctx, "digest.send", nil,
		client.ID("team-7"), client.Cron("0 9 * * MON-FRI"), client.InZone("Europe/Berlin"), client.Count(10))
	check(err)

	message, err := delayer.Get(ctx, "digest.send", "team-7")
	check(err)
	fmt.Println(message.State, "with", message.Series.Left, "runs left")

	// Cancelling the series' ID ends the series.
	result, err := delayer.Cancel(ctx, "digest.send", "team-7")
	check(err)
	fmt.Println(result)
	// Output:
	// pending with 10 runs left
	// cancelled
}

// The runs stay at 9:00 local time when daylight saving time begins.
func ExampleNextRuns() {
	friday := time.Date(2027, time.March, 26, 12, 0, 0, 0, time.UTC)
	runs, err := client.NextRuns("0 9 * * *", "Europe/Berlin", friday, 2)
	check(err)
	for _, run := range runs {
		fmt.Println(run.Format(time.RFC3339))
	}
	// Output:
	// 2027-03-27T09:00:00+01:00
	// 2027-03-28T09:00:00+02:00
}
