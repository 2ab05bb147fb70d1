package dispatch

import (
	"context"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// Preparer makes the plans of a batch. It changes nothing but that batch, so any goroutine may use it.
type Preparer struct {
	Names        names.Deployment
	AllowTargets func() []string
	Routes       Routes
	Searcher     *jetstream.Searcher
	Clock        *brokerclock.Clock
	Warnings     *health.Warnings
	// AwaitSearch is optional. It is called before a batch's searches, and done after them. With it the simulation
	// decides the order of the searches that share a stream.
	AwaitSearch func(ctx context.Context, subject string) (done func())
}

// Routes finds the routes of targets. It is a *jetstream.RouteCache, except in the simulation.
type Routes interface {
	Cached(subject string, needsAck bool) (streams.Route, bool)
	Await(ctx context.Context, subject string, needsAck bool) (streams.Route, error)
	Lookup(ctx context.Context, subject string, needsAck bool) (streams.Route, error)
}

// remainingWork is what a batch still needs after planAtOnce.
type remainingWork uint8

const (
	nothingLeft remainingWork = iota
	// lookUpOnly means that it needs lookUp, which asks the server.
	lookUpOnly
	// processAndLookUp means that it needs process first.
	processAndLookUp
)

// planAtOnce makes a batch's plans as far as it can without waiting, and says what is left to do.
// A plan starts as the zero value, whose verdict is Send. The batch need not have its bodies yet.
func (p *Preparer) planAtOnce(b *batch) remainingWork {
	// Even a message that will not be sent may need a search. If it has arrived, it must end as delivered.
	work := nothingLeft
	if slices.ContainsFunc(b.messages, b.outage.mayHaveStored) {
		work = lookUpOnly
	}

	if b.subject == model.DeadLetterQueue {
		b.planAll(deadLetterPlan(p.Names))
		return work
	}
	if b.expired {
		b.planAll(plan{verdict: model.Expire})
		return work
	}
	// --allow-targets may have been narrowed since the messages were scheduled.
	if refusal := p.checkAllowed(b.subject); refusal != nil {
		b.planAll(plan{verdict: model.DeadLetter, fault: model.FaultOf(refusal)})
		return work
	}
	if b.chain.AppliesTo(b.subject) {
		return processAndLookUp
	}
	if work == lookUpOnly && b.outage.needsSearch(b.messages) {
		return lookUpOnly
	}
	work = nothingLeft
	b.planRoutes(func(q routeQuery) (streams.Route, error) {
		route, cached := p.Routes.Cached(q.target, q.needsAck)
		if !cached {
			work = lookUpOnly
		}
		return route, nil
	})
	return work
}

// lookUp finds the route of each message, and searches for those that may have been sent before.
func (p *Preparer) lookUp(ctx context.Context, b *batch) {
	if b.subject != model.DeadLetterQueue {
		b.planRoutes(func(q routeQuery) (streams.Route, error) {
			if q.needsProbe {
				return p.Routes.Lookup(ctx, q.target, q.needsAck)
			}
			return p.Routes.Await(ctx, q.target, q.needsAck)
		})
	}
	p.search(ctx, b)
}

func (p *Preparer) checkAllowed(subject string) *problem.Error {
	return p.Names.CheckAllowed(subject, p.AllowTargets())
}

// deadLetterPlan returns the plan that sends a message to the stream of dead letters.
func deadLetterPlan(deployment names.Deployment) plan {
	return plan{route: streams.Route{Acked: true, Stream: deployment.DeadStream()}}
}

func undeliverable(cause error) *model.Fault {
	return model.NewFault(problem.Undeliverable, cause.Error())
}

func (b *batch) planAll(p plan) {
	for i := range b.plans {
		b.plans[i] = p
	}
}

func isLost(body codec.Body) bool { return body.Lost }

// planLostBodies shortens a batch, so that either all of its bodies are lost or none is. A message without its
// body becomes a dead letter, unless it was not to be sent anyway. It returns the work that is then left.
func (b *batch) planLostBodies(work remainingWork) remainingWork {
	if b.subject == model.DeadLetterQueue || b.plans[0].verdict != model.Send {
		return work
	}
	firstIsLost := b.bodies[0].Lost
	if end := slices.IndexFunc(b.bodies, func(body codec.Body) bool { return body.Lost != firstIsLost }); end > 0 {
		b.shorten(end)
	}
	if !firstIsLost {
		return work
	}
	for i := range b.plans {
		page := b.bodies[i].LostPage()
		b.plans[i] = plan{verdict: model.DeadLetter, fault: model.NewFault(problem.PageLost,
			"its headers and body were on "+page+", which is missing or corrupt; publish it again")}
	}
	if slices.ContainsFunc(b.messages, b.outage.mayHaveStored) {
		return lookUpOnly
	}
	return nothingLeft
}

// routeQuery asks for the route of a message.
type routeQuery struct {
	target string
	// needsAck is set if only a stream's acknowledgement may end the message.
	needsAck bool
	// needsProbe is set if a guess will not do, because the route decides whether the message is searched for.
	needsProbe bool
}

// planRoutes sets the route of each message that is to be sent. The zero route is core NATS.
func (b *batch) planRoutes(find func(routeQuery) (streams.Route, error)) {
	// Neighbours usually share a target, so the last answer is reused.
	var last routeQuery
	var route streams.Route
	var failure *model.Fault
	for i := range b.plans {
		p, m := &b.plans[i], &b.messages[i]
		mode := header.Mode(m.Mode)
		if p.verdict != model.Send || mode == header.Core {
			continue
		}
		if mode == header.Reply {
			p.route = streams.Route{Replied: true}
			continue
		}

		query := routeQuery{target: b.target(i), needsAck: mode == header.Stream}
		query.needsProbe = m.MaybeSent || b.outage.isOverdue(m)
		if query != last {
			last = query
			failure = nil
			var err error
			route, err = find(query)
			if err != nil {
				failure = undeliverable(err)
			}
		}
		p.route = route
		p.unsendable = failure
	}
}
