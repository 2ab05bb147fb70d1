package main

import (
	"context"
	"os"
	"time"
)

// restart is the time from starting the scheduler's process to its first overdue delivery.
func (s *stage) restart(ctx context.Context, p resident) (time.Duration, error) {
	probe := &batch{name: "probe", count: 1, start: time.Now().Add(3 * time.Second)}
	if err := p.submit(ctx, probe.jobs); err != nil {
		return 0, err
	}
	p.holder().stop(os.Interrupt)
	if err := sleepUntil(ctx, probe.start); err != nil {
		return 0, err
	}
	// From here on, lateness counts from the start. The audit refuses a delivery from before it.
	probe.start = time.Now()
	if err := p.holder().start(ctx); err != nil {
		return 0, err
	}
	late, err := s.audit(ctx, probe)
	return late.last(), err
}

// restartAfter schedules messages and cancels all but 20, to show whether a restart costs what is
// pending or what ever was.
func restartAfter(count int, m metric) func(context.Context, *stage) (figures, error) {
	const left = 20
	return func(ctx context.Context, s *stage) (figures, error) {
		d, _ := s.peer.(delayer)
		b := farAhead(count)
		if _, err := rate(ctx, d, count, count, func() error { return d.submit(ctx, b.jobs) }); err != nil {
			return nil, err
		}
		// Those left are spread evenly, so that they pin as much of what was stored as they can.
		others := b.where(func(j job) bool { return j.number%(count/left) != 0 })
		if _, err := rate(ctx, d, count-left, left, func() error { return d.cancelAll(ctx, others) }); err != nil {
			return nil, err
		}
		if _, err := d.awaitRecords(ctx, count-left); err != nil {
			return nil, err
		}
		if err := sleepUntil(ctx, time.Now().Add(restTime)); err != nil {
			return nil, err
		}
		took, err := s.restart(ctx, d)
		return figures{m: took.Seconds() * 1000}, err
	}
}
