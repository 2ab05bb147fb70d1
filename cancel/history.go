package cancel

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

// This file reads the cancel records back. They are a second copy of the log's cancels, which matters
// when the log has lost its end.

// NewestCancel returns the log time and the partition of about the newest cancel that the bucket knows of.
// The time is zero if there is none. partitionOf returns the partition of a subject.
func (b *Bucket) NewestCancel(
	ctx context.Context, partitionOf func(subject string) int,
) (logTime int64, partition int, _ error) {
	progressKeys := b.kv.Root + progressPrefix
	progress, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Query{LastOn: progressKeys + "*"})
	if err != nil {
		return 0, 0, err
	}
	newest, err := b.newestRecord(ctx, progress.Seq)
	if err != nil {
		return 0, 0, err
	}
	if record, err := DecodeRecord(newest.Data); err == nil {
		return record.Time.UnixNano(), partitionOf(record.Subject), nil
	}

	// The cancel records have expired, but a progress key stays. It has the time just before a cancel.
	logTime, timeErr := strconv.ParseInt(string(progress.Data), 10, 64)
	partition, partitionErr := strconv.Atoi(strings.TrimPrefix(progress.Subject, progressKeys))
	if timeErr == nil && partitionErr == nil {
		return logTime + 1, partition, nil
	}
	return 0, 0, nil
}

// newestRecord returns the last cancel record in the bucket, which is expected near a sequence. It does not
// ask the server for the last, because the server would go through every key to answer.
func (b *Bucket) newestRecord(ctx context.Context, near uint64) (follow.StoredMessage, error) {
	var newest follow.StoredMessage
	for back := uint64(16); newest.Seq == 0; back *= 16 {
		var err error
		newest, err = b.nextRecord(ctx, near-min(back, near))
		if err != nil || newest.Seq == 0 && back >= near {
			return newest, err
		}
	}
	for step := uint64(1); step > 0; {
		later, err := b.nextRecord(ctx, newest.Seq+step)
		switch {
		case err != nil:
			return later, err
		case later.Seq == 0:
			step /= 2
		default:
			newest = later
			step *= 2
		}
	}
	return newest, nil
}

func (b *Bucket) nextRecord(ctx context.Context, from uint64) (follow.StoredMessage, error) {
	return follow.Get(ctx, b.js, b.kv.Stream, follow.Query{NextOn: b.recordKeys(), Seq: from})
}

func (b *Bucket) recordKeys() string { return b.kv.Root + recordPrefix + ">" }

// RecordsSince yields the cancel records that were stored from a time on, in that order. It leaves out
// values that cannot be decoded.
func (b *Bucket) RecordsSince(ctx context.Context, since time.Time) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		isEarlier := func(stored time.Time) bool { return stored.Before(since) }
		_, msg, err := follow.Around(ctx, b.js, b.kv.Stream, b.recordKeys(), isEarlier)
		for err == nil && msg.Seq != 0 {
			record, decodeErr := DecodeRecord(msg.Data)
			if decodeErr == nil && !yield(record, nil) {
				return
			}
			msg, err = b.nextRecord(ctx, msg.Seq+1)
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}
