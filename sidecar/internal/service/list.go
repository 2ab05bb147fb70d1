package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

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
		reports[0], errs[0] = s.ask(ctx, s.partitionOf(q.Pattern), query{List: q})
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
