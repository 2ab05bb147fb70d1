package service

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/jetstream"
)

// firstConfirmTimeout limits the first attempt to confirm a leader, and each later attempt gets twice
// as long. It is short because a request can be lost with no election, as on a route that breaks.
const firstConfirmTimeout = time.Second

// leaders makes sure that a read is not answered by a leader that has been replaced. Such a leader
// answers for up to 10 s, without what the others have stored since. Call one of its methods just
// before the read. A deployment with one replica has no other leader, and there they cost nothing.
//
// It is safe for concurrent use.
type leaders struct {
	log         *jetstream.Log
	logCheck    *leaderCheck
	bucketCheck *leaderCheck
}

func newLeaders(log *jetstream.Log, bucket *cancel.Bucket, bucketName string) *leaders {
	l := &leaders{log: log, logCheck: newLeaderCheck("stream "+log.Name(), log.ConfirmLeader)}
	l.bucketCheck = newLeaderCheck("bucket "+bucketName, func(ctx context.Context) error {
		err := bucket.ConfirmLeader(ctx)
		if api.IsFull(err) {
			// Blocks must be readable when there is no room. The log's answer still shows that this
			// instance is not cut off.
			return l.confirmLog(ctx)
		}
		return err
	})
	return l
}

// confirmLog returns nil if the log's leader has every entry that was acknowledged before the call.
func (l *leaders) confirmLog(ctx context.Context) error {
	if !l.log.Replicated() {
		return nil
	}
	return l.logCheck.confirm(ctx)
}

// confirmBucket is like confirmLog, for the blocks in the cancellation bucket.
func (l *leaders) confirmBucket(ctx context.Context) error {
	if !l.log.Replicated() {
		return nil
	}
	return l.bucketCheck.confirm(ctx)
}

// last is Log.Last, from a leader that has been confirmed.
func (l *leaders) last(ctx context.Context, partition int, target string) (uint64, error) {
	if err := l.confirmLog(ctx); err != nil {
		return 0, err
	}
	return l.log.Last(ctx, partition, target)
}

// leaderCheck confirms the leader of one stream. It makes one attempt at a time, and an attempt counts
// for every call that came before it began. So a list of all partitions costs two attempts or so.
type leaderCheck struct {
	stream  string
	attempt func(context.Context) error
	// begun counts the attempts.
	begun atomic.Uint64
	// turn is a lock whose wait can be given up. It guards passed.
	turn chan struct{}
	// passed is the number of the last attempt that succeeded.
	passed uint64
}

func newLeaderCheck(stream string, attempt func(context.Context) error) *leaderCheck {
	return &leaderCheck{stream: stream, attempt: attempt, turn: make(chan struct{}, 1)}
}

// confirm returns nil once an attempt that began after this call has succeeded.
func (c *leaderCheck) confirm(ctx context.Context) error {
	tooEarly := c.begun.Load()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return c.failure(ctx.Err())
	}
	for timeout := firstConfirmTimeout; c.passed <= tooEarly; timeout *= 2 {
		err := c.attemptWithin(ctx, timeout)
		attemptTimedOut := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		if err != nil && !attemptTimedOut {
			return c.failure(err)
		}
	}
	return nil
}

// attemptWithin makes one attempt. The caller has the turn.
func (c *leaderCheck) attemptWithin(ctx context.Context, timeout time.Duration) error {
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	number := c.begun.Add(1)
	err := c.attempt(ctx)
	if err == nil {
		c.passed = number
	}
	return err
}

func (c *leaderCheck) failure(cause error) error {
	return &api.Error{
		Status: api.Unavailable,
		Code:   api.NoLeader,
		Text: fmt.Sprintf("%s has no leader that a majority of its replicas follows, so a read could be out of date "+
			"(%v); try again, or connect to another server", c.stream, cause),
	}
}
