package sourcing

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// This file is for an origin that has lost its newest messages and kept its identity, as in a power loss. New
// messages then reuse the lost sequences, and the server passes over them.

const (
	// minPause is the shortest time in which a server can stop and start again.
	minPause = int64(100 * time.Millisecond)
	// maxPauses is how many pauses in a reading's copies are looked into in one round.
	maxPauses = 32
)

// findLostEnd reports whether an origin has a message that is newer than its sequence is known to be. If so, it
// also returns the time until which its messages are the old ones.
func (r *round) findLostEnd(ctx context.Context, o *origin, state *streams.Origin) (oldUntil int64, hasLost bool) {
	var sightings []sighting
	if o.Last.Time > 0 {
		sightings = append(sightings, o.Last)
	}
	for _, p := range r.readingsOf(o) {
		// A message is older than its copy only if one clock gave both times.
		if p.Rewritten != nil || state.Server == "" || state.Server != r.log.Server {
			continue
		}
		for _, copied := range p.lastCopies() {
			sightings = append(sightings, sighting{Seq: copied.Seq, Time: copied.Time + minPause})
		}
	}
	for _, s := range sightings {
		if r.timeAt(ctx, o, state, s.Seq) > s.Time {
			oldUntil = max(oldUntil, s.Time)
		}
	}
	return oldUntil, oldUntil > 0
}

// pause is a time in which a reading had no copy. If the origin's server was down, there was a pause.
type pause struct {
	lastCopy sighting
	length   int64
	// nextSeq is the sequence of the copy that ended the pause.
	nextSeq uint64
}

// notePause keeps the longest pauses of a round.
func (p *pass) notePause(next sighting) {
	added := pause{lastCopy: p.LastCopy, length: next.Time - p.LastCopy.Time, nextSeq: next.Seq}
	if p.LastCopy.Seq == 0 || added.length <= minPause {
		return
	}
	p.pauses = append(p.pauses, added)
	if len(p.pauses) > maxPauses {
		slices.SortFunc(p.pauses, func(a, b pause) int { return cmp.Compare(b.length, a.length) })
		p.pauses = p.pauses[:maxPauses]
	}
}

// lastCopies returns a reading's last copy, and those before its pauses.
func (p *pass) lastCopies() []sighting {
	var copies []sighting
	for _, each := range p.pauses {
		copies = append(copies, each.lastCopy)
	}
	if p.LastCopy.Seq > 0 {
		copies = append(copies, p.LastCopy)
	}
	return copies
}

// lastCopyUntil returns the highest sequence that is known to have been copied by a time.
func (p *pass) lastCopyUntil(until int64) (seq uint64) {
	for _, copied := range p.lastCopies() {
		if copied.Time <= until {
			seq = max(seq, copied.Seq)
		}
	}
	return seq
}

// timeAt returns a time before which the origin's present message with a sequence cannot have been stored, or
// zero. It does not ask an origin that is being watched, which had no time to lose its end and grow past it again.
func (r *round) timeAt(ctx context.Context, o *origin, state *streams.Origin, seq uint64) int64 {
	if seq >= state.LastSeq {
		return state.LastTime
	}
	if r.Now().Sub(r.keeper.originsSeen[o.Stream]) < watchedWithin {
		return 0
	}
	message, err := r.Streams.Find(ctx, o.Stream, follow.Query{Seq: seq})
	if err != nil {
		r.keeper.originsSeen[o.Stream] = r.Now() // The other requests would fail too.
	}
	return message.Time
}

// cutReading is for an origin that has lost its end. The server goes on from its position, so whatever it copies
// above that is new, even after this round.
func (r *round) cutReading(p *pass, o *origin, state *streams.Origin, lastOld sighting) {
	position := max(p.lastCopyUntil(lastOld.Time), p.Boundary, lastOld.Seq)
	p.Rewritten = append(p.Rewritten, streams.Range{First: lastOld.Seq + 1, Last: position})
	if !p.Closing && o.Last.Time <= lastOld.Time {
		r.miss(p, state, o.Last.Seq-min(position, o.Last.Seq), causeReplaced)
	}
	if p.LastCopy.Time <= lastOld.Time {
		// What has been checked above the position was other messages.
		p.High = min(p.High, position)
		p.Gaps = between(p.Gaps, 0, p.High)
		p.Listed = min(p.Listed, p.High)
		return
	}
	// The server has gone on already. What it passed over before its first new copy may have been checked as other
	// messages, so the next reading looks at it again.
	for _, each := range p.pauses {
		spansLoss := each.lastCopy.Time <= lastOld.Time && lastOld.Time < each.lastCopy.Time+each.length
		if spansLoss && each.nextSeq > position+1 {
			passedOver := []streams.Range{{First: position + 1, Last: each.nextSeq - 1}}
			p.Rewritten = append(p.Rewritten, without(passedOver, p.Gaps)...)
		}
	}
}
