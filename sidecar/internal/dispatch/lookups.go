package dispatch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// The bucket answers lookups more slowly than a burst comes due. So a partition has only so many messages
// waiting for them, and parks the subjects of the rest. Light traffic has room of its own, and goes first.

const (
	// These are the reasons for which a subject is parked.
	waitsForLookups = "its subject waits for its turn to be checked against the blocks"
	waitsForMirror  = "its subject waits until the sidecar has read the blocks"

	// ordinaryLookupCredits and urgentLookupCredits limit what a partition has waiting for lookups.
	ordinaryLookupCredits = 2 * RoundMessages
	urgentLookupCredits   = 256
	// urgentRoundCredits is how much of one round can be urgent.
	urgentRoundCredits = urgentLookupCredits / 2
	// unparkInterval is how often parked subjects are let go, so that those before them can be selected first.
	unparkInterval = 10 * time.Millisecond
)

// lookupRoom decides which of a dispatcher's batches may wait for lookups. Its zero value has none waiting.
type lookupRoom struct {
	// These count the credits of the batches that wait.
	ordinary, urgent int
	// crowdDue is the latest due time of a light batch that was one too many for its round. Each subject of a
	// burst on many subjects is light too, so only what comes due later than that is urgent.
	crowdDue int64
	// nextUnpark is the earliest time at which parked subjects are let go again.
	nextUnpark int64
}

// admit marks the urgent ones among a round's suspects, and splits them by whether there is room for them.
func (r *lookupRoom) admit(suspects []*suspect) (admitted, refused []*suspect) {
	light := slices.DeleteFunc(slices.Clone(suspects), func(s *suspect) bool { return !s.light })
	slices.SortStableFunc(light, func(a, b *suspect) int { return cmp.Compare(b.lastDue(), a.lastDue()) })
	newer := 0
	for _, s := range light {
		if newer >= urgentRoundCredits {
			r.crowdDue = max(r.crowdDue, s.lastDue())
		}
		newer += creditsFor(s.batch.messages)
	}
	for _, s := range light {
		s.urgent = s.lastDue() > r.crowdDue && r.urgent < urgentLookupCredits
		if s.urgent {
			r.urgent += creditsFor(s.batch.messages)
		}
	}

	for _, s := range suspects {
		switch {
		case s.urgent:
			admitted = append(admitted, s)
		case r.ordinary < ordinaryLookupCredits:
			r.ordinary += creditsFor(s.batch.messages)
			admitted = append(admitted, s)
		default:
			refused = append(refused, s)
		}
	}
	return admitted, refused
}

// end gives back the room of a suspect that was admitted.
func (r *lookupRoom) end(s *suspect) {
	if s.urgent {
		r.urgent -= creditsFor(s.batch.messages)
	} else {
		r.ordinary -= creditsFor(s.batch.messages)
	}
}

func (s *suspect) lastDue() int64 {
	last := &s.batch.messages[len(s.batch.messages)-1]
	return max(last.Due, last.Stored)
}

// putBack drops a batch that is not in the pipeline, and parks its subject. Its messages stay pending.
func (d *Dispatcher) putBack(b *batch, reason string) {
	delete(d.busy, b.subject)
	if b.parkedFor == waitsForPace {
		d.pace.unreleased--
	}
	b.shorten(0)
	d.recharge(b, nil)
	d.finish(b)
	if b.attempt != nil {
		d.replies.onReleased(b.attempt, 0)
	}
	d.partition.Tracker.Park(private.Key{}, b.subject, reason)
}

// unparkForBlocks lets go of the first subjects that putBack has parked, as far as they can be checked now. It
// returns when it must be called again.
func (d *Dispatcher) unparkForBlocks() (wake int64) {
	tracker, now := d.partition.Tracker, d.shared.Clock.Now()
	if !d.anyParkedForBlocks(now) {
		return model.Never
	}
	if now < d.lookups.nextUnpark {
		return d.lookups.nextUnpark
	}
	d.lookups.nextUnpark = now + int64(unparkInterval)

	unpark := func(reason string, subjects int) {
		for _, parked := range tracker.ParkedBatches(reason, now, subjects, math.MaxInt32, model.QueueFilter{}) {
			tracker.Park(private.Key{}, parked.Subject, "")
		}
	}
	if room := ordinaryLookupCredits - d.lookups.ordinary; room >= RoundMessages {
		unpark(waitsForLookups, room)
	}
	if !d.shared.Bucket.MirrorIsBehind() {
		unpark(waitsForMirror, ordinaryLookupCredits)
	}
	return d.lookups.nextUnpark
}

func (d *Dispatcher) anyParkedForBlocks(now int64) bool {
	tracker, all := d.partition.Tracker, model.QueueFilter{}
	return tracker.AnyParked(waitsForLookups, now, all) || tracker.AnyParked(waitsForMirror, now, all)
}
