package main

import (
	"context"
	"errors"
	"time"
)

type workload struct {
	name string
	run  func(context.Context, *stage, peer) (figures, error)
}

var workloads = []workload{{"steady", steady}, {"burst", burst}}

// steady schedules 1,000 messages a second for 10 s, each due 2 s later.
func steady(ctx context.Context, s *stage, p peer) (figures, error) {
	const count, interval, delay = 10_000, time.Millisecond, 2 * time.Second
	s.profile(ctx, "steady", p, 12)
	start := time.Now()
	for i := range count {
		j := job{number: i, due: start.Add(time.Duration(i) * interval)}
		if err := sleepUntil(ctx, j.due); err != nil {
			return nil, err
		}
		if p.schedules() {
			j.due = j.due.Add(delay)
		}
		if err := s.publish(p.message(j)); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.flush(ctx), sleepUntil(ctx, time.Now().Add(delay))); err != nil {
		return nil, err
	}
	late, err := s.lateness(ctx, count)
	if err != nil {
		return nil, err
	}
	return figures{
		steadyMedian: float64(late.ValueAtPercentile(50)) / 1000,
		steadyP99:    float64(late.ValueAtPercentile(99)) / 1000,
	}, nil
}

// burst has 100,000 messages come due at one instant.
func burst(ctx context.Context, s *stage, p peer) (figures, error) {
	const count, lead = 100_000, 6 * time.Second
	due := time.Now()
	if p.schedules() {
		due = due.Add(lead)
	}
	for i := range count {
		if err := s.publish(p.message(job{number: i, due: due})); err != nil {
			return nil, err
		}
	}
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	if p.schedules() && time.Until(due) < time.Second {
		return nil, errors.New("scheduling ran into the due time; the machine is too busy to measure on")
	}
	if err := sleepUntil(ctx, due); err != nil {
		return nil, err
	}
	s.profile(ctx, "burst", p, 2)
	late, err := s.lateness(ctx, count)
	if err != nil {
		return nil, err
	}
	return figures{burstRate: count / (float64(late.Max()) / 1e6), burstFirst: float64(late.Min()) / 1000}, nil
}
