package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/sidecar"
)

const (
	tourTimeout = time.Minute
	tourSubject = "orders.timeout"
	// raceSize is how many cancels race against their messages' due times.
	raceSize = 1000
)

// Report is what the tour observed.
type Report struct {
	// Arrived has the deliveries of the first part, in their order.
	Arrived []Arrival
	Race    RaceReport
}

// Arrival is a delivered message.
type Arrival struct {
	ID     string  `json:"id"`
	Body   string  `json:"body"`
	LateMS float64 `json:"late_ms"`
}

// RaceReport compares the answers to the racing cancels with what was delivered.
type RaceReport struct {
	Cancelled        int     `json:"cancelled"`
	CancelledArrived int     `json:"cancelled_but_arrived"`
	TooLate          int     `json:"too_late"`
	TooLateArrived   int     `json:"too_late_and_arrived"`
	MedianLateMS     float64 `json:"median_late_ms"`
}

// Tour schedules, cancels and moves a few messages, and then races many cancels against due times.
// It describes each step on narration. The report is nil if the tour failed before the race.
func Tour(ctx context.Context, narration io.Writer, logger *slog.Logger) (*Report, error) {
	ctx, stop := context.WithTimeout(ctx, tourTimeout)
	defer stop()
	t := &tour{narration: narration, arrivals: make(chan Arrival, 2*raceSize)}
	err := withDeployment(ctx, logger, []sidecar.Config{{}}, t.play)
	return t.report, err
}

// tour is the state of one Tour. It belongs to the goroutine that calls play, except that the
// subscription's goroutine sends to arrivals.
type tour struct {
	narration io.Writer
	arrivals  chan Arrival
	delayer   *client.Client
	report    *Report
}

func (t *tour) play(ctx context.Context, conn *nats.Conn, delayer *client.Client) error {
	t.delayer = delayer
	if _, err := conn.Subscribe(tourSubject, t.receive); err != nil {
		return err
	}
	t.say("A nats-server and a sidecar are running at %s.", conn.ConnectedUrl())
	arrived, err := t.threeOrders(ctx)
	if err != nil {
		return err
	}
	race, err := t.race(ctx)
	t.report = &Report{Arrived: arrived, Race: race}
	return err
}

func (t *tour) say(format string, args ...any) {
	_, _ = fmt.Fprintf(t.narration, format+"\n", args...)
}

func (t *tour) receive(msg *nats.Msg) {
	// The sidecar wrote this header, so it is valid.
	due, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(header.Due))
	t.arrivals <- Arrival{
		ID:     msg.Header.Get(header.ID),
		Body:   string(msg.Data),
		LateMS: time.Since(due).Seconds() * 1000,
	}
}

func (t *tour) nextArrival(ctx context.Context) (Arrival, error) {
	select {
	case arrival := <-t.arrivals:
		return arrival, nil
	case <-ctx.Done():
		return Arrival{}, fmt.Errorf("waiting for a delivery: %w", ctx.Err())
	}
}

// threeOrders schedules three order timeouts. It cancels the second, moves the third, and cancels
// the first after its delivery, which is too late.
func (t *tour) threeOrders(ctx context.Context) ([]Arrival, error) {
	t.say("\nThree orders, each with a timeout on %s:", tourSubject)
	for i, delay := range []time.Duration{time.Second, time.Second, time.Hour} {
		order := 41 + i
		body := fmt.Appendf(nil, `{"order":%d}`, order)
		if _, err := t.delayer.Schedule(ctx, tourSubject, body, client.ID(orderID(order)), client.In(delay)); err != nil {
			return nil, err
		}
		t.say("  schedule  %s  in %s", orderID(order), display.Duration(delay))
	}
	if err := t.cancel(ctx, "order-42"); err != nil {
		return nil, err
	}
	result, err := t.delayer.Move(ctx, tourSubject, "order-43", client.In(1500*time.Millisecond))
	if err != nil {
		return nil, err
	}
	t.say("  move      order-43  to 1.5s from now -> %s", result)

	var arrived []Arrival
	for {
		arrival, err := t.nextArrival(ctx)
		if err != nil {
			return nil, err
		}
		t.say("  arrived   %s  %s  %.1f ms late", arrival.ID, arrival.Body, arrival.LateMS)
		arrived = append(arrived, arrival)
		if arrival.ID == "order-43" {
			return arrived, t.cancel(ctx, "order-41")
		}
	}
}

