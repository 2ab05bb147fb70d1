package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

// ErrReaderBehind means that a sidecar has yet to read what was to be cut.
var ErrReaderBehind = errors.New("a sidecar is still reading that part of the log")

// Cut takes everything before a sequence off the front of the log.
func (l *Log) Cut(ctx context.Context, before uint64) error {
	if err := l.checkCut(ctx, before, ""); err != nil {
		return err
	}
	return purgeBefore(ctx, l.stream, "", before)
}

// CutPartition takes out one partition's messages before a position, all but the record that the
// fence needs. It is far slower than Cut, but waits for no other partition.
func (l *Log) CutPartition(ctx context.Context, partition int, position, lastRecord uint64) error {
	names := l.layout.Names
	if err := l.checkCut(ctx, position, names.InPartition(partition, ">")); err != nil {
		return err
	}
	err := errors.Join(
		purgeBefore(ctx, l.stream, names.InPartition(partition, entryToken+".>"), position),
		purgeBefore(ctx, l.stream, names.InPartition(partition, everyToken), position),
		purgeBefore(ctx, l.stream, names.InPartition(partition, recordToken), lastRecord),
	)
	if partition == 0 {
		err = errors.Join(err, purgeBefore(ctx, l.stream, names.Publish(">"), position))
	}
	return err
}

// checkCut fails unless the pages are as safe as the log, and each reader of the filter, if one is
// given, is past the sequence.
func (l *Log) checkCut(ctx context.Context, before uint64, filter string) (err error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	for _, pages := range []pageStream{l.bodies, l.index} {
		info, err := pages.Info(ctx)
		if err != nil {
			return fmt.Errorf("stream %s: %w", pages.name, err)
		}
		if err := l.CheckPages(&info.Config); err != nil {
			return err
		}
	}
	consumers := l.stream.ListConsumers(ctx)
	for c := range consumers.Info() {
		filters := slices.Concat(c.Config.FilterSubjects, []string{c.Config.FilterSubject})
		reads := filter == "" || filters[0] == "" || slices.Contains(filters, filter)
		if reads && c.Config.Description == follow.Description && c.NumPending > 0 && c.Delivered.Stream+1 < before {
			err = ErrReaderBehind
		}
	}
	return errors.Join(err, consumers.Err())
}

func purgeBefore(ctx context.Context, stream natsjs.Stream, filter string, before uint64) error {
	// A purge up to 0 would take everything.
	if before <= 1 {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	if err := stream.Purge(ctx, natsjs.WithPurgeSubject(filter), natsjs.WithPurgeSequence(before)); err != nil {
		return fmt.Errorf("cutting stream %s: %w", stream.CachedInfo().Config.Name, err)
	}
	return nil
}
