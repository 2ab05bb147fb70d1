package sidecar

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// Windows are in weight: a message weighs one, and one more for each 4 KiB.
const (
	weightBytes = 4 << 10
	// A partition may always have minWindow in the air, and more while the instance has room.
	minWindow      = 256
	maxWindow      = 2048
	instanceWindow = 4096
	// What is unanswered after stallTime stops counting toward those, so that a silent target does
	// not hold up the others. hardWindow keeps all of it below what a stream will queue.
	stallTime  = 250 * time.Millisecond
	hardWindow = 4096
)

// settleLinger is how long a success waits to be settled with the next release. That saves one
// write in three at a steady rate. A crash in that time sends the message again.
const settleLinger = 50 * time.Millisecond

// outbox holds messages from their release until their settle is in the log.
type outbox struct {
	departing []*flight
	flying    int
	waves     []*wave
	lanes     map[string]*laneState
	unsettled []settle
	// settleBy is when the unsettled go in a record of their own. recorded counts those before them.
	settleBy int64
	recorded int
}

// flight is the messages of one run that were released.
type flight struct {
	lane     string
	messages []tracker.Message
	plans    []plan
	weight   int
	wave     *wave
}

// wave is the flights of one record.
type wave struct {
	sent   time.Time
	weight int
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

// windowFull also says how soon time alone may open the window.
func (d *dispatcher) windowFull(now time.Time) (full bool, recheck time.Duration) {
	d.waves = slices.DeleteFunc(d.waves, func(w *wave) bool { return w.weight == 0 || now.Sub(w.sent) > stallTime })
	recent := 0
	for _, w := range d.waves {
		recent += w.weight
	}
	return d.flying >= hardWindow || recent >= maxWindow || recent >= minWindow && d.inFlight.Load() >= instanceWindow, stallTime
}

// heldUp reports whether a lane's target has just failed, or has gone quiet.
func (d *dispatcher) heldUp(lane string, now time.Time) bool {
	l := d.lanes[lane]
	return l != nil && (l.failures > 0 || now.Sub(l.heard) > stallTime)
}

// queueReleased pairs each released message with its plan. They come in the order of the runs.
func (d *dispatcher) queueReleased(runs []*run, released []tracker.Message) {
	w := &wave{sent: time.Now()}
	for _, r := range runs {
		f := &flight{lane: r.Lane, messages: r.Messages[:0], plans: r.plans[:0], wave: w}
		for i, p := range r.plans {
			if len(released) == 0 || released[0].Seq != r.Messages[i].Seq {
				continue
			}
			m := released[0]
			released = released[1:]
			// Behind a failure it would overtake what must be sent again.
			if l := d.lanes[r.Lane]; p.unrouted != nil || l != nil && l.failures > 0 {
				d.noteOutcome(r.Lane, tracker.Settle{Seq: m.Seq, Outcome: tracker.Refused, Fault: p.unrouted})
				continue
			}
			f.messages, f.plans = append(f.messages, m), append(f.plans, p)
			f.weight += 1 + (len(m.Header)+len(m.Body))/weightBytes
		}
		if len(f.messages) > 0 {
			d.lane(f.lane).flights++
			d.departing, w.weight = append(d.departing, f), w.weight+f.weight
		}
	}
	if w.weight > 0 {
		d.waves, d.flying = append(d.waves, w), d.flying+w.weight
	}
}

func (d *dispatcher) sendReleased() {
	for _, f := range d.departing {
		parcels := make([]jetstream.Parcel, len(f.messages))
		for i := range parcels {
			parcels[i] = jetstream.Parcel{Seq: f.messages[i].Seq, Route: f.plans[i].route}
		}
		d.inFlight.Add(int64(f.weight))
		d.sender.Send(f.lane, parcels, d.filler(f), func(settles []tracker.Settle) {
			d.inFlight.Add(-int64(f.weight))
			d.mail.Put(func() { d.onLanded(f, settles) })
		})
	}
	d.departing = nil
}

func (d *dispatcher) onLanded(f *flight, settles []tracker.Settle) {
	d.flying, f.wave.weight = d.flying-f.weight, f.wave.weight-f.weight
	l := d.lane(f.lane)
	l.flights, l.heard = l.flights-1, time.Now()
	for i, s := range settles {
		switch m := &f.messages[i]; {
		case s.Outcome != tracker.Accepted && l.failures == 0:
			// The stream may be gone, or one may have come.
			d.routes.Forget(f.lane, f.plans[i].route)
		case s.Outcome == tracker.Accepted && m.State == tracker.Dead:
			d.warn("dead-lettered", "subject", m.Subject, "id", m.Name(), "code", m.Fault.Code, "error", m.Fault.Text)
		}
		d.noteOutcome(f.lane, s)
	}
	if d.tidyLane(f.lane); d.tracker.Throttled(f.lane) {
		d.settleBy = 0
	}
}

func (d *dispatcher) noteOutcome(lane string, s tracker.Settle) {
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
