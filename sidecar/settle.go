package sidecar

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/tracker"
)

// settleLinger is how long a success waits to be settled with the next release. That saves one
// write in three at a steady rate. A crash in that time sends the message again.
const settleLinger = 50 * time.Millisecond

type settle struct {
	tracker.Settle
	lane string
}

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

// settled reports whether nothing is released, or about to be, and not settled. Asking hurries it.
func (d *dispatcher) settled() bool {
	d.settleBy = 0
	return d.written == nil && !d.atBarrier && len(d.cleared) == 0 && d.flying == 0 && len(d.unsettled) == 0
}
