package jetstream

import (
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/follow"
)

// ErrReaderBehind means that a sidecar has yet to read what was to be cut.
var ErrReaderBehind = errors.New("a sidecar is still reading that part of the log")

// Cut takes everything before a sequence off the front of the log.
func (l *Log) Cut(ctx context.Context, before uint64) error {
	if err := l.checkReaders(ctx, before); err != nil {
		return err
	}
	return purgeBefore(ctx, l.stream, "", before)
}

// CutPartition takes out one partition's messages before a position, all but the record that the
// fence needs. It is far slower than Cut, but waits for no other partition.
func (l *Log) CutPartition(ctx context.Context, partition int, position, lastRecord uint64) error {
	if err := l.checkReaders(ctx, position); err != nil {
		return err
	}
	names := l.layout.Names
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

func (l *Log) checkReaders(ctx context.Context, before uint64) (err error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	consumers := l.stream.ListConsumers(ctx)
	for c := range consumers.Info() {
		if c.Config.Description == follow.Description && c.NumPending > 0 && c.Delivered.Stream+1 < before {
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
