package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// Every record is published with the sequence of the partition's record that it must follow, and the
// server stores it only if that record is still the newest. This is the fence: of two owners that
// write at the same place, only one succeeds. It also makes it safe to publish a record twice.

// readBackTimeout is how long a record may take to come back from the log, before it is published
// again with an acknowledgement.
const readBackTimeout = 100 * time.Millisecond

// AppendNoAck publishes an encoded record, to follow the partition's record at the sequence after.
// It asks for no acknowledgement, because the caller reads the log and will see the record there.
//
// It returns how long the caller should wait for the record before calling AppendWithAck. The result
// is zero if nothing was published.
func (l *Log) AppendNoAck(partition int, after uint64, record []byte) time.Duration {
	// A cluster may refuse a record that closely follows another record. Only a publish with an
	// acknowledgement would learn of the refusal.
	if l.Replicated() {
		return 0
	}
	err := l.js.Conn().PublishMsg(&nats.Msg{
		Subject: l.recordSubject(partition),
		Header:  nats.Header{natsjs.ExpectedLastSubjSeqHeader: {strconv.FormatUint(after, 10)}},
		Data:    record,
	})
	if err != nil {
		return 0
	}
	return readBackTimeout
}

// AppendWithAck publishes an encoded record, to follow the partition's record at the sequence after.
// It retries until some record has taken that place, or until the context ends, and returns nil in
// both cases. The caller learns from the log whether the record was its own or a rival's. onError is
// called when an attempt fails for any reason other than a rival's write or the end of the context.
//
// AppendWithAck returns an error only if the log no longer has the record at after. That error
// matches follow.ErrChanged.
func (l *Log) AppendWithAck(ctx context.Context, partition int, after uint64, record []byte, onError func(error)) error {
	subject := l.recordSubject(partition)
	backoff := wait.Backoff{Min: time.Millisecond, Max: election.Interval}
	for {
		placeTaken, err := l.tryAppend(ctx, subject, after, record)
		if errors.Is(err, follow.ErrChanged) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			onError(err)
		}
		if placeTaken {
			return nil
		}
		if !backoff.Sleep(ctx) {
			return nil
		}
	}
}

// tryAppend publishes a record once. It reports whether this record or another now follows the
// record at the sequence after.
func (l *Log) tryAppend(ctx context.Context, subject string, after uint64, record []byte) (placeTaken bool, err error) {
	ctx, stop := context.WithTimeout(ctx, attemptTimeout)
	defer stop()
	_, err = election.Resend(ctx, l.js, l.Name(), func(ctx context.Context) (*natsjs.PubAck, error) {
		return l.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: record},
			natsjs.WithExpectLastSequencePerSubject(after), natsjs.WithRetryAttempts(0))
	})
	if err == nil {
		return true, nil
	}

	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false, err
	}
	if refusal.ErrorCode == provision.ErrCodeInFlight {
		// The cluster has not yet decided on an earlier publish. The next attempt will find out.
		return false, nil
	}
	if refusal.ErrorCode != natsjs.JSErrCodeStreamWrongLastSequence {
		return false, err
	}

	// The newest record is not the expected one. Either a record has followed it, or the log has
	// lost it.
	last, err := l.lastOn(ctx, subject)
	if err != nil {
		return false, err
	}
	if last < after {
		return false, fmt.Errorf("stream %s %w", l.Name(), follow.ErrChanged)
	}
	return last > after, nil
}
