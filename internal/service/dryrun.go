package service

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/processor"
)

// DryRun tries files with processors of their own, so the running ones keep their state and their counts.
type DryRun struct {
	Processors *processor.Manager
	Allowed    func(subject string) *problem.Error
	Now        time.Time
	// ShownBytes is the most of one delivery that a result has.
	ShownBytes int
}

// Try takes each message as of its due time, or now if it has none.
func (d DryRun) Try(ctx context.Context, f api.File, messages func(yield func(*api.ProcessRequest, error) bool)) (api.TestReply, error) {
	reply := api.TestReply{Results: []api.TestResult{}}
	file, err := parseChain(f)
	if err != nil {
		return reply, err
	}
	chain, err := d.Processors.Build(file)
	if err != nil {
		return reply, badProcessors(err)
	}
	defer chain.Release()
	for m, err := range messages {
		if err != nil {
			return reply, err
		}
		if refusal := d.Allowed(m.Subject); refusal != nil {
			return reply, refusal
		}
		if reply.Results = append(reply.Results, d.try(ctx, chain, m)); ctx.Err() != nil {
			return reply, errors.New("the dry run took too long; try fewer messages, or a shorter timeout for the processors")
		}
	}
	return reply, nil
}

func (d DryRun) try(ctx context.Context, chain *processor.Chain, m *api.ProcessRequest) api.TestResult {
	due := cmp.Or(m.Due, d.Now).UTC()
	msg := &processor.Message{Subject: m.Subject, ScheduledFor: m.Subject, ID: m.ID, Tags: m.Tags, Due: due, Now: due, DryRun: true, Header: nats.Header{}, Body: m.Bytes()}
	for name, values := range m.Headers {
		if header.IsUsers(name) {
			msg.Header[name] = values
		}
	}
	outcome := chain.Run(ctx, msg, processor.Rules{Allowed: d.Allowed})
	result := api.TestResult{Subject: m.Subject, ID: m.ID, Processor: outcome.Step, Until: outcome.Until.UTC(), Outcome: [...]string{
		processor.Kept: "delivered", processor.Filtered: "filtered", processor.Deferred: "deferred", processor.Waiting: "deferred", processor.Retrying: "retried", processor.Killed: "dead",
	}[outcome.Verdict]}
	if outcome.Failure != nil {
		result.Error = outcome.Failure.Text
	}
	if outcome.Verdict == processor.Kept {
		if len(header.Pack(msg.Header)) > d.ShownBytes/2 {
			msg.Header, result.Clipped = nil, true
		}
		if len(msg.Body) > d.ShownBytes/2 {
			msg.Body, result.Clipped = []byte(problem.Clip(string(msg.Body), d.ShownBytes/2)), true
		}
		result.Target, result.Content = msg.Subject, api.ContentOf(msg.Header, msg.Body)
	}
	return result
}

// Sample is one message to Try.
func Sample(m *api.ProcessRequest) func(func(*api.ProcessRequest, error) bool) {
	return func(yield func(*api.ProcessRequest, error) bool) { yield(m, nil) }
}

func (s *Service) testProcessors(ctx context.Context, _ string, r api.TestRequest) (api.TestReply, error) {
	r.Limit = cmp.Or(r.Limit, api.DefaultTested)
	if r.Limit < 1 || r.Limit > api.MaxTested {
		return api.TestReply{}, badRequest("limit %d: use 1 to %d", r.Limit, api.MaxTested)
	}
	// JSON can take six bytes for one.
	d := DryRun{Processors: s.Processors, Now: s.now(), ShownBytes: s.replyBudget() / 8 / r.Limit, Allowed: func(subject string) *problem.Error {
		return s.Names.CheckAllowed(subject, s.Settings.AllowTargets)
	}}
	if r.Sample != nil {
		return d.Try(ctx, r.File, Sample(r.Sample))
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
