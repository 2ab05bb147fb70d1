package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	offerPatience = 100 * time.Millisecond
	appendTimeout = time.Second
)

// Offer publishes an encoded record to follow the partition's record at the sequence after, and asks
// for no acknowledgement: reading it back is the proof. It returns how long to wait for that before
// calling Append.
func (l *Log) Offer(partition int, after uint64, record []byte) (patience time.Duration) {
	// A cluster may refuse a record that closely follows another, and only Append would hear of it.
	if l.replicated || l.js.Conn().PublishMsg(&nats.Msg{
		Subject: l.layout.Names.InPartition(partition, recordToken), Data: record,
		Header: nats.Header{natsjs.ExpectedLastSubjSeqHeader: {strconv.FormatUint(after, 10)}},
	}) != nil {
		return 0
	}
	return offerPatience
}

// Append offers an encoded record to follow the partition's record at the sequence after, again and
// again, until the context ends or some record has taken that place. Only one can, so repeating is
// safe. Which one did, the caller learns by reading the log. trouble hears of each other failure.
//
// It fails only if the log no longer has the record that this one was to follow.
func (l *Log) Append(ctx context.Context, partition int, after uint64, record []byte, trouble func(error)) error {
	subject := l.layout.Names.InPartition(partition, recordToken)
	backoff := wait.Backoff{Min: time.Millisecond, Max: 250 * time.Millisecond}
	for {
		taken, err := l.try(ctx, subject, after, record)
		if errors.Is(err, follow.ErrChanged) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			trouble(err)
		}
		if taken || !backoff.Sleep(ctx) {
			return nil
		}
	}
}

func (l *Log) try(ctx context.Context, subject string, after uint64, record []byte) (taken bool, err error) {
	ctx, stop := context.WithTimeout(ctx, appendTimeout)
	defer stop()
	_, err = l.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: record},
		natsjs.WithExpectLastSequencePerSubject(after), natsjs.WithRetryAttempts(0))

	var refusal *natsjs.APIError
	switch {
	case !errors.As(err, &refusal):
		return err == nil, err
	case refusal.ErrorCode == provision.ErrCodeInFlight:
		return false, nil
	case refusal.ErrorCode != natsjs.JSErrCodeStreamWrongLastSequence:
		return false, err
	}
	last, err := l.lastOn(ctx, subject)
	if err == nil && last < after {
		return false, fmt.Errorf("stream %s %w", l.layout.Names.LogStream(), follow.ErrChanged)
	}
	return last > after, err
}
