package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	demoSubject = "orders.timeout"
	raceSize    = 1000
)

// story schedules three order timeouts, cancels one and moves another.
func (d *demoRun) story(ctx context.Context) error {
	d.say("\nThree orders, each with a timeout on %s:", demoSubject)
	for i, delay := range []time.Duration{time.Second, time.Second, time.Hour} {
		id := fmt.Sprintf("order-%d", 41+i)
		if _, err := d.client.Schedule(ctx, demoSubject, fmt.Appendf(nil, `{"order":%d}`, 41+i), client.ID(id), client.In(delay)); err != nil {
			return err
		}
		d.say("  schedule  %s  in %s", id, brief(delay))
	}
	cancel := func(id string) error {
		result, err := d.client.Cancel(ctx, demoSubject, id)
		if err == nil {
			d.say("  cancel    %s  -> %s", id, result)
		}
		return err
	}
	if err := cancel("order-42"); err != nil {
		return err
	}
	result, err := d.client.Move(ctx, demoSubject, "order-43", client.In(1500*time.Millisecond))
	if err != nil {
		return err
	}
	d.say("  move      order-43  to 1.5s from now -> %s", result)
	for last := ""; last != "order-43"; {
		a, err := d.next(ctx)
		if err != nil {
			return err
		}
		d.say("  arrived   %s  %s  %.1f ms late", a.ID, a.Body, a.LateMS)
		d.report.Arrived, last = append(d.report.Arrived, a), a.ID
	}
	return cancel("order-41")
}

type raceReport struct {
	Cancelled        int     `json:"cancelled"`
	CancelledArrived int     `json:"cancelled_but_arrived"`
	TooLate          int     `json:"too_late"`
	TooLateArrived   int     `json:"too_late_and_arrived"`
	MedianLateMS     float64 `json:"median_late_ms"`
}

// race cancels messages around their due times, and holds each answer against what arrived.
func (d *demoRun) race(ctx context.Context) error {
	d.say("\n%d more, each cancelled within 5 ms of its due time:", raceSize)
	results := make([]client.Result, raceSize)
	start := time.Now().Add(500 * time.Millisecond)
	var racers errgroup.Group
	for i := range results {
		racers.Go(func() (err error) {
			id, due := strconv.Itoa(i), start.Add(time.Duration(i)*time.Millisecond)
			if _, err = d.client.Schedule(ctx, demoSubject, nil, client.ID(id), client.At(due)); err == nil {
				wait.Sleep(ctx, time.Until(due)+time.Duration(i%11-5)*time.Millisecond)
				results[i], err = d.client.Cancel(ctx, demoSubject, id)
			}
			return err
		})
	}
	if err := racers.Wait(); err != nil {
		return err
	}
	// A subject's messages leave in order, so nothing can follow this one.
	if _, err := d.client.Schedule(ctx, demoSubject, nil, client.ID("last"), client.In(10*time.Millisecond)); err != nil {
		return err
	}
	arrived, late := map[client.Result]int{}, []float64{}
	for {
		a, err := d.next(ctx)
		if err != nil {
			return err
		}
		late = append(late, a.LateMS)
		i, err := strconv.Atoi(a.ID)
		if err != nil {
			break
		}
		arrived[results[i]]++
	}
	answered := map[client.Result]int{}
	for _, result := range results {
		answered[result]++
	}
	slices.Sort(late)
	r := raceReport{answered[client.Cancelled], arrived[client.Cancelled], answered[client.TooLate], arrived[client.TooLate], late[len(late)/2]}
	d.report.Race = r
	d.say("  cancelled %4d, of which %d arrived", r.Cancelled, r.CancelledArrived)
	d.say("  too_late  %4d, of which %d arrived, a median of %.1f ms late", r.TooLate, r.TooLateArrived, r.MedianLateMS)
	if r.CancelledArrived != 0 || r.TooLateArrived != r.TooLate {
		return errors.New("an answer was not true")
	}
	d.say("\nEvery answer was true.")
	return nil
}
