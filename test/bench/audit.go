package main

import (
	"context"
	"fmt"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// lateness is a histogram of how long after their due times the target stream stored some messages.
type lateness struct{ micros *hdrhistogram.Histogram }

func newLateness() lateness { return lateness{hdrhistogram.New(1, runTimeout.Microseconds(), 4)} }

// millis returns a percentile, in milliseconds.
func (l lateness) millis(percentile float64) float64 {
	return float64(l.micros.ValueAtPercentile(percentile)) / 1000
}

func (l lateness) least() time.Duration { return time.Duration(l.micros.Min()) * time.Microsecond }
func (l lateness) most() time.Duration  { return time.Duration(l.micros.Max()) * time.Microsecond }

// audit waits until a batch is delivered, and returns its lateness. It fails unless the target has
// each message exactly once, and none early.
func audit(ctx context.Context, target natsjs.Stream, b *batch) (lateness, error) {
	all := newLateness()
	return all, auditInto(ctx, target, b, func(job) lateness { return all })
}

// auditInto is like audit, but counts each message in the histogram that histogramOf chooses.
func auditInto(ctx context.Context, target natsjs.Stream, b *batch, histogramOf func(job) lateness) error {
	if err := awaitStored(ctx, target, b); err != nil {
		return err
	}
	consumer, err := createReader(ctx, target, b.filter())
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(natsjs.PullMaxMessages(publishesInFlight))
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
		if seen[j.number] {
			return fmt.Errorf("%s was stored twice", j.id())
		}
		if late < 0 {
			return fmt.Errorf("%s was stored %s early", j.id(), -late)
		}
		seen[j.number] = true
		if err := histogramOf(j).micros.RecordValue(late.Microseconds()); err != nil {
			return err
		}
	}
	return nil
}

// createReader creates the cheapest consumer that can read some subjects of a stream.
func createReader(ctx context.Context, stream natsjs.Stream, filter string) (natsjs.Consumer, error) {
	return stream.CreateConsumer(ctx, natsjs.ConsumerConfig{
		FilterSubject: filter,
		AckPolicy:     natsjs.AckNonePolicy,
		MemoryStorage: true,
		Replicas:      1,
	})
}

// awaitStored waits until the target has as many messages of a batch as the batch has.
func awaitStored(ctx context.Context, target natsjs.Stream, b *batch) error {
	afterLast := job{batch: b, number: b.count}
	if err := sleepUntil(ctx, afterLast.due()); err != nil {
		return err
	}
	stored := 0
	err := poll(ctx, "the deliveries", func() error {
		ctx, stop := context.WithTimeout(ctx, 5*time.Second)
		defer stop()
		info, err := target.Info(ctx, natsjs.WithSubjectFilter(b.filter()))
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
		return fmt.Errorf("%d messages are stored, but only %d were scheduled", stored, b.count)
	}
	return err
}
