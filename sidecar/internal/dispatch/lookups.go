package dispatch

import (
	"math"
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
	// maxTurns bounds the turns that are remembered. A subject that is let go may never reach a barrier.
	maxTurns = 4 * ordinaryLookupCredits
	// unparkInterval is how often parked subjects are let go, so that those before them can be selected first.
	unparkInterval = 10 * time.Millisecond
)

// lookupRoom decides which of a dispatcher's batches may wait for lookups. Its zero value has none waiting.
type lookupRoom struct {
	// These count the credits of the batches that wait.
	ordinary, urgent int
	// turns has the subjects that were let go from the line, until their next batch comes.
	turns map[string]bool
	// nextUnpark is the earliest time at which parked subjects are let go again.
	nextUnpark int64
}

// admit reports whether a suspect may wait for lookups, and marks it if it is urgent. While other subjects stand
// in line, only light traffic and those whose turn has come get in, so that the line cannot starve.
func (r *lookupRoom) admit(s *suspect, hasLine bool) bool {
	hasTurn := r.turns[s.batch.subject]
	delete(r.turns, s.batch.subject)
	switch {
	case s.batch.light && r.urgent < urgentLookupCredits:
		s.urgent = true
		r.urgent += creditsFor(s.batch.messages)
	case r.ordinary < ordinaryLookupCredits && (hasTurn || !hasLine):
		r.ordinary += creditsFor(s.batch.messages)
	default:
		return false
	}
	return true
}

// giveTurn notes that a subject has been let go from the line.
func (r *lookupRoom) giveTurn(subject string) {
	if r.turns == nil || len(r.turns) >= maxTurns {
		r.turns = map[string]bool{}
	}
	r.turns[subject] = true
}

// end gives back the room of a suspect that was admitted.
func (r *lookupRoom) end(s *suspect) {
	if s.urgent {
		r.urgent -= creditsFor(s.batch.messages)
	} else {
		r.ordinary -= creditsFor(s.batch.messages)
	}
}

// putBack drops a batch that is not in the pipeline, and parks its subject. Its messages stay pending.
func (d *Dispatcher) putBack(b *batch, reason string) {
	d.endPass(b)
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
			d.lookups.giveTurn(parked.Subject)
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