func (t *tour) cancel(ctx context.Context, id string) error {
	result, err := t.delayer.Cancel(ctx, tourSubject, id)
	if err != nil {
		return err
	}
	t.say("  cancel    %s  -> %s", id, result)
	return nil
}

// race cancels messages close to their due times, and checks each answer against what arrives.
func (t *tour) race(ctx context.Context) (RaceReport, error) {
	t.say("\n%d more, each cancelled within 5 ms of its due time:", raceSize)
	answers := make([]client.Result, raceSize)
	start := time.Now().Add(500 * time.Millisecond)
	var racers errgroup.Group
	for i := range answers {
		due := start.Add(time.Duration(i) * time.Millisecond)
		cancelAt := due.Add(time.Duration(i%11-5) * time.Millisecond)
		racers.Go(func() error {
			answer, err := t.scheduleAndCancel(ctx, strconv.Itoa(i), due, cancelAt)
			answers[i] = answer
			return err
		})
	}
	if err := racers.Wait(); err != nil {
		return RaceReport{}, err
	}

	report, err := t.compareWithArrivals(ctx, answers)
	if err != nil {
		return RaceReport{}, err
	}
	t.say("  cancelled %4d, of which %d arrived", report.Cancelled, report.CancelledArrived)
	t.say("  too_late  %4d, of which %d arrived, a median of %.1f ms late",
		report.TooLate, report.TooLateArrived, report.MedianLateMS)
	if report.CancelledArrived != 0 || report.TooLateArrived != report.TooLate {
		return report, errors.New("the answer to a cancel did not match what was delivered")
	}
	t.say("\nEvery answer was true.")
	return report, nil
}

func (t *tour) scheduleAndCancel(ctx context.Context, id string, due, cancelAt time.Time) (client.Result, error) {
	if _, err := t.delayer.Schedule(ctx, tourSubject, nil, client.ID(id), client.At(due)); err != nil {
		return "", err
	}
	wait.Sleep(ctx, time.Until(cancelAt))
	return t.delayer.Cancel(ctx, tourSubject, id)
}

// compareWithArrivals reads every delivery of the race. A message's ID is its position in answers.
func (t *tour) compareWithArrivals(ctx context.Context, answers []client.Result) (RaceReport, error) {
	// A subject's messages are delivered in order, so nothing can arrive after this message.
	const lastID = "last"
	_, err := t.delayer.Schedule(ctx, tourSubject, nil, client.ID(lastID), client.In(10*time.Millisecond))
	if err != nil {
		return RaceReport{}, err
	}
	arrived := map[client.Result]int{}
	var lateness []float64
	for {
		arrival, err := t.nextArrival(ctx)
		if err != nil {
			return RaceReport{}, err
		}
		lateness = append(lateness, arrival.LateMS)
		if arrival.ID == lastID {
			break
		}
		position, err := strconv.Atoi(arrival.ID)
		if err != nil {
			return RaceReport{}, fmt.Errorf("message %q arrived, and is not part of the race", arrival.ID)
		}
		arrived[answers[position]]++
	}

	answered := map[client.Result]int{}
	for _, answer := range answers {
		answered[answer]++
	}
	slices.Sort(lateness)
	return RaceReport{
		Cancelled:        answered[client.Cancelled],
		CancelledArrived: arrived[client.Cancelled],
		TooLate:          answered[client.TooLate],
		TooLateArrived:   arrived[client.TooLate],
		MedianLateMS:     lateness[len(lateness)/2],
	}, nil
}
