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
	return readStored(ctx, target, b, func(j job, stored time.Time) error {
		return histogramOf(j).micros.RecordValue(stored.Sub(j.due()).Microseconds())
	})
}

// readStored calls visit with the time at which the target stored each message of a batch. It fails
// if a message is there twice, early, or although it was cancelled.
func readStored(ctx context.Context, target natsjs.Stream, b *batch, visit func(job, time.Time) error) error {
	consumer, err := createReader(ctx, target, b.filter())
	if err != nil {
		return err
	}
	if stored := int(consumer.CachedInfo().NumPending); stored > b.kept() {
		return fmt.Errorf("%d messages are stored, but only %d were to be delivered", stored, b.kept())
	}
	messages, err := consumer.Messages(natsjs.PullMaxMessages(b.window()))
	if err != nil {
		return err
	}
	defer messages.Stop()
	seen := make([]bool, b.count)
	for range b.kept() {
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
		if j.isCancelled() {
			return fmt.Errorf("%s was stored, although it was cancelled", j.id())
		}
		seen[j.number] = true
		if err := visit(j, stored.Timestamp); err != nil {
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
	return poll(ctx, "the deliveries", func() error {
		stored, _, err := countStored(ctx, target, b.filter())
		if err == nil && stored < b.kept() {
			return fmt.Errorf("%d of %d are stored", stored, b.kept())
		}
		return err
	})
}

// countStored returns how many messages the target has on some subjects, and how many it has ever
// stored on any subject. Its cost grows with the number of subjects that match.
func countStored(ctx context.Context, target natsjs.Stream, filter string) (matching, ever int, _ error) {
	ctx, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	info, err := target.Info(ctx, natsjs.WithSubjectFilter(filter))
	if err != nil {
		return 0, 0, err
	}
	for _, count := range info.State.Subjects {
		matching += int(count)
	}
	return matching, int(info.State.LastSeq), nil
}
