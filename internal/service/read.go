package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/tracker"
)

func describe(m *tracker.Message) api.Message {
	if m.State == 0 {
		return api.Message{}
	}
	described := api.Message{Subject: m.Subject, ID: m.Name(), Seq: m.Seq, State: m.State.String(), Due: utc(m.Due), Tags: m.Tags}
	if m.DeferredFrom != 0 {
		described.FirstDue = utc(m.DeferredFrom)
	}
	if m.Fault != nil {
		described.Error = m.Fault.Text
	}
	if s := m.Series; s != nil && m.State <= tracker.Releasing {
		described.Series = &api.Series{Cron: s.Cron, TimeZone: s.Zone, Missed: s.Missed.String(), Left: s.Left, NextID: m.RunID()}
		if s.Until != 0 {
			described.Series.Until = utc(s.Until)
		}
	}
	return described
}

// describeLive also says why an overdue message has not left.
func describeLive(t *tracker.Tracker, m *tracker.Message) api.Message {
	described := describe(m)
	if (m.State == tracker.Pending || m.State == tracker.Releasing) && m.Due <= t.Now() && described.Error == "" {
		if described.Error, _ = t.Refusal(m.Subject); t.Paced(m.Subject) {
			described.Error = "a processor's rate limit holds its subject back"
		}
	}
	if pattern := t.PausedBy(m.Subject); pattern != "" && m.State <= tracker.Releasing {
		described.Error = pattern + " is paused"
	}
	return described
}

func utc(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }

type getQuery struct {
	Target string `json:"target"`
	ID     string `json:"id"`
}

func (q *getQuery) into(r *report) func(*tracker.Tracker) bool {
	return func(t *tracker.Tracker) bool {
		m, found := t.Get(q.Target, q.ID)
		if found {
			r.Messages = []api.Message{describeLive(t, &m)}
		}
		return found || !t.AwaitsPast()
	}
}

func (s *Service) get(ctx context.Context, target string, request api.GetRequest) (api.Message, error) {
	id := header.Trim(request.ID)
	if id == "" {
		return api.Message{}, badRequest(`give an ID, as in {"id":"order-42"}`)
	}
	r, err := s.ask(ctx, s.Names.Partition(target, s.Log.Partitions()), query{Get: &getQuery{Target: target, ID: id}})
	if err != nil {
		return api.Message{}, err
	}
	if len(r.Messages) == 0 {
		return api.Message{}, &api.Error{Status: api.Missing, Code: api.NotFound, Text: fmt.Sprintf(
			"no message %s on %s: it was never scheduled there, or it ended longer ago than the history holds", problem.Quote(id), problem.Quote(target))}
	}
	return r.Messages[0], nil
}

type listQuery struct {
	selection
	AfterDue int64  `json:"after_due"`
	AfterSeq uint64 `json:"after_seq"`
	Limit    int    `json:"limit"`
	// Only the dashboard narrows by these.
	IDPrefix  string `json:"id_prefix,omitempty"`
	Recurring bool   `json:"recurring,omitempty"`
}

func (q *listQuery) into(r *report) func(*tracker.Tracker) bool {
	limit := min(max(q.Limit, 1), api.MaxPage)
	listing := &tracker.Listing{
		Selector: q.selector(), AfterDue: q.AfterDue, AfterSeq: q.AfterSeq, Limit: limit + 1,
	}
	listing.IDPrefix, listing.Recurring = q.IDPrefix, q.Recurring
	if digits, isSeq := strings.CutPrefix(q.IDPrefix, "#"); isSeq {
		listing.Seq, _ = strconv.ParseUint(digits, 10, 64) // no message has sequence 0
	}
	return func(t *tracker.Tracker) bool {
		if !listing.Step(t) {
			return false
		}
		for _, m := range listing.Messages {
			if r.More = len(r.Messages) == limit; !r.More {
				r.Messages = append(r.Messages, describeLive(t, &m))
			}
		}
		return true
	}
}

func (s *Service) list(ctx context.Context, target string, request api.ListRequest) (api.ListReply, error) {
	q, err := s.newListQuery(target, request, "")
	if err != nil {
		return api.ListReply{}, err
	}
	return s.listPage(ctx, q)
}

func (s *Service) listPage(ctx context.Context, q *listQuery) (api.ListReply, error) {
	reports, errs := make([]report, 1), make([]error, 1)
	if names.IsLiteral(q.Pattern) {
		reports[0], errs[0] = s.ask(ctx, s.Names.Partition(q.Pattern, s.Log.Partitions()), query{List: q})
	} else {
		reports, errs = s.askAll(ctx, query{List: q})
	}
	if err := cmp.Or(errs...); err != nil {
		return api.ListReply{}, err
	}
	page := merge(reports, q.Limit)
	page.fit(s.replyBudget())
	reply := api.ListReply{Messages: page.Messages}
	if page.More {
		last := page.Messages[len(page.Messages)-1]
		reply.Next = fmt.Sprintf(cursorFormat, last.Due.UnixNano(), last.Seq)
	}
	return reply, nil
}

const cursorFormat = "%d-%d"

func (s *Service) newListQuery(target string, r api.ListRequest, zone string) (*listQuery, error) {
	if target != "" && r.Subject != "" {
		return nil, badRequest(`the request's subject already names the target; leave "subject" out`)
	}
	r.Subject = cmp.Or(target, r.Subject)
	selected, err := s.selectionOf(r.Selection, zone)
	q := &listQuery{selection: selected, Limit: cmp.Or(r.Limit, api.DefaultPage)}
	switch {
	case err != nil:
		return nil, err
	case q.Limit < 1 || q.Limit > api.MaxPage:
		return nil, badRequest(`limit %d: use 1 to %d, and "after" for more`, q.Limit, api.MaxPage)
	}
	if _, err := fmt.Sscanf(r.After, cursorFormat, &q.AfterDue, &q.AfterSeq); r.After != "" && err != nil {
		return nil, badRequest(`after %s: use the "next" of the page before`, problem.Quote(r.After))
	}
	return q, nil
}

func byDue(a, b api.Message) int { return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.Seq, b.Seq)) }

// merge makes one page of the partitions' pages. It ends where any of them that has more ends.
func merge(reports []report, limit int) report {
	page := report{Messages: []api.Message{}}
	for _, r := range reports {
		page.Messages = append(page.Messages, r.Messages...)
	}
	slices.SortFunc(page.Messages, byDue)
	for _, r := range reports {
		if r.More {
			end, _ := slices.BinarySearchFunc(page.Messages, r.Messages[len(r.Messages)-1], byDue)
			limit, page.More = min(limit, end+1), true
		}
	}
	if len(page.Messages) > limit {
		page.Messages, page.More = page.Messages[:limit], true
	}
	return page
}

func (s *Service) replyBudget() int { return int(s.conn.MaxPayload()) - 256 }

// fit shortens a page until it fits in a reply.
func (r *report) fit(budget int) {
	for i := range r.Messages {
		encoded, _ := json.Marshal(&r.Messages[i])
		if budget -= len(encoded) + 1; budget < 0 && i > 0 {
			r.Messages, r.More = r.Messages[:i], true
			return
		}
	}
}

func (s *Service) cronNext(_ context.Context, _ string, r api.CronRequest) (api.CronReply, error) {
	return api.NextRuns(r, s.now())
}
