package swap

import (
	"context"

	"github.com/nats-delayer/delayer/internal/processing"
)

// Pipeline passes the messages of one subject through a chain. It is for the sidecar and is not part of the public
// API.
//
// Every step gets the messages in order, and their outcomes are reported in order. A step that waits for the network
// gets the next message without waiting for its result for the last, so its calls overlap. A step in shadow mode is not
// called. The pipeline only leaves a [Trail] for it.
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
	// trails has the trail of each message that has reached a shadow step, by its place.
	trails map[int]*Trail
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
	// onTrail is set while the last copy on the message's trail is still how the message stands.
	onTrail bool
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
		if s.isShadow() {
			p.extendTrail(&j, at)
			continue
		}
		applies := j.outcome.Verdict == processing.Kept && s.appliesTo(j.msg.Subject) && p.meetsCondition(ctx, &j, s)
		switch {
		case applies && s.origin == networkBuiltin:
			j.call = s.startCall(ctx, j.msg)
			p.enqueue(ctx, at, j)
			return
		case applies && s.limit != nil && j.rules.Turns != nil:
			p.decide(&j, s, j.msg.Subject, s.takeTurn(ctx, j.msg, j.rules.Turns))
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

// meetsCondition reports whether a step's condition lets it see a job. If the condition fails, so does the step.
func (p *Pipeline) meetsCondition(ctx context.Context, j *job, s *step) bool {
	if s.when == nil {
		return true
	}
	r := s.checkCondition(ctx, j.msg)
	if r.err != nil {
		p.decide(j, s, j.msg.Subject, r)
		return false
	}
	if !r.keep {
		s.unmatched.Add(1)
	}
	return r.keep
}

// extendTrail notes how a job stands as it passes the shadow step at an index.
func (p *Pipeline) extendTrail(j *job, at int) {
	trail := p.trails[j.place]
	// Once a message has a trail, a shadow step may have routed it to any subject.
	if j.outcome.Verdict != processing.Kept || trail == nil && !p.chain.steps[at].appliesTo(j.msg.Subject) {
		return
	}
	if trail == nil {
		trail = &Trail{chain: p.chain, scheduledBody: j.shown.scheduledBody}
		if p.trails == nil {
			p.trails = map[int]*Trail{}
		}
		p.trails[j.place] = trail
	}
	if !j.onTrail {
		trail.stops = append(trail.stops, stop{at: at, msg: shallowCopy(j.msg)})
		j.onTrail = true
	}
	trail.end = at + 1
}

// Trail returns the trail of a message whose outcome has been reported, or nil if it has reached no shadow step. The
// first message that was added is number 0.
func (p *Pipeline) Trail(number int) *Trail { return p.trails[number+1] }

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
	j.onTrail = false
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
