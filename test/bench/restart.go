package main

import (
	"context"
	"os"
	"time"
)

// timeRestart stops the scheduler's process until a message is overdue. It returns the time from
// starting the process again to the delivery of that message.
func timeRestart(ctx context.Context, bed *testbed, p natsScheduler) (time.Duration, error) {
	probe := &batch{name: "probe", count: 1, start: time.Now().Add(3 * time.Second)}
	if err := p.submit(ctx, probe.jobs); err != nil {
		return 0, err
	}
	p.process().stop(os.Interrupt)
	if err := sleepUntil(ctx, probe.start); err != nil {
		return 0, err
	}
	// Lateness now counts from the restart, so the audit fails if the message left before it.
	probe.start = time.Now()
	if err := p.process().start(ctx); err != nil {
		return 0, err
	}
	late, err := audit(ctx, bed.target, probe)
	return late.most(), err
}

// restartAfterCancels schedules messages, cancels all but 20, and measures a restart. That shows
// whether a restart's cost depends on what is pending, or on all that was ever scheduled.
func restartAfterCancels(count int, m metric) measurement {
	const left = 20
	return func(ctx context.Context, bed *testbed) (figures, error) {
		d, _ := bed.peer.(delayer)
		b := dueTomorrow(count)
		if err := scheduleAll(ctx, d, b); err != nil {
			return nil, err
		}
		// The messages that are left are spread evenly, so that they keep as many pages alive as they can.
		others := b.where(func(j job) bool { return j.number%(count/left) != 0 })
		if err := d.cancelAll(ctx, others); err != nil {
			return nil, err
		}
		if err := expectPending(ctx, d, left); err != nil {
			return nil, err
		}
		if _, err := d.awaitCancelRecords(ctx, count-left); err != nil {
			return nil, err
		}
		if err := sleepUntil(ctx, time.Now().Add(restTime)); err != nil {
			return nil, err
		}
		took, err := timeRestart(ctx, bed, d)
		return figures{m: millis(took)}, err
	}
}
