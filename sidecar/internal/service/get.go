package service

import (
	"context"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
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

// find returns the message, live or in the history, or none.
func (s *Service) find(ctx context.Context, target, id string) ([]api.Message, error) {
	r, err := s.ask(ctx, s.partitionOf(target), query{Get: &getQuery{Target: target, ID: id}})
	return r.Messages, err
}

func (s *Service) get(ctx context.Context, target string, request api.GetRequest) (api.Message, error) {
	id := header.Trim(request.ID)
	if id == "" {
		return api.Message{}, badRequest(`give an ID, as in {"id":"order-42"}`)
	}
	found, err := s.find(ctx, target, id)
	if err != nil {
		return api.Message{}, err
	}
	if len(found) == 0 {
		return api.Message{}, &api.Error{Status: api.Missing, Code: api.NotFound, Text: fmt.Sprintf(
			"no message %s on %s: it was never scheduled there, or it ended longer ago than the history holds", problem.Quote(id), problem.Quote(target))}
	}
	return found[0], nil
}
