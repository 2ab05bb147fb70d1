package main

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// cancels schedules 120,000 messages, cancels 20,000 with an answer each, and cancels the rest by
// header. Each step is timed until the scheduler's own count of pending messages agrees.
func cancels(ctx context.Context, bed *testbed) (figures, error) {
	const count, answered = 120_000, 20_000
	b := dueTomorrow(count)
	if p, isPlain := bed.peer.(plain); isPlain {
		started := time.Now()
		err := p.store(ctx, b.jobs)
		return figures{scheduleRate: rateSince(started, count)}, err
	}
	p, _ := bed.peer.(scheduler)
	f := figures{}

	bed.profile(ctx, "-schedule", 2)
	started := time.Now()
	if err := scheduleAll(ctx, p, b); err != nil {
		return nil, err
	}
	f[scheduleRate] = rateSince(started, count)

	bed.profile(ctx, "-answered", 1)
	started = time.Now()
	if err := callAll(ctx, b.between(0, answered), p.cancel); err != nil {
		return nil, err
	}
	if err := expectPending(ctx, p, count-answered); err != nil {
		return nil, err
	}
	f[answeredRate] = rateSince(started, answered)

	byHeader, cancelsByHeader := p.(natsScheduler)
	if !cancelsByHeader {
		return f, nil
	}
	// delayer writes cancel records in the background. Those of the answered cancels must not count
	// against the cancels by header.
	d, isDelayer := p.(delayer)
	if isDelayer {
		if _, err := d.awaitCancelRecords(ctx, answered); err != nil {
			return nil, err
		}
	}
	bed.profile(ctx, "-header", 1)
	started = time.Now()
	if err := byHeader.cancelAll(ctx, b.between(answered, count)); err != nil {
		return nil, err
	}
	if err := expectPending(ctx, p, 0); err != nil {
		return nil, err
	}
	f[cancelRate] = rateSince(started, count-answered)
	if !isDelayer {
		return f, nil
	}
	recorded, err := d.awaitCancelRecords(ctx, count)
	f[recordedRate] = (count - answered) / recorded.Sub(started).Seconds()
	return f, err
}

// awaitCancelRecords waits until the bucket has a number of cancel records, and returns that time.
func (d delayer) awaitCancelRecords(ctx context.Context, want int) (time.Time, error) {
	bucket, err := d.bed.js.Stream(ctx, "KV_DELAYER_CANCEL")
	if err != nil {
		return time.Time{}, err
	}
	for {
		asked := time.Now()
		count, err := countCancelRecords(ctx, bucket, want)
		if err != nil || count >= want {
			return asked, err
		}
		if sleepUntil(ctx, asked.Add(20*time.Millisecond)) != nil {
			return asked, fmt.Errorf("waiting for the cancel records: about %d of %d are there", count, want)
		}
	}
}

// countCancelRecords counts the bucket's cancel records. Only the count of all keys is cheap, so a
// result below the wanted number includes the bucket's few other keys.
func countCancelRecords(ctx context.Context, bucket natsjs.Stream, want int) (int, error) {
	info, err := bucket.Info(ctx)
	if err != nil {
		return 0, err
	}
	if keys := int(info.State.NumSubjects); keys < want {
		return keys, nil
	}
	consumer, err := createReader(ctx, bucket, "$KV.DELAYER_CANCEL.cancelled.>")
	if err != nil {
		return 0, err
	}
	records := consumer.CachedInfo()
	return int(records.NumPending), bucket.DeleteConsumer(ctx, records.Name)
}
