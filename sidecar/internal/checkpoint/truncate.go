package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// Truncator removes the front of the log once pruning has made it needless. An instance has one,
// which runs on its own goroutine.
type Truncator struct {
	streams   Streams
	interval  time.Duration
	logger    *slog.Logger
	requested wait.Signal
	missing   missingByPartition
}

// NewTruncator returns a truncator that works at most once in each interval.
func NewTruncator(streams Streams, interval time.Duration, logger *slog.Logger) *Truncator {
	return &Truncator{streams: streams, interval: interval, logger: logger, requested: wait.NewSignal()}
}

// request asks for a truncation soon. Any goroutine may call it.
func (t *Truncator) request() { t.requested.Raise() }

// Run truncates the log after each request, until the context ends.
func (t *Truncator) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.requested:
		}
		err := t.streams.truncate(ctx, t.missing.put)
		stall.Work{Failure: "cannot truncate the log, so it keeps growing"}.NoteRefusal(ctx, err)
		if err != nil {
			t.logger.Debug("the log was not truncated; trying again", "error", err)
			t.request()
		}
		wait.Sleep(ctx, t.interval)
	}
}

// lowWatermark returns a partition's oldest manifest, past which its log must not be truncated. If
// that manifest does not belong to this log, it returns one with position 0.
func (s Streams) lowWatermark(ctx context.Context, partition int) (codec.Manifest, error) {
	oldest, err := s.quietReader(partition).oldestManifest(ctx)
	if err != nil || oldest.Position == 0 {
		return codec.Manifest{}, err
	}
	if inLog, err := s.Log.Has(ctx, oldest.Position, oldest.Timestamp); !inLog {
		return codec.Manifest{}, err
	}
	return oldest.Manifest, nil
}

// CoveredUpTo returns the timestamp up to which a partition's newest checkpoint covers this log. It returns
// zero if that checkpoint is unreadable, or ahead of the log.
func (s Streams) CoveredUpTo(ctx context.Context, partition int) (timestamp int64, _ error) {
	newest, _, err := s.quietReader(partition).newestManifest(ctx)
	if newest == nil || newest.Position == 0 {
		return 0, err
	}
	if inLog, err := s.Log.Has(ctx, newest.Position, newest.Timestamp); !inLog {
		return 0, err
	}
	return newest.Timestamp, nil
}

// truncate removes the front of the log, up to the first message that some partition needs. Each
// partition keeps the last record before its low watermark, because the fence compares with it.
//
// If the log may have the only copy of some bodies, truncate removes nothing, and calls onMissing.
func (s Streams) truncate(ctx context.Context, onMissing func(partition int, files []string)) error {
	watermarks := make([]codec.Manifest, s.Log.Partitions())
	err := wait.FewAtATime(s.Log.Partitions(), func(partition int) (err error) {
		watermarks[partition], err = s.lowWatermark(ctx, partition)
		return err
	})
	firstNeeded := uint64(math.MaxUint64)
	for _, m := range watermarks {
		if m.Position == 0 {
			return err
		}
		firstNeeded = min(firstNeeded, m.Position)
		if m.LastRecord > 0 {
			firstNeeded = min(firstNeeded, m.LastRecord)
		}
	}
	logStart, err := s.Log.Start(ctx)
	if err != nil || logStart >= firstNeeded {
		return err
	}

	missing := make([][]string, s.Log.Partitions())
	err = wait.FewAtATime(s.Log.Partitions(), func(partition int) (err error) {
		missing[partition], err = s.missingFiles(ctx, partition, logStart)
		return err
	})
	if err != nil {
		return err
	}
	var refusal error
	for partition, files := range missing {
		if len(files) > 0 {
			onMissing(partition, files)
			refusal = errPagesMissing
		}
	}
	if refusal != nil {
		return refusal
	}
	return s.truncateBefore(ctx, firstNeeded, func(before uint64) error { return s.Log.Truncate(ctx, before) })
}

var errSourcesBehind = errors.New("the log has not yet been compared with the sources that far")

// truncateBefore calls truncate with the given sequence, or with an earlier one that the sources still need. In
// that case it returns an error, so that the rest is tried again.
func (s Streams) truncateBefore(ctx context.Context, before uint64, truncate func(before uint64) error) error {
	if s.BeforeTruncation != nil {
		if err := s.BeforeTruncation(ctx); err != nil {
			return err
		}
	}
	if s.SourcesNeed == nil {
		return truncate(before)
	}
	needed, err := s.SourcesNeed(ctx)
	if err != nil {
		return err
	}
	if needed >= before {
		return truncate(before)
	}
	return errors.Join(truncate(needed), errSourcesBehind)
}

// truncatePartition removes the messages that one partition no longer needs, wherever in the log they are.
//
// If the log may have the only copy of some bodies, it removes nothing, and returns the files that lack
// them. Nobody needs the bodies of emptyFiles.
func (s Streams) truncatePartition(ctx context.Context, partition int, emptyFiles []string) (missing []string, _ error) {
	m, err := s.lowWatermark(ctx, partition)
	if m.Position == 0 {
		return nil, err
	}
	logStart, err := s.Log.Start(ctx)
	if err != nil {
		return nil, err
	}
	missing, err = s.missingFiles(ctx, partition, logStart)
	if err != nil {
		return nil, err
	}
	missing = slices.DeleteFunc(missing, func(file string) bool { return slices.Contains(emptyFiles, file) })
	if len(missing) > 0 {
		return missing, errPagesMissing
	}
	return nil, s.truncateBefore(ctx, m.Position, func(before uint64) error {
		return s.Log.TruncatePartition(ctx, partition, before, min(before, m.LastRecord))
	})
}

// ErrTruncated means that the log may have lost messages that a partition has not read. It matches
// follow.ErrChanged.
var ErrTruncated = fmt.Errorf("may have been truncated past what this instance had read, as if it %w", follow.ErrChanged)

// RequireNotTruncated fails with ErrTruncated if the log may have lost a partition's messages after a sequence.
func (s Streams) RequireNotTruncated(ctx context.Context, partition int, after uint64) error {
	oldest, err := s.quietReader(partition).oldestManifest(ctx)
	if err == nil && oldest.Position > after {
		return ErrTruncated
	}
	return err
}
