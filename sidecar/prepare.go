package sidecar

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// plan is what is to be done with one message if the release record lets it go.
type plan struct {
	verdict tracker.Verdict
	fault   *tracker.Fault // for Kill and Retry
	until   int64          // for Defer and Wait
	route   jetstream.Route
	// unrouted is why the route is unknown, or a search failed. The attempt then counts as refused.
	unrouted *tracker.Fault
	// processed stands in for the message's own subject, headers and body.
	processed *processor.Message
	// What the search for a possibly sent message has found: that it is stored, or else when the
	// duplicate window stops covering it, or why it may be stored twice.
	stored bool
	sendBy int64
	doubt  string
}

// prepare makes a run's plans. Whatever could wait, a processor, a lookup or a search, gets a goroutine for
// its lane, so that other lanes go on. Until the release a cancel can still win.
func (d *dispatcher) prepare(r *run) {
	r.plans = make([]plan, len(r.Messages))
	inDoubt := slices.ContainsFunc(r.Messages, mayBeStored)
	switch {
	case r.Lane == tracker.DeadLane:
		r.planAll(d.deadPlan())
	case r.Lapsed:
		r.planAll(plan{verdict: tracker.Lapse})
	default:
		// The flag may have been narrowed since the message came.
		if refusal := d.names.CheckAllowed(r.Lane, d.config.AllowTargets); refusal != nil {
			r.planAll(plan{verdict: tracker.Kill, fault: faultOf(refusal)})
			break
		}
		if r.killLost() {
			break
		}
		route, known := d.routes.Cached(r.Lane)
		if processed := r.chain.Touches(r.Lane); processed || inDoubt || !known && slices.ContainsFunc(r.Messages, isAuto) {
			d.prepareAside(r, processed)
			return
		}
		r.planRoutes(func(string) (jetstream.Route, error) { return route, nil })
	}
	// Whatever its verdict, a series' run that has died leaves for the dead letters, and may be there already.
	if inDoubt {
		d.prepareAside(r, false)
		return
	}
	d.prepared = append(d.prepared, r)
}

func (d *dispatcher) deadPlan() plan {
	return plan{route: jetstream.Route{Acked: true, Stream: d.names.DeadStream()}}
}

func isAuto(m tracker.Message) bool { return header.Mode(m.Mode) == header.Auto }

func (d *dispatcher) prepareAside(r *run, processed bool) {
	if d.preparing++; processed {
		r.chain.Retain()
	}
	d.helpers.Go(func() {
		if processed {
			d.process(r)
		}
		if r.Lane != tracker.DeadLane {
			r.planRoutes(func(target string) (jetstream.Route, error) { return d.routes.Lookup(d.ctx, target) })
		}
		d.search(r)
		// A processor that was stopped has said nothing about its message.
		if d.ctx.Err() == nil {
			d.mail.Put(func() { d.preparing, d.prepared = d.preparing-1, append(d.prepared, r) })
		}
	})
}

// killLost shortens the run to messages that all have their bodies, or that all have lost them. It
// reports the second.
func (r *run) killLost() bool {
	lost := r.bodies[0].Lost
	if end := slices.IndexFunc(r.bodies, func(b codec.Body) bool { return b.Lost != lost }); end > 0 {
		r.shorten(end)
	}
	for i := 0; lost && i < len(r.plans); i++ {
		r.plans[i] = plan{verdict: tracker.Kill, fault: &tracker.Fault{
			Code: problem.PageLost, Text: "its headers and body were on " + r.bodies[i].Header + ", which is missing or corrupt; publish it again",
		}}
	}
	return lost
}

func (r *run) planAll(p plan) {
	for i := range r.plans {
		r.plans[i] = p
	}
}

func (r *run) planRoutes(lookup func(target string) (jetstream.Route, error)) {
	var asked string
	var found plan
	for i := range r.plans {
		switch p, mode := &r.plans[i], header.Mode(r.Messages[i].Mode); {
		case p.verdict != tracker.Send || mode == header.Core:
		case mode == header.Stream:
			p.route = jetstream.Route{Acked: true}
		default:
			if target := r.target(i); target != asked {
				route, err := lookup(target)
				if asked, found = target, (plan{route: route}); err != nil {
					found.unrouted = &tracker.Fault{Code: problem.Undeliverable, Text: err.Error()}
				}
			}
			p.route, p.unrouted = found.route, found.unrouted
		}
	}
}
