package deadstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Scheduler puts retried messages in the log. The command does that through a client, and the
// sidecar does it directly. For each letter, a Store calls Check, then PendingDue if the message
// has an ID, and then Schedule. The store's timeout does not apply to these calls.
//
// The subject of each message is its target, without the deployment's prefix.
type Scheduler interface {
	// Check returns the message's ID, which may be empty, or the reason that it cannot be scheduled.
	Check(ctx context.Context, msg *nats.Msg) (id string, err error)
	// PendingDue returns the due time of the pending message with an ID, or zero if there is none.
	PendingDue(ctx context.Context, target, id string) (time.Time, error)
	// Schedule returns once the log has stored the message.
	Schedule(ctx context.Context, msg *nats.Msg) error
}

// Retry schedules a dead letter again, and then removes it. The letter is never removed before its
// message is scheduled, so after an error at least one of the two exists.
func (s *Store) Retry(ctx context.Context, letter Letter, repair deadletter.Repair, scheduler Scheduler) error {
	msg, err := prepare(ctx, letter, repair, scheduler)
	if err != nil {
		return err
	}
	if err := scheduler.Schedule(ctx, msg); err != nil {
		return err
	}
	return s.delete(ctx, letter.Seq)
}

// prepare builds the message that retries a letter. It returns an error if the message would only
// become a dead letter again or expire, or if a message with the same ID is pending.
func prepare(ctx context.Context, letter Letter, repair deadletter.Repair, scheduler Scheduler) (*nats.Msg, error) {
	msg, err := letter.RetryMsg(repair, letter.Seq, letter.Time)
	if err != nil {
		return nil, err
	}
	id, err := scheduler.Check(ctx, msg)
	if err != nil {
		return nil, err
	}
	if err := deadletter.CheckNotExpired(msg.Header, time.Now()); err != nil {
		return nil, err
	}
	pendingDue := func() (time.Time, error) { return scheduler.PendingDue(ctx, msg.Subject, id) }
	if err := repair.CheckSameID(id, pendingDue); err != nil {
		return nil, err
	}
	return msg, nil
}

// BulkRetry selects the dead letters for one call of RetryMatching, and says how to retry them.
type BulkRetry struct {
	Pattern string
	// Code, if given, selects only the letters with this error code.
	Code string
	// After and UpTo select the sequences above After, up to and including UpTo. Zero for UpTo means
	// the end of the stream when the store was opened. So a retry that becomes a dead letter again
	// is not retried a second time.
	After, UpTo uint64
	Repair      deadletter.Repair
	// DryRun counts and checks the letters, and changes nothing.
	DryRun bool
	// TimeLimit is how long the call may work before it returns with a cursor.
	TimeLimit time.Duration
}

// RetryMatching retries the selected dead letters, oldest first. A letter that cannot be retried
// stays in the stream, and the reply gives the reason. If the time runs out, the reply's Next is
// the last sequence that was looked at, in decimal.
func (s *Store) RetryMatching(ctx context.Context, bulk BulkRetry, scheduler Scheduler) (api.BulkReply, error) {
	reply := api.BulkReply{UpTo: bulk.UpTo}
	if reply.UpTo == 0 {
		reply.UpTo = s.opened.LastSeq
	}
	after := bulk.After
	started := time.Now()
	for time.Since(started) < bulk.TimeLimit {
		letter, err := s.firstFrom(ctx, bulk.Pattern, after+1)
		if errors.Is(err, ErrNotFound) {
			return reply, nil
		}
		if err != nil {
			return reply, err
		}
		if letter.Seq > reply.UpTo {
			return reply, nil
		}
		after = letter.Seq
		if bulk.Code != "" && letter.Code != bulk.Code {
			continue
		}

		reply.Matched++
		msg, err := prepare(ctx, letter, bulk.Repair, scheduler)
		if err != nil {
			noteStays(&reply, letter, err)
			continue
		}
		if bulk.DryRun {
			continue
		}
		err = scheduler.Schedule(ctx, msg)
		// A refusal of this one message, as for its size, would stop every later call at the same letter.
		if _, isRefusal := errors.AsType[*problem.Error](err); isRefusal {
			noteStays(&reply, letter, err)
			continue
		}
		if err != nil {
			return reply, fmt.Errorf("dead letter %d stays, and those after it: %w", letter.Seq, err)
		}
		if err := s.delete(ctx, letter.Seq); err != nil {
			return reply, fmt.Errorf("dead letter %d is scheduled again, but was not removed: %w", letter.Seq, err)
		}
		reply.Done++
	}
	reply.Next = strconv.FormatUint(after, 10)
	return reply, nil
}

// noteStays adds the reason that a letter was not retried to a reply, if the reply has room for it.
func noteStays(reply *api.BulkReply, letter Letter, reason error) {
	if len(reply.Problems) < api.MaxProblems {
		reply.Problems = append(reply.Problems, fmt.Sprintf("dead letter %d stays: %v", letter.Seq, reason))
	}
}
