package service

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (s *Service) testProcessors(ctx context.Context, _ string, r api.TestRequest) (api.TestReply, error) {
	r.Limit = cmp.Or(r.Limit, api.DefaultTested)
	if r.Limit < 1 || r.Limit > api.MaxTested {
		return api.TestReply{}, badRequest("limit %d: use 1 to %d", r.Limit, api.MaxTested)
	}
	// JSON can take six bytes for one.
	d := processor.DryRun{Processors: s.Processors, Now: s.now(), ShownBytes: s.replyBudget() / 8 / r.Limit, Allowed: func(subject string) *problem.Error {
		return s.Names.CheckAllowed(subject, s.Settings.AllowTargets)
	}}
	if r.Sample != nil {
		return d.Try(ctx, r.File, processor.Sample(r.Sample))
	}
	return d.Try(ctx, r.File, func(yield func(*api.ProcessRequest, error) bool) {
		page, err := s.list(ctx, "", api.ListRequest{Selection: api.Selection{Subject: r.Subject}, Limit: r.Limit})
		if err != nil {
			yield(nil, err)
		}
		for _, m := range page.Messages {
			c, err := s.contentOf(ctx, &m, math.MaxInt)
			if err != nil {
				yield(nil, err)
				return
			}
			if c != nil && !c.Lost && !c.Clipped && !yield(requestOf(&m, c, d.Now), nil) {
				return
			}
		}
	})
}

// requestOf takes an overdue message as due now.
func requestOf(m *api.Message, c *content, now time.Time) *api.ProcessRequest {
	h := nats.Header{}
	for name, value := range header.Unpack(string(c.Header)) {
		h.Add(name, value)
	}
	r := &api.ProcessRequest{Subject: m.Subject, ID: m.ID, Tags: m.Tags, Due: m.Due, Content: api.ContentOf(h, c.Body)}
	if r.Due.Before(now) {
		r.Due = now
	}
	return r
}
