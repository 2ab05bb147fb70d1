package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/tracker"
)

// Survey fills in what a reading has of the partitions, the dead letters and the sources. It asks no other instance.
func (s *Service) Survey(ctx context.Context, r *metrics.Reading) {
	var group sync.WaitGroup
	reports, errs := make([]*statusReport, s.Log.Partitions()), make([]error, s.Log.Partitions())
	for number := range reports {
		if partition, _ := s.Partition(number); partition != nil {
			group.Go(func() { reports[number], errs[number] = s.statusOf(ctx, number, partition) })
		}
	}
	group.Go(func() {
		if count, err := s.deadLetters(ctx); err == nil {
			r.DeadLetters = &count
		}
	})
	group.Go(func() { r.Sources, _ = s.Log.SourceStates(ctx) }) // if the log does not answer, the partitions say so
	group.Wait()

	problems := sourceProblems(r.Sources)
	r.Backlog = &metrics.Backlog{}
	for number, report := range reports {
		switch {
		case report == nil || isElsewhere(errs[number]):
			continue
		case errs[number] != nil:
			r.Backlog, problems = nil, append(problems, errs[number].Error())
		case r.Backlog != nil:
			s.addToBacklog(r.Backlog, report)
		}
		problems = append(problems, report.Problems...)
	}
	slices.Sort(problems)
	r.Problems += len(slices.Compact(problems))
}

func (s *Service) addToBacklog(b *metrics.Backlog, r *statusReport) {
	if b.Lag = max(b.Lag, r.Lag); r.Owner != s.Instance {
		return
	}
	stats := &r.Stats
	b.Pending, b.Overdue, b.Paused, b.Refusing = b.Pending+stats.Pending, b.Overdue+stats.Overdue, b.Paused+stats.Paused, b.Refusing+stats.Refusing
	b.Pauses, b.IndexUsage = max(b.Pauses, len(r.Pauses)), max(b.IndexUsage, r.IndexUsage)
	if stats.OldestDue != tracker.Never {
		b.OldestOverdue = max(b.OldestOverdue, time.Duration(s.Now()-stats.OldestDue))
	}
}

func (s *Service) deadLetters(ctx context.Context) (uint64, error) {
	stream, err := s.JetStream.Stream(ctx, s.Names.DeadStream())
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().State.Msgs, nil
}
