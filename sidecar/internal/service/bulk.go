package service

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// One request changes about so many messages, or counts so many. An order holds its partition for as
// long as it takes to apply.
const (
	changedAtOnce = 2048
	countedAtOnce = 100_000
)

type sweepQuery struct {
	selection
	Next      uint64 `json:"next"`
	UpTo      uint64 `json:"up_to"`
	CountOnly bool   `json:"count_only"`
}

type swept struct {
	Count int      `json:"count"`
	Seqs  []uint64 `json:"seqs"`
	Next  uint64   `json:"next"`
}

func (q *sweepQuery) limit() int {
	if q.CountOnly {
		return countedAtOnce
	}
	return changedAtOnce
}

func (q *sweepQuery) into(r *report) func(*tracker.Tracker) bool {
	sweep := &tracker.Sweep{Selector: q.selector(), Next: q.Next, UpTo: q.UpTo, Limit: q.limit()}
	return func(t *tracker.Tracker) bool {
		if !sweep.Step(t) {
			return false
		}
		if r.Swept = (&swept{Count: len(sweep.Seqs), Next: sweep.Next}); !q.CountOnly {
			r.Swept.Seqs = sweep.Seqs
		}
		return true
	}
}

func (s *Service) cancelMatching(ctx context.Context, _ string, r api.CancelMatchingRequest) (api.BulkReply, error) {
	return s.bulk(ctx, r.Selection, "", r.Batch, tracker.Order{Kind: tracker.CancelEach})
}

func (s *Service) moveMatching(ctx context.Context, _ string, r api.MoveMatchingRequest) (api.BulkReply, error) {
	h := nats.Header{}
	r.AddTo(h)
	header.AddGiven(h, header.Jitter, r.Jitter)
	command, refusal := header.Parse(h, false, s.now())
	if refusal != nil {
		return api.BulkReply{}, refusal
	}
	return s.bulk(ctx, r.Selection, r.TimeZone, r.Batch, tracker.Order{Kind: tracker.MoveEach, Due: command.Due.UnixNano(), Jitter: int64(command.Jitter)})
}

// bulk goes through the partitions in turn, each in the order of arrival, so it meets no message twice.
func (s *Service) bulk(ctx context.Context, r api.Selection, zone string, batch api.Batch, order tracker.Order) (reply api.BulkReply, err error) {
	if strings.TrimSpace(r.Subject+r.Tag+r.DueFrom+r.DueBefore) == "" {
		return reply, badRequest(`nothing is selected; give "subject", "tag", "due_from" or "due_before", or the subject ">" for all`)
	}
	q := &sweepQuery{UpTo: batch.UpTo, CountOnly: batch.DryRun}
	q.selection, err = s.selectionOf(r, zone)
	if err := cmp.Or(err, s.checkMeant(r.Subject)); err != nil {
		return reply, err
	}
	var partition uint
	if _, err := fmt.Sscanf(batch.After, cursorFormat, &partition, &q.Next); batch.After != "" && err != nil {
		return reply, badRequest(`after %s: use the "next" of the reply before`, problem.Quote(batch.After))
	}
	if q.UpTo == 0 {
		if q.UpTo, err = s.Log.End(ctx); err != nil {
			return reply, err
		}
	}
	for reply.UpTo = q.UpTo; partition < uint(s.Log.Partitions()); {
		if reply.Matched >= q.limit() {
			reply.Next = fmt.Sprintf(cursorFormat, partition, q.Next)
			break
		}
		found, err := s.ask(ctx, int(partition), query{Sweep: q})
		if err != nil {
			return reply, err
		}
		if order.Seqs = found.Swept.Seqs; order.Seqs != nil {
			a, err := s.order(ctx, int(partition), &order)
			if err != nil {
				return reply, err
			}
			reply.Done, reply.TooLate = reply.Done+a.Done, reply.TooLate+a.TooLate
		}
		if reply.Matched, q.Next = reply.Matched+found.Swept.Count, found.Swept.Next; q.Next == 0 {
			partition++
		}
	}
	return reply, nil
}
