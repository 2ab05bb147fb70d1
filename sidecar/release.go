package sidecar

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// What one record may hold. itemBytes is the most that an item takes, but for its fault.
const (
	maxRecordReleases = 2 * batchMessages
	maxRecordResolves = 512
	itemBytes         = 32
)

// written is what the record in flight holds.
type written struct {
	runs    []*run
	settles int
}

// writeRecord puts the settles and releases that are waiting into one record, as far as they fit.
// Settles wait a little for a release to ride with. It returns when that wait is over.
func (d *dispatcher) writeRecord() (wake int64) {
	if d.written != nil {
		return tracker.Never
	}
	if len(d.cleared) == 0 && !d.tracker.WantsRecord() && !d.wantsMark {
		if len(d.unsettled) == 0 {
			return tracker.Never
		}
		if d.clock.now() < d.settleBy {
			return d.settleBy
		}
	}
	room := d.log.MaxRecordBytes()
	fits := func(fault *tracker.Fault) bool {
		if room -= itemBytes; fault != nil {
			room -= len(fault.Code) + len(fault.Text)
		}
		return room >= 0
	}
	record := &tracker.Record{Epoch: d.epoch, Resolves: d.tracker.Unpinned(min(maxRecordResolves, room/itemBytes/2))}
	room -= len(record.Resolves) * itemBytes
	for _, s := range d.unsettled {
		if !fits(s.Fault) {
			break
		}
		record.Settles = append(record.Settles, s.Settle)
	}
	runs := d.nextRuns()
	for _, r := range runs {
		record.Barrier, record.Processors = runs[0].barrier, r.chain.Version()
		for i, p := range r.plans {
			if fits(p.fault) {
				record.Releases = append(record.Releases, tracker.Release{Seq: r.Messages[i].Seq, Verdict: p.verdict, Fault: p.fault, Until: p.until})
			}
		}
	}
	if len(record.Resolves)+len(record.Settles)+len(runs) > 0 || d.wantsMark {
		d.written = &written{runs: runs, settles: len(record.Settles)}
		d.append(record)
	}
	return tracker.Never
}

// nextRuns takes cleared runs that share a barrier and a version of the processors.
func (d *dispatcher) nextRuns() []*run {
	count, messages := 0, 0
	for _, r := range d.cleared {
		if first := d.cleared[0]; messages >= maxRecordReleases || r.barrier != first.barrier || r.chain != first.chain {
			break
		}
		count, messages = count+1, messages+len(r.Messages)
	}
	runs := slices.Clone(d.cleared[:count])
	d.cleared = slices.Delete(d.cleared, 0, count)
	return runs
}

// onRecord takes the read-back. Only what the tracker released on applying it may be sent.
func (d *dispatcher) onRecord(ours bool, released []tracker.Message) {
	w := d.written
	if w == nil {
		return
	}
	d.written, d.wantsMark = nil, false
	if ours {
		d.markSettled(w.settles)
	}
	for _, r := range w.runs {
		delete(d.busy, r.Lane)
		if early := r.Messages[0].Due - d.tracker.Now(); early > 0 {
			d.notBefore = d.clock.now() + min(early, int64(time.Second))
		}
	}
	d.queueReleased(w.runs, released)
}

var faultStale = &tracker.Fault{Code: problem.Undeliverable, Text: "a message that may have been sent was held up past the duplicate window, and is looked for first"}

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
