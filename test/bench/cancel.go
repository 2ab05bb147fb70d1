package main

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// cancels schedules 120,000 messages, cancels 20,000 with an answer each, and the rest by header.
func cancels(ctx context.Context, s *stage) (f figures, err error) {
	const count, answered = 120_000, 20_000
	b, f := farAhead(count), figures{}
	if p, isPlain := s.peer.(plain); isPlain {
		started := time.Now()
		err := p.store(ctx, b.jobs)
		return figures{scheduleRate: count / time.Since(started).Seconds()}, err
	}
	p, _ := s.peer.(scheduler)
	s.profile(ctx, "-schedule", 2)
	if f[scheduleRate], err = rate(ctx, p, count, count, func() error { return p.submit(ctx, b.jobs) }); err != nil {
		return nil, err
	}
	s.profile(ctx, "-answered", 1)
	f[answeredRate], err = rate(ctx, p, answered, count-answered, func() error { return callAll(ctx, b.between(0, answered), p.cancel) })
	r, byHeader := p.(resident)
	if !byHeader || err != nil {
		return f, err
	}
	// Records are written behind the cancels, and the answered ones' are not the header's work.
	d, records := p.(delayer)
	if records {
		if _, err := d.awaitRecords(ctx, answered); err != nil {
			return nil, err
		}
	}
	s.profile(ctx, "-header", 1)
	started := time.Now()
	f[cancelRate], err = rate(ctx, p, count-answered, 0, func() error { return r.cancelAll(ctx, b.between(answered, count)) })
	if !records || err != nil {
		return f, err
	}
	recorded, err := d.awaitRecords(ctx, count)
	f[recordedRate] = (count - answered) / recorded.Sub(started).Seconds()
	return f, err
}

// awaitRecords returns the time at which the bucket had a number of records of cancels.
func (d delayer) awaitRecords(ctx context.Context, want int) (time.Time, error) {
	bucket, err := d.js.Stream(ctx, "KV_DELAYER_CANCEL")
	if err != nil {
		return time.Time{}, err
	}
	for {
		asked := time.Now()
		count, err := countRecords(ctx, bucket, want)
		if err != nil || count >= want {
			return asked, err
		}
		if sleepUntil(ctx, asked.Add(20*time.Millisecond)) != nil {
			return asked, fmt.Errorf("waiting for the records of cancels: about %d of %d are there", count, want)
		}
	}
}

// countRecords counts the bucket's few other keys too while that stays below what is wanted,
// because only the count of all keys is cheap.
func countRecords(ctx context.Context, bucket natsjs.Stream, want int) (int, error) {
	info, err := bucket.Info(ctx)
	if err != nil {
		return 0, err
	}
	if keys := int(info.State.NumSubjects); keys < want {
		return keys, nil
	}
	consumer, err := bucket.CreateConsumer(ctx, natsjs.ConsumerConfig{
		FilterSubject: "$KV.DELAYER_CANCEL.cancelled.>", AckPolicy: natsjs.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, err
	}
	records := consumer.CachedInfo()
	return int(records.NumPending), bucket.DeleteConsumer(ctx, records.Name)
}
