package main

import (
	"context"
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// lateness is how long after its due time the target stream stored each message of a batch.
type lateness struct{ micros *hdrhistogram.Histogram }

func (l lateness) millis(percentile float64) float64 {
	return float64(l.micros.ValueAtPercentile(percentile)) / 1000
}

func (l lateness) first() time.Duration { return time.Duration(l.micros.Min()) * time.Microsecond }
func (l lateness) last() time.Duration  { return time.Duration(l.micros.Max()) * time.Microsecond }

// audit waits for a batch to be delivered, and requires each message once and none early.
func (s *stage) audit(ctx context.Context, b *batch) (lateness, error) {
	l := newLateness()
	return l, s.auditInto(ctx, b, func(job) lateness { return l })
}

func newLateness() lateness { return lateness{hdrhistogram.New(1, runTimeout.Microseconds(), 4)} }

func (s *stage) auditInto(ctx context.Context, b *batch, into func(job) lateness) error {
	if err := s.awaitStored(ctx, b); err != nil {
		return err
	}
	consumer, err := s.target.CreateConsumer(ctx, natsjs.ConsumerConfig{
		FilterSubject: b.filter(), AckPolicy: natsjs.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(natsjs.PullMaxMessages(window))
	if err != nil {
		return err
	}
	defer messages.Stop()
	seen := make([]bool, b.count)
	for range b.count {
		msg, err := messages.Next(natsjs.NextContext(ctx))
		if err != nil {
			return err
		}
		stored, err := msg.Metadata()
		if err != nil {
			return err
		}
		j := b.jobOf(msg.Data())
		late := stored.Timestamp.Sub(j.due())
		if seen[j.number] || late < 0 {
			return fmt.Errorf("%s came twice, or early (%s late)", j.id(), late)
		}
		seen[j.number] = true
		if err := into(j).micros.RecordValue(late.Microseconds()); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) awaitStored(ctx context.Context, b *batch) error {
	if err := sleepUntil(ctx, job{b, b.count}.due()); err != nil {
		return err
	}
	stored := 0
	err := poll(ctx, "the deliveries", func() error {
		ctx, stop := context.WithTimeout(ctx, 5*time.Second)
		defer stop()
		info, err := s.target.Info(ctx, natsjs.WithSubjectFilter(b.filter()))
		if err != nil {
			return err
		}
		stored = 0
		for _, count := range info.State.Subjects {
			stored += int(count)
		}
		if stored < b.count {
			return fmt.Errorf("%d of %d are stored", stored, b.count)
		}
		return nil
	})
	if stored > b.count {
		return fmt.Errorf("%d messages are stored, of %d", stored, b.count)
	}
	return err
}
