package processor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// DryRun tries files with processors of their own, so the running ones keep their state and their counts.
type DryRun struct {
	Processors *Manager
	Allowed    func(subject string) *problem.Error
	Now        time.Time
	// ShownBytes is the most of one delivery that a result has.
	ShownBytes int
}

// Try takes each message as of its due time, or now if it has none.
func (d DryRun) Try(ctx context.Context, f api.File, messages func(yield func(*api.ProcessRequest, error) bool)) (api.TestReply, error) {
	reply := api.TestReply{Results: []api.TestResult{}}
	file, err := ParseFile(f)
	if err != nil {
		return reply, err
	}
	chain, err := d.Processors.Build(file)
	if err != nil {
		return reply, BadProcessors(err)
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

func (d DryRun) try(ctx context.Context, chain *Chain, m *api.ProcessRequest) api.TestResult {
	due := cmp.Or(m.Due, d.Now).UTC()
	msg := &Message{Subject: m.Subject, ScheduledFor: m.Subject, ID: m.ID, Tags: m.Tags, Due: due, Now: due, DryRun: true, Header: nats.Header{}, Body: m.Bytes()}
	for name, values := range m.Headers {
		if header.IsUsers(name) {
			msg.Header[name] = values
		}
	}
	outcome := chain.Run(ctx, msg, Rules{Allowed: d.Allowed})
	result := api.TestResult{Subject: m.Subject, ID: m.ID, Processor: outcome.Step, Until: outcome.Until.UTC(), Outcome: [...]string{
		Kept: "delivered", Filtered: "filtered", Deferred: "deferred", Waiting: "deferred", Retrying: "retried", Killed: "dead",
	}[outcome.Verdict]}
	if outcome.Failure != nil {
		result.Error = outcome.Failure.Text
	}
	if outcome.Verdict == Kept {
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

// BadProcessors gives an error the code with which a processors file is refused.
func BadProcessors(err error) error { return problem.New("bad_processors", "%v", err) }

// ParseFile parses a file that must have processors in it.
func ParseFile(f api.File) (*conf.File, error) {
	file, err := conf.Parse(f.Name, f.Text)
	if err == nil {
		err = file.RequireProcessors()
	}
	if err != nil {
		return nil, BadProcessors(err)
	}
	return file, nil
}
