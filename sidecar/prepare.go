package sidecar

import (
	"bytes"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

// processBudget is how long a run's first message waits for slow processors to do the later ones.
const processBudget = 10 * time.Millisecond

// plan is what is to be done with one message if the release record lets it go.
type plan struct {
	verdict tracker.Verdict
	fault   *tracker.Fault // for Kill
	route   jetstream.Route
	// unrouted is why the route is unknown. The attempt then counts as refused.
	unrouted *tracker.Fault
	// processed stands in for the message's own headers and body.
	processed *swap.Message
}

// prepare makes a run's plans. Whatever could wait, a processor or a lookup, gets a goroutine for
// its lane, so that other lanes go on. Until the release a cancel can still win.
func (d *dispatcher) prepare(r *run) {
	r.plans = make([]plan, len(r.Messages))
	switch {
	case r.Lane == tracker.DeadLane:
		r.planAll(plan{route: jetstream.Route{Acked: true, Stream: d.names.DeadStream()}})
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
		known = known || !slices.ContainsFunc(r.Messages, func(m tracker.Message) bool { return header.Mode(m.Mode) == header.Auto })
		if r.planRoutes(route, nil); !known || !r.chain.Empty() {
			d.prepareAside(r, known)
			return
		}
	}
	d.prepared = append(d.prepared, r)
}

func (d *dispatcher) prepareAside(r *run, routed bool) {
	d.preparing++
	d.helpers.Go(func() {
		if !routed {
			r.planRoutes(d.routes.Lookup(d.ctx, r.Lane))
		}
		if !r.chain.Empty() {
			d.process(r)
		}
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

func (r *run) shorten(count int) {
	r.Messages, r.bodies, r.plans = r.Messages[:count], r.bodies[:count], r.plans[:count]
}

func (r *run) planAll(p plan) {
	for i := range r.plans {
		r.plans[i] = p
	}
}

func (r *run) planRoutes(found jetstream.Route, err error) {
	var unrouted *tracker.Fault
	if err != nil {
		unrouted = &tracker.Fault{Code: problem.Undeliverable, Text: err.Error()}
	}
	for i := range r.plans {
		switch header.Mode(r.Messages[i].Mode) {
		case header.Auto:
			r.plans[i] = plan{route: found, unrouted: unrouted}
		case header.Stream:
			r.plans[i] = plan{route: jetstream.Route{Acked: true}}
		case header.Core:
			r.plans[i] = plan{}
		}
	}
}

func (d *dispatcher) process(r *run) {
	started := time.Now()
	for i := range r.Messages {
		if i > 0 && time.Since(started) > processBudget {
			r.shorten(i)
			return
		}
		m, p := &r.Messages[i], &r.plans[i]
		// Copies, because a retry and a dead letter need the original.
		p.processed = &swap.Message{
			Subject: m.Subject, ID: m.Name(), Tags: slices.Clone(m.Tags), Due: time.Unix(0, m.Due).UTC(),
			Header: nats.Header{}, Body: bytes.Clone(r.bodies[i].Data),
		}
		addUserHeaders(p.processed.Header, r.bodies[i].Header)
		if keep, err := r.chain.Run(d.ctx, p.processed, m.MaybeSent); err != nil {
			p.verdict = tracker.Kill
			p.fault = &tracker.Fault{Code: problem.ProcessorFailed, Text: problem.Clip(err.Error(), 400) + "; fix the processor, then retry the dead letter"}
		} else if !keep {
			p.verdict = tracker.Filter
		}
	}
}
