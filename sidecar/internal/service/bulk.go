package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// A bulk request does part of the work, and returns a cursor for the next request.
const (
	// changedPerRequest is about how many messages one request changes. It is small, because a
	// partition does nothing else while it applies an admin command.
	changedPerRequest = 2048
	// countedPerRequest is about how many messages one dry run counts.
	countedPerRequest = 100_000
	// sweepTimePerRequest is how long one request goes from partition to partition. Each takes round trips.
	sweepTimePerRequest = time.Second
	// retryTimePerRequest is how long one request works on dead letters.
	retryTimePerRequest = 250 * time.Millisecond
)

// sweepLimit returns the number of messages at which a sweep, and a bulk request, stops.
func sweepLimit(q *peer.SweepQuery) int {
	if q.CountOnly {
		return countedPerRequest
	}
	return changedPerRequest
}

// CancelMatching cancels the messages of a selection.
func (c *Commands) CancelMatching(ctx context.Context, _ string, r api.CancelMatchingRequest) (api.BulkReply, error) {
	selection, err := c.parseBulkSelection(r.Selection, "")
	if err != nil {
		return api.BulkReply{}, err
	}
	return c.changeMatching(ctx, selection, r.Batch, model.AdminCommand{Kind: model.CancelEach})
}

// MoveMatching gives the messages of a selection a new due time.
func (c *Commands) MoveMatching(ctx context.Context, _ string, r api.MoveMatchingRequest) (api.BulkReply, error) {
	h := nats.Header{}
	r.AddTo(h)
	header.AddGiven(h, header.Jitter, r.Jitter)
	parsed, refusal := header.Parse(h, false, c.now())
	if refusal != nil {
		return api.BulkReply{}, refusal
	}
	selection, err := c.parseBulkSelection(r.Selection, r.TimeZone)
	if err != nil {
		return api.BulkReply{}, err
	}
	move := model.AdminCommand{Kind: model.MoveEach, Due: parsed.Due.UnixNano(), Jitter: int64(parsed.Jitter)}
	return c.changeMatching(ctx, selection, r.Batch, move)
}

// parseBulkSelection checks a selection more strictly than a list does. In particular, an empty
// selection is a mistake, and does not mean every message.
func (c *Commands) parseBulkSelection(s api.Selection, zone string) (peer.Selection, error) {
	if strings.TrimSpace(s.Subject+s.Tag+s.DueFrom+s.DueBefore) == "" {
		return peer.Selection{}, request.Invalid(
			`nothing is selected; give "subject", "tag", "due_from" or "due_before", or the subject ">" for all`)
	}
	selection, err := c.validate.parseSelection(s, zone)
	if err != nil {
		return peer.Selection{}, err
	}
	return selection, c.validate.checkNotMistyped(s.Subject)
}

// changeMatching asks a partition for the sequences of its selected messages, and writes an admin
// command that lists them. It visits the partitions one after another, and each partition's
// messages in the order of their sequences. So it never finds a message twice, even a moved one.
func (c *Commands) changeMatching(
	ctx context.Context, selection peer.Selection, batch api.Batch, command model.AdminCommand,
) (api.BulkReply, error) {
	sweep := &peer.SweepQuery{Selection: selection, UpTo: batch.UpTo, CountOnly: batch.DryRun}
	var partition uint
	if batch.After != "" {
		if _, err := fmt.Sscanf(batch.After, cursorFormat, &partition, &sweep.Next); err != nil {
			return api.BulkReply{}, invalidBulkCursor(batch.After)
		}
	}
	if sweep.UpTo == 0 {
		if err := c.queries.leaders.confirmLog(ctx); err != nil {
			return api.BulkReply{}, err
		}
		end, err := c.log.End(ctx)
		if err != nil {
			return api.BulkReply{}, err
		}
		sweep.UpTo = end
	}

	reply := api.BulkReply{UpTo: sweep.UpTo}
	started := time.Now()
	for partition < uint(c.log.Partitions()) {
		if reply.Matched >= sweepLimit(sweep) || time.Since(started) > sweepTimePerRequest {
			reply.Next = fmt.Sprintf(cursorFormat, partition, sweep.Next)
			break
		}
		report, err := c.peers.Query(ctx, int(partition), peer.Query{Sweep: sweep})
		if err != nil {
			return api.BulkReply{}, err
		}
		found := report.Sweep
		reply.Matched += found.Count
		if len(found.Seqs) > 0 {
			command.Seqs = found.Seqs
			answer, err := c.writer.writeAdminCommand(ctx, int(partition), &command)
			if err != nil {
				return api.BulkReply{}, err
			}
			reply.Done += answer.Done
			reply.TooLate += answer.TooLate
		}
		sweep.Next = found.Next
		if found.Next == 0 {
			partition++
		}
	}
	return reply, nil
}

