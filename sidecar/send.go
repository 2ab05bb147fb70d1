package sidecar

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/jetstream"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/tracker"
)

// settleLinger is how long a success waits to be settled with the next release. That saves one
// write in three at a steady rate. A crash in that time sends the message again.
const settleLinger = 50 * time.Millisecond

var faultStale = &tracker.Fault{Code: problem.Undeliverable, Text: "a message that may have been sent was held up past the duplicate window, and is looked for first"}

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

type settle struct {
	tracker.Settle
	lane string
}

func newOutbox() outbox { return outbox{lanes: map[string]*laneState{}} }

func weigh(messages []tracker.Message) (weight int) {
	for i := range messages {
		weight += 1 + messages[i].Size/weightBytes
	}
	return weight
}

// heldUp reports whether a lane's target has just failed, or has gone quiet.
func (d *dispatcher) heldUp(lane string, now time.Time) bool {
	l := d.lanes[lane]
	return l != nil && (l.failures > 0 || now.Sub(l.heard) > stallTime)
}

// queueReleased pairs each released message with its plan. They come in the order of the runs.
func (d *dispatcher) queueReleased(runs []*run, released []tracker.Message) {
	for _, r := range runs {
		count := 0
		for i, p := range r.plans {
			if len(released) == 0 || released[0].Seq != r.Messages[i].Seq {
				continue
			}
			m := released[0]
			if released = released[1:]; m.State == tracker.Dead && p.route != d.deadPlan().route {
				p = d.deadPlan() // a series' run dies in its own lane
			}
			if p.stored {
				d.noteOutcome(r.Lane, tracker.Settle{Seq: m.Seq, Outcome: tracker.Accepted})
				d.settleBy = 0
				continue
			}
			if p.sendBy != 0 && d.clock.now() > p.sendBy {
				p.unrouted = faultStale
			}
			// Behind a failure it would overtake what must be sent again.
			if l := d.lanes[r.Lane]; p.unrouted != nil || l != nil && l.failures > 0 {
				d.noteOutcome(r.Lane, tracker.Settle{Seq: m.Seq, Outcome: tracker.Refused, Fault: p.unrouted})
				continue
			}
			r.Messages[count], r.bodies[count], r.plans[count] = m, r.bodies[i], p
			count++
		}
		if r.shorten(count); count == 0 {
			d.redeem(r)
			continue
		}
		for d.flying += weigh(r.Messages); r != nil; {
			d.lane(r.Lane).flights++
			d.departing = append(d.departing, r)
			r = r.splitAtNextTarget()
		}
	}
}

// splitAtNextTarget leaves the run its first messages that share a target, and returns the rest, or nil.
func (r *run) splitAtNextTarget() *run {
	for i := range r.Messages {
		if r.target(i) != r.target(0) {
			rest := *r
			rest.Messages, rest.bodies, rest.plans = r.Messages[i:], r.bodies[i:], r.plans[i:]
			r.shorten(i)
			r.weight = weigh(r.Messages)
			rest.weight -= r.weight
			return &rest
		}
	}
	return nil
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

func (d *dispatcher) noteOutcome(lane string, s tracker.Settle) {
	switch s.Outcome {
	case tracker.Refused:
		d.tally.Refused++
	case tracker.Unsure:
		d.tally.Unsure++
	default:
	}
	if s.Outcome != tracker.Accepted {
		l := d.lane(lane)
		if l.failures++; l.failures > 1 && s.Outcome != tracker.Rejected {
			s.Fault = nil // the reason once is enough
		} else if _, known := d.tracker.Refusal(lane); !known && s.Fault != nil && s.Outcome != tracker.Rejected {
			d.warn("a target refuses; trying again", "subject", cmp.Or(lane, d.names.Dead(">")), "reason", s.Fault.Text)
		}
	}
	if s.Outcome != tracker.Accepted {
		d.settleBy = 0
	} else if len(d.unsettled) == 0 {
		d.settleBy = d.clock.now() + int64(settleLinger)
	}
	d.unsettled = append(d.unsettled, settle{s, lane})
}

// markSettled drops the first count settles, which the tracker has now applied.
func (d *dispatcher) markSettled(count int) {
	for _, s := range d.unsettled[:count] {
		if s.Outcome != tracker.Accepted {
			d.lanes[s.lane].failures--
			d.tidyLane(s.lane)
		}
	}
	d.unsettled, d.recorded = slices.Delete(d.unsettled, 0, count), d.recorded+count
	// Those that came meanwhile get a wait of their own, unless something was in a hurry.
	if count > 0 && d.settleBy != 0 {
		d.settleBy = d.clock.now() + int64(settleLinger)
	}
}

// settleNow hurries the settles in hand, and returns the test for their being in the log.
func (d *dispatcher) settleNow() (recorded func() bool) {
	d.settleBy = 0
	all := d.recorded + len(d.unsettled)
	return func() bool { return d.recorded >= all || d.owner != d }
}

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
