package swap

import (
	"context"

	"github.com/nats-delayer/delayer/internal/processing"
)

// Pipeline passes the messages of one subject through a chain. It is for the sidecar and is not part of the public
// API.
//
// Every step gets the messages in order, and their outcomes are reported in order. A step that waits for the network
// gets the next message without waiting for its result for the last, so its calls overlap.
//
// Get a pipeline from [Chain.NewPipeline]. Call Add for each message, and then Finish, from one goroutine.
type Pipeline struct {
	chain  *Chain
	report func(processing.Outcome)

	// queues has, for each step, the messages whose calls are under way, and those that must stay behind them.
	// It is nil until a call starts.
	queues [][]job
	added  int
	// waitingAt is the place of the message that told its subject to wait, or 0. Later messages are left out.
	waitingAt int
}

// job is a message on its way through a pipeline.
type job struct {
	// place counts the messages of the pipeline, from 1.
	place int
	msg   *Message
	rules processing.Rules
	shown redactor
	// outcome is Kept until a step decides otherwise.
	outcome processing.Outcome
	// call is set while the job is queued for a call of its own.
	call *networkCall
}

// NewPipeline returns a pipeline that calls report with the outcome of each message. If an outcome is Waiting, it
// is the last. The caller must hold a reference to the chain until Finish returns.
func (c *Chain) NewPipeline(report func(processing.Outcome)) *Pipeline {
	return &Pipeline{chain: c, report: report}
}

// Add takes a message as far as it can go, and returns once there is room for another message. It returns false if
// the subject has been told to wait, so that later messages need not be added.
func (p *Pipeline) Add(ctx context.Context, msg *Message, rules processing.Rules) (wantsMore bool) {
	p.added++
	p.advance(ctx, 0, job{
		place: p.added,
		msg:   msg,
		rules: rules,
		shown: redactor{chain: p.chain, scheduledBody: msg.Body},
	})
	return p.waitingAt == 0
}

// Finish waits for the calls that are under way, and reports the remaining outcomes.
func (p *Pipeline) Finish(ctx context.Context) {
	for at := range p.queues {
		for len(p.queues[at]) > 0 {
			p.completeFirst(ctx, at)
		}
	}
}

// advance takes a job through the steps from the given step on, until it joins a queue or reaches the end.
func (p *Pipeline) advance(ctx context.Context, from int, j job) {
	for at := from; at < len(p.chain.steps); at++ {
		s := p.chain.steps[at]
		applies := j.outcome.Verdict == processing.Kept && s.appliesTo(j.msg.Subject)
		switch {
		case applies && s.origin == networkBuiltin:
			j.call = s.startCall(ctx, j.msg)
			p.enqueue(ctx, at, j)
			return
		case applies:
			subject := j.msg.Subject
			p.decide(&j, s, subject, s.call(ctx, j.msg))
		case p.queues != nil && len(p.queues[at]) > 0:
			p.enqueue(ctx, at, j)
			return
		}
	}
	p.report(j.outcome)
}

// enqueue adds a job to a step's queue, and completes the first jobs until the step has room for another call.
func (p *Pipeline) enqueue(ctx context.Context, at int, j job) {
	if p.queues == nil {
		p.queues = make([][]job, len(p.chain.steps))
	}
	p.queues[at] = append(p.queues[at], j)
	for len(p.queues[at]) > 0 && !p.chain.steps[at].overlap.hasRoom() {
		p.completeFirst(ctx, at)
	}
}

// completeFirst waits for the call of the first job in a step's queue, and sends the job on.
func (p *Pipeline) completeFirst(ctx context.Context, at int) {
	j := p.queues[at][0]
	p.queues[at] = p.queues[at][1:]
	call := j.call
	j.call = nil

	if p.waitingAt != 0 && j.place > p.waitingAt {
		if call != nil {
			call.discard()
		}
		return
	}
	if call != nil {
		p.decide(&j, p.chain.steps[at], call.subject, call.await())
	}
	p.advance(ctx, at+1, j)
}

// decide gives a job the outcome of a step's result. subject is the message's subject before the step.
func (p *Pipeline) decide(j *job, s *step, subject string, r result) {
	outcome := s.judge(r, subject, j.msg, j.rules, j.shown)
	if outcome.Verdict == processing.Kept {
		return
	}
	j.outcome = outcome
	j.outcome.Step = s.name
	if outcome.Verdict == processing.Waiting {
		p.waitingAt = j.place
	}
}
