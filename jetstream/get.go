package jetstream

import (
	"context"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

// Last is the sequence of a target's newest entry or, with no target, of the partition's newest
// message. The stream's leader answers, so whatever was acknowledged before is at or below it.
func (l *Log) Last(ctx context.Context, partition int, target string) (uint64, error) {
	if target == "" {
		return l.lastOn(ctx, l.layout.Names.InPartition(partition, ">"))
	}
	return l.lastOn(ctx, l.layout.Names.InPartition(partition, entryToken+"."+target))
}

// LastRecord is the sequence of a partition's newest record.
func (l *Log) LastRecord(ctx context.Context, partition int) (uint64, error) {
	return l.lastOn(ctx, l.layout.Names.InPartition(partition, recordToken))
}

func (l *Log) lastOn(ctx context.Context, subject string) (uint64, error) {
	stored, err := follow.Get(ctx, l.js, l.Name(), follow.Which{LastOn: subject})
	return stored.Seq, err
}

// Has reports whether the log has a message with this sequence and timestamp.
func (l *Log) Has(ctx context.Context, seq uint64, stamp int64) (bool, error) {
	stored, err := follow.Get(ctx, l.js, l.Name(), follow.Which{Seq: seq})
	return stored.Seq == seq && stored.Time.UnixNano() == stamp, err
}

// End is the sequence of the log's newest message.
func (l *Log) End(ctx context.Context) (uint64, error) {
	info, err := follow.Info(ctx, l.js, l.Name())
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}
