package tracker_test

import (
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/tracker"
)

// This example schedules two messages, cancels one, and delivers the other. The sequences and times
// would normally come from a log, such as a JetStream stream.
func Example() {
	t := tracker.New(tracker.Options{})
	start := time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)

	for _, entry := range []tracker.Entry{
		{Seq: 1, Time: start, Subject: "timeouts", ID: "order-1", Due: start.Add(10 * time.Minute)},
		{Seq: 2, Time: start, Subject: "timeouts", ID: "order-2", Due: start.Add(15 * time.Minute)},
		{Seq: 3, Time: start, Subject: "timeouts", Cancel: "order-1"},
	} {
		for _, cancel := range must(t.ApplyEntry(entry)).Cancels {
			fmt.Println(cancel.ID, "is", cancel.Result)
		}
	}

	// A real sender would sleep until this time.
	now, _ := t.NextDue()
	fmt.Println("the next message is due at", now.Format(time.Kitchen))

	release := tracker.Record{Seq: 4, Time: now}
	for _, message := range t.Due(now, 100) {
		release.Releases = append(release.Releases, message.Seq)
	}
	settle := tracker.Record{Seq: 5, Time: now}
	for _, message := range must(t.ApplyRecord(release)).Released {
		fmt.Println("sending", message.ID)
		settle.Settles = append(settle.Settles, tracker.Settle{Seq: message.Seq, Outcome: tracker.Accepted})
	}
	must(t.ApplyRecord(settle))

	fmt.Println("order-2 is", must(t.Get("timeouts", "order-2")).State)
	// Output:
	// order-1 is cancelled
	// the next message is due at 3:15PM
	// sending order-2
	// order-2 is delivered
}

// A cancel that meets a message in flight is decided when the message is settled.
func Example_cancelInFlight() {
	t := tracker.New(tracker.Options{})
	now := time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)

	must(t.ApplyEntry(tracker.Entry{Seq: 1, Time: now, Subject: "timeouts", ID: "order-1", Due: now}))
	must(t.ApplyRecord(tracker.Record{Seq: 2, Time: now, Releases: []uint64{1}}))

	effects := must(t.ApplyEntry(tracker.Entry{Seq: 3, Time: now, Subject: "timeouts", Cancel: "order-1"}))
	fmt.Println("results before the settle:", len(effects.Cancels))

	refused := []tracker.Settle{{Seq: 1, Outcome: tracker.Refused}}
	effects = must(t.ApplyRecord(tracker.Record{Seq: 4, Time: now, Settles: refused}))
	fmt.Println("after the target has refused:", effects.Cancels[0].Result)
	// Output:
	// results before the settle: 0
	// after the target has refused: cancelled
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
