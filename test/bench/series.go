package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	seriesCount  = 100_000
	tickInterval = 5 * time.Second
	// By earlyTick the history is full, so memory and disk should not grow from there to lastTick.
	earlyTick = 25
	lastTick  = 50
)

// tickingSeries has many series in a time zone tick together, and measures each tick as a burst.
func tickingSeries(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	first := burstStart(bed).Truncate(tickInterval).Add(tickInterval)
	b := &batch{name: "series", count: seriesCount, start: first}
	if err := bed.publishAll(ctx, b.jobs, seriesMessage); err != nil {
		return nil, err
	}
	if err := awaitDue(ctx, first); err != nil {
		return nil, err
	}
	var rates, memory, disk []float64
	for tick := range lastTick {
		rate, err := measureTick(ctx, bed, first.Add(time.Duration(tick)*tickInterval))
		if err != nil {
			return nil, fmt.Errorf("tick %d: %w", tick+1, err)
		}
		used, err := measureUsage(bed, d)
		if err != nil {
			return nil, err
		}
		rates = append(rates, rate)
		memory = append(memory, used.schedulerMemory/1e6)
		disk = append(disk, used.disk/1e6)
	}
	tenUpTo := func(values []float64, tick int) float64 { return median(values[tick-10 : tick]) }
	return figures{
		tickRate:    median(rates),
		earlyMemory: tenUpTo(memory, earlyTick),
		lastMemory:  tenUpTo(memory, lastTick),
		earlyDisk:   tenUpTo(disk, earlyTick),
		lastDisk:    tenUpTo(disk, lastTick),
	}, nil
}

func seriesMessage(j job) *nats.Msg {
	h := scheduleHeader(j)
	h.Set("Delayer-Cron", "*/5 * * * * *")
	h.Set("Delayer-Time-Zone", "Europe/Berlin")
	return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: h}
}

// measureTick returns the rate of one tick's deliveries, and empties the target for the next tick.
// It fails unless there is one message for each series, and none is early.
func measureTick(ctx context.Context, bed *testbed, tick time.Time) (float64, error) {
	if err := sleepUntil(ctx, tick.Add(tickInterval*4/5)); err != nil {
		return 0, err
	}
	info, err := bed.target.Info(ctx)
	if err != nil {
		return 0, err
	}
	state := info.State
	if state.Msgs != seriesCount || state.FirstTime.Before(tick) {
		return 0, fmt.Errorf("%d messages are stored, the first %s after the tick", state.Msgs, state.FirstTime.Sub(tick))
	}
	return seriesCount / state.LastTime.Sub(tick).Seconds(), bed.target.Purge(ctx)
}
