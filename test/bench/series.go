package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	seriesCount  = 100_000
	tickInterval = 5 * time.Second
	// By settledTick the history of endings is full. The figures of the last tick are held against that one's.
	settledTick, lastTick = 25, 50
)

// ticking has series in a time zone tick together, and measures each tick as a burst.
func ticking(ctx context.Context, s *stage) (figures, error) {
	d, _ := s.peer.(delayer)
	first := s.burstStart().Truncate(tickInterval).Add(tickInterval)
	b := &batch{name: "series", count: seriesCount, start: first}
	if err := d.publishAll(ctx, b.jobs, func(j job) *nats.Msg {
		h := scheduleHeader(j)
		h.Set("Delayer-Cron", "*/5 * * * * *")
		h.Set("Delayer-Time-Zone", "Europe/Berlin")
		return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: h}
	}); err != nil {
		return nil, err
	}
	if err := awaitDue(ctx, first); err != nil {
		return nil, err
	}
	var rates, memory, disk []float64
	for tick := range lastTick {
		b.start = first.Add(time.Duration(tick) * tickInterval)
		rate, err := d.tickRate(ctx, b)
		if err != nil {
			return nil, fmt.Errorf("tick %d: %w", tick+1, err)
		}
		used, err := s.usage(d)
		if err != nil {
			return nil, err
		}
		rates, memory, disk = append(rates, rate), append(memory, used.holder/1e6), append(disk, used.disk/1e6)
	}
	around := func(values []float64, tick int) float64 {
		return median(slices.Sorted(slices.Values(values[tick-10 : tick])))
	}
	return figures{
		tickRate:      median(slices.Sorted(slices.Values(rates))),
		settledMemory: around(memory, settledTick), lastMemory: around(memory, lastTick),
		settledDisk: around(disk, settledTick), lastDisk: around(disk, lastTick),
	}, nil
}

// tickRate requires one message for each series and none early, and empties the target for the next tick.
func (d delayer) tickRate(ctx context.Context, b *batch) (float64, error) {
	if err := sleepUntil(ctx, b.start.Add(tickInterval*4/5)); err != nil {
		return 0, err
	}
	info, err := d.target.Info(ctx)
	if err != nil {
		return 0, err
	}
	if state := info.State; state.Msgs != seriesCount || state.FirstTime.Before(b.start) {
		return 0, fmt.Errorf("%d messages are stored, the first %s after the tick", state.Msgs, state.FirstTime.Sub(b.start))
	}
	return seriesCount / info.State.LastTime.Sub(b.start).Seconds(), d.target.Purge(ctx)
}

// emptied purges what a burst has left in the target.
func emptied(ctx context.Context, s *stage) (figures, error) {
	return figures{}, s.target.Purge(ctx)
}

// pausedBacklog has 1M messages come due on paused subjects, beside a steady flow on others.
func pausedBacklog(ctx context.Context, s *stage) (figures, error) {
	d, _ := s.peer.(delayer)
	b := &batch{name: "held", count: 1_000_000, start: time.Now()}
	pattern := `{"subject":"` + b.filter() + `"}`
	if err := d.expect(ctx, "pause", pattern, `"result":"paused"`); err != nil {
		return nil, err
	}
	f, err := backlog{holder: pausedMemory}.hold(ctx, s, d, b)
	if err != nil {
		return nil, err
	}
	late, err := s.runSteady(ctx, "steady", 1000)
	if err != nil {
		return nil, err
	}
	// From here on, lateness counts from the resume. The audit refuses a delivery from before it.
	f[pausedP99], b.start = late.millis(99), time.Now()
	if err := d.expect(ctx, "resume", pattern, `"result":"resumed"`); err != nil {
		return nil, err
	}
	late, err = s.audit(ctx, b)
	f[resumedRate] = float64(b.count) / late.last().Seconds()
	return f, err
}