func invalidBulkCursor(after string) error {
	return request.Invalid(`after %s: use the "next" of the reply before`, problem.Quote(after))
}

// RetryDead schedules the selected dead letters again, and removes them from their stream.
func (c *Commands) RetryDead(ctx context.Context, _ string, r api.RetryDeadRequest) (api.BulkReply, error) {
	bulk, err := parseRetryDead(&r)
	if err != nil {
		return api.BulkReply{}, err
	}
	store, err := deadstore.Open(ctx, c.deadLetters)
	if err != nil {
		return api.BulkReply{}, err
	}
	return store.RetryMatching(ctx, bulk, c.retries)
}

func parseRetryDead(r *api.RetryDeadRequest) (deadstore.BulkRetry, error) {
	subject := header.Trim(r.Subject)
	code := strings.ToLower(header.Trim(r.Code))
	if subject == "" && code == "" {
		return deadstore.BulkRetry{}, request.Invalid(
			`nothing is selected; give "subject" or "code", or the subject ">" for all`)
	}
	pattern, err := ParsePattern(cmp.Or(subject, ">"))
	if err != nil {
		return deadstore.BulkRetry{}, err
	}
	if code != "" && !slices.Contains(problem.Codes, code) {
		return deadstore.BulkRetry{}, request.Invalid("code %s is not a dead letter's%s; the codes are %s",
			problem.Quote(code), problem.Suggest(code, problem.Codes), strings.Join(problem.Codes, ", "))
	}
	after, err := strconv.ParseUint(cmp.Or(r.After, "0"), 10, 63)
	if err != nil {
		return deadstore.BulkRetry{}, invalidBulkCursor(r.After)
	}
	repair := deadletter.Repair{Headers: nats.Header{}, Target: r.To}
	maps.Copy(repair.Headers, r.Headers)
	r.AddTo(repair.Headers)
	return deadstore.BulkRetry{
		Pattern:   pattern,
		Code:      code,
		After:     after,
		UpTo:      r.UpTo,
		Repair:    repair,
		DryRun:    r.DryRun,
		TimeLimit: retryTimePerRequest,
	}, nil
}

// retryScheduler is the sidecar's [deadstore.Scheduler]. It is safe for concurrent use.
type retryScheduler struct {
	writer   *logWriter
	queries  *Queries
	validate *validator
	now      func() time.Time
}

// Check refuses a message that would become a dead letter again, or that schedules nothing.
func (s *retryScheduler) Check(_ context.Context, msg *nats.Msg) (string, error) {
	if err := s.validate.checkTarget(msg.Subject); err != nil {
		return "", err
	}
	parsed, refusal := header.Parse(msg.Header, true, s.now())
	if refusal != nil {
		return "", refusal
	}
	if !parsed.Schedules() {
		return "", errors.New("it is a cancel or a move, and not a message to schedule; purge it")
	}
	return parsed.ID, nil
}

// PendingDue returns the due time of a pending message, or zero if there is no such message.
func (s *retryScheduler) PendingDue(ctx context.Context, target, id string) (time.Time, error) {
	m, err := s.queries.Find(ctx, target, id)
	if m == nil || m.State != model.Pending.String() {
		return time.Time{}, err
	}
	return m.Due, nil
}

// Schedule publishes a message to the log, and waits only for the acknowledgement.
func (s *retryScheduler) Schedule(ctx context.Context, msg *nats.Msg) error {
	entry := &nats.Msg{Subject: s.writer.names.Publish(msg.Subject), Header: msg.Header, Data: msg.Data}
	if _, err := s.writer.js.PublishMsg(ctx, entry); err != nil {
		return s.writer.explainPublishError(ctx, entry, err)
	}
	return nil
}
