package sidecar

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// outbox holds messages from their release until their settle is in the log.
type outbox struct {
	departing []*run
	flying    int
	lanes     map[string]*laneState
	unsettled []settle
	// settleBy is when the unsettled go in a record of their own. recorded counts those before them.
	settleBy int64
	recorded int
}

type laneState struct {
	flights int
	heard   time.Time
	// failures counts those that the tracker has not seen yet.
	failures int
}

func newOutbox() outbox { return outbox{lanes: map[string]*laneState{}} }

// heldUp reports whether a lane's target has just failed, or has gone quiet.
func (d *dispatcher) heldUp(lane string, now time.Time) bool {
	l := d.lanes[lane]
	return l != nil && (l.failures > 0 || now.Sub(l.heard) > stallTime)
}

func (d *dispatcher) sendReleased() {
	for _, r := range d.departing {
		parcels := make([]jetstream.Parcel, len(r.Messages))
		for i := range parcels {
			parcels[i] = jetstream.Parcel{Seq: r.Messages[i].Seq, Route: r.plans[i].route}
		}
		d.sender.Send(r.target(0), parcels, d.filler(r), func(settles []tracker.Settle) {
			d.mail.Put(func() { d.onLanded(r, settles) })
		})
	}
	d.departing = nil
}

func (d *dispatcher) onLanded(r *run, settles []tracker.Settle) {
	d.flying -= weigh(r.Messages)
	d.redeem(r)
	l := d.lane(r.Lane)
	l.flights, l.heard = l.flights-1, time.Now()
	now := d.clock.now()
	for i, s := range settles {
		switch m := &r.Messages[i]; {
		case s.Outcome != tracker.Accepted && l.failures == 0:
			// The stream may be gone, or one may have come.
			d.routes.Forget(r.target(0), r.plans[i].route)
		case s.Outcome == tracker.Accepted && m.State == tracker.Dead:
			d.warn("dead-lettered", "subject", m.Subject, "id", m.RunID(), "code", m.Fault.Code, "error", m.Fault.Text)
		case s.Outcome == tracker.Accepted:
			d.tally.Late.Observe(time.Duration(now - max(m.Due, m.Stored)))
		}
		if doubt := r.plans[i].doubt; doubt != "" && s.Outcome == tracker.Accepted {
			d.onSentInDoubt(r.target(0), &r.Messages[i], doubt)
		}
		if s.Fault != nil && r.target(0) != r.Lane {
			s.Fault = &tracker.Fault{Code: s.Fault.Code, Text: "routed to " + problem.Quote(r.target(0)) + ": " + s.Fault.Text}
		}
		d.noteOutcome(r.Lane, s)
	}
	// A series' next run waits for the settle of this one.
	if d.tidyLane(r.Lane); d.tracker.Throttled(r.Lane) || slices.ContainsFunc(r.Messages, recurs) {
		d.settleBy = 0
	}
}

func recurs(m tracker.Message) bool { return m.Series != nil }

func (d *dispatcher) lane(name string) *laneState {
	l := d.lanes[name]
	if l == nil {
		l = &laneState{heard: time.Now()}
		d.lanes[name] = l
	}
	return l
}

func (d *dispatcher) tidyLane(name string) {
	if l := d.lanes[name]; l.flights == 0 && l.failures == 0 {
		delete(d.lanes, name)
	}
}
