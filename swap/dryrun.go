package swap

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var errDryRunTooSlow = errors.New(
	"the dry run took too long; try fewer messages, or a shorter timeout for the processors")

// outcomeNames are the words that a dry run's results use for the verdicts.
var outcomeNames = [...]string{
	processing.Kept:     api.OutcomeDelivered,
	processing.Filtered: api.OutcomeFiltered,
	processing.Deferred: api.OutcomeDeferred,
	processing.Waiting:  api.OutcomeDeferred,
	processing.Retrying: api.OutcomeRetried,
	processing.Dead:     api.OutcomeDead,
}

// DryRun reports what a file's processors would do to each of the messages, and delivers nothing.
// It builds processors of its own, so the running processors keep their state and their counts.
func (m *Manager) DryRun(
	ctx context.Context, file api.File, messages iter.Seq2[*api.ProcessRequest, error], options processing.DryRunOptions,
) (api.TestReply, error) {
	reply := api.TestReply{Results: []api.TestResult{}}
	parsed, err := processing.ParseFile(file)
	if err != nil {
		return reply, err
	}
	chain, err := m.Build(parsed)
	if err != nil {
		return reply, processing.BadProcessors(err)
	}
	defer chain.Unref()

	for request, err := range messages {
		if err != nil {
			return reply, err
		}
		if refusal := options.Allowed(request.Subject); refusal != nil {
			return reply, refusal
		}
		reply.Results = append(reply.Results, tryMessage(ctx, chain, request, options))
		if ctx.Err() != nil {
			return reply, errDryRunTooSlow
		}
	}
	return reply, nil
}

// tryMessage passes one message of a dry run through the chain.
func tryMessage(
	ctx context.Context, chain *Chain, request *api.ProcessRequest, options processing.DryRunOptions,
) api.TestResult {
	msg := dryRunMessage(request, options.Now)
	rules := processing.Rules{Allowed: options.Allowed}
	var outcome processing.Outcome
	pipeline := chain.NewPipeline(func(reported processing.Outcome) { outcome = reported })
	pipeline.Add(ctx, msg, rules)
	pipeline.Finish(ctx)
	result := api.TestResult{
		Subject:   request.Subject,
		ID:        request.ID,
		Outcome:   outcomeNames[outcome.Verdict],
		Processor: outcome.Step,
		Until:     outcome.Until.UTC(),
	}
	if outcome.Failure != nil {
		result.Error = outcome.Failure.Text
	}
	for _, s := range chain.live {
		// The chain is the dry run's own, so it can start each message with a count of zero.
		if s.unmatched.Swap(0) > 0 {
			result.Unmatched = append(result.Unmatched, s.name)
		}
	}
	if trail := pipeline.Trail(0); trail != nil {
		addShadowResults(ctx, &result, trail, rules)
	}
	if outcome.Verdict != processing.Kept {
		return result
	}

	// The headers and the body may each take half of the space.
	limit := options.ShownBytes / 2
	if len(header.Pack(msg.Header)) > limit {
		msg.Header = nil
		result.Clipped = true
	}
	if len(msg.Body) > limit {
		msg.Body = []byte(problem.Clip(string(msg.Body), limit))
		result.Clipped = true
	}
	result.Target = msg.Subject
	result.Content = api.ContentOf(msg.Header, msg.Body)
	return result
}

// addShadowResults adds what each step in shadow mode would do to a dry run's result.
func addShadowResults(ctx context.Context, result *api.TestResult, trail *Trail, rules processing.Rules) {
	var unshared sync.Mutex
	unshared.Lock()
	defer unshared.Unlock()
	trail.walk(ctx, rules, &unshared, func(s *step, msg *Message, tried *trial) {
		if tried.unmatched {
			result.Unmatched = append(result.Unmatched, s.name)
			return
		}
		shadow := api.ShadowResult{
			Processor: s.name,
			Outcome:   outcomeNames[tried.outcome.Verdict],
			Until:     tried.outcome.Until.UTC(),
			Error:     tried.failure,
		}
		if tried.outcome.Verdict == processing.Kept {
			shadow.Changed = tried.changed
			shadow.Target = msg.Subject
		}
		result.Shadow = append(result.Shadow, shadow)
	})
}

// dryRunMessage returns the message as the processors would see it at its due time. A message with
// no due time is due now.
func dryRunMessage(request *api.ProcessRequest, now time.Time) *Message {
	due := cmp.Or(request.Due, now).UTC()
	msg := &Message{
		Subject:      request.Subject,
		ScheduledFor: request.Subject,
		ID:           request.ID,
		Tags:         request.Tags,
		Due:          due,
		Now:          due,
		DryRun:       true,
		Header:       nats.Header{},
		Body:         request.Bytes(),
	}
	for name, values := range request.Headers {
		if header.IsUsers(name) {
			msg.Header[name] = values
		}
	}
	return msg
}
