package checkpoint

import (
	"context"
	"fmt"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// floor is a partition's oldest manifest, or one at position 0 if that is not of this log.
func floor(ctx context.Context, log *jetstream.Log, partition int) (codec.Manifest, error) {
	m, err := readerOf(log, partition).oldest(ctx)
	if err != nil || m.Position == 0 {
		return codec.Manifest{}, err
	}
	if inLog, err := log.Has(ctx, m.Position, m.Stamp); !inLog {
		return codec.Manifest{}, err
	}
	return m.Manifest, nil
}

// Cut takes off the front of the log what no partition needs. Each keeps the record that was its last.
func Cut(ctx context.Context, log *jetstream.Log) error {
	before := ^uint64(0)
	for partition := range log.Partitions() {
		m, err := floor(ctx, log, partition)
		if m.Position == 0 {
			return err
		}
		if before = min(before, m.Position); m.LastRecord > 0 {
			before = min(before, m.LastRecord)
		}
	}
	return log.Cut(ctx, before)
}

// MakeRoom takes out of the log what one partition does not need, wherever that lies.
func MakeRoom(ctx context.Context, log *jetstream.Log, partition int) error {
	m, err := floor(ctx, log, partition)
	if m.Position == 0 {
		return err
	}
	return log.CutPartition(ctx, partition, m.Position, m.LastRecord)
}

// ErrCut matches follow.ErrChanged.
var ErrCut = fmt.Errorf("may have been cut past what this instance had read, as if it %w", follow.ErrChanged)

// Uncut fails with ErrCut if the log may have lost a partition's messages after a sequence.
func Uncut(ctx context.Context, log *jetstream.Log, partition int, after uint64) error {
	m, err := readerOf(log, partition).oldest(ctx)
	if err == nil && m.Position > after {
		return ErrCut
	}
	return err
}
