package sourcing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file notices that an origin's sequences have come to mean other messages. A stream that is created
// again gets a new identity, and so does one that is restored from a backup. A stream that loses its end in a
// power loss keeps its identity, but then has a message that is newer than its sequence is known to be.
//
// Restored messages keep their times. So one rule serves all three: the messages that are older than the
// change are the old ones, and all that follow them are new.

const (
	// minPause is the shortest time in which a server can stop and start again.
	minPause = int64(100 * time.Millisecond)
	// maxPauses is how many pauses in a reading's copies are looked into in one round.
	maxPauses = 32
)

// sighting says that an origin had a message with this sequence by this time. Its JSON is stored.
type sighting struct {
	Seq  uint64 `json:"seq"`
	Time int64  `json:"time"`
}

// pause is a time in which a reading had no copy. If the origin's server was down, there was a pause.
type pause struct {
	lastCopy sighting
	length   int64
}

// notePause keeps the longest pauses of a round.
func (p *pass) notePause(until int64) {
	added := pause{lastCopy: p.LastCopy, length: until - p.LastCopy.Time}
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

// followOrigin brings the ledger up to date with an origin's state.
func (r *round) followOrigin(ctx context.Context, o *origin, state *streams.Origin) error {
	if o.Identity == "" {
		r.learnIdentity(o, state.Identity)
	}
	if state.Identity != o.Identity {
		// The old stream's last copies may have reached the log since this round read it.
		if err := r.scanAgain(ctx); err != nil {
			return err
		}
	}
	oldUntil, hasChanged := r.findChange(ctx, o, state)
	if hasChanged {
		if err := r.followChange(ctx, o, state, max(oldUntil, o.Cut.Time)); err != nil {
			return fmt.Errorf("it was restored or has lost its newest messages, and those that are new cannot be told "+
				"from those that were taken: %w", err)
		}
	}
	// A leader that has been deposed may report an earlier state.
	if hasChanged || state.LastSeq > o.Last.Seq {
		o.Last = sighting{Seq: state.LastSeq, Time: state.LastTime}
	}
	// A stream that ends below a known message may have lost its end. That shows only once it has stored another.
	isAhead := func(p *pass) bool { return p.Rewritten == nil && p.LastCopy.Seq > state.LastSeq }
	if r.hasReadLog() && state.LastSeq >= o.Last.Seq && !slices.ContainsFunc(r.readingsOf(o), isAhead) {
		r.keeper.originsSeen[o.Stream] = r.now
	}
	return nil
}

// confirmOrigin fails if the origin is no longer the stream that the round has followed. What was read from it
// meanwhile may be other messages with the same sequences.
func (r *round) confirmOrigin(ctx context.Context, stream string, state *streams.Origin) error {
	again, err := r.Streams.State(ctx, stream)
	if err == nil && again.Identity != state.Identity {
		return errors.New("the stream has just been created again or restored")
	}
	state.FirstSeq = max(state.FirstSeq, again.FirstSeq) // It may have removed some of what was asked for.
	return err
}

// learnIdentity is for an origin that could not be read when its source was adopted.
func (r *round) learnIdentity(o *origin, identity string) {
	o.Identity = identity
	for _, p := range r.readingsOf(o) {
		p.Identity = identity
	}
	r.raiseVersion(r.log)
}

// findChange reports whether an origin's sequences have changed their meaning, and if so, the time until which
// its messages are the old ones.
func (r *round) findChange(ctx context.Context, o *origin, state *streams.Origin) (oldUntil int64, hasChanged bool) {
	switch {
	case state.Identity != o.Identity && r.hasReadLog():
		// The messages that were taken are older than TakenAt, and the new ones are newer than the stream.
		// These times may come from different clocks, so the time halfway between is the safest.
		return max(o.Last.Time, min(state.Created, o.TakenAt/2+state.Created/2)), true
	case state.Identity != o.Identity:
		return max(o.Last.Time, state.Created), true
	case state.LastTime <= o.Last.Time || state.FirstSeq > state.LastSeq:
		return 0, false
	}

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

// followChange finds out which of an origin's sequences have kept their meaning, and gives up the others.
func (r *round) followChange(ctx context.Context, o *origin, state *streams.Origin, oldUntil int64) error {
	oldUntil, err := r.refineChange(ctx, o, state, oldUntil)
	if err != nil {
		return err
	}
	lastOld, err := r.lastUntil(ctx, o.Stream, state, oldUntil)
	if err != nil {
		return err
	}
	var afterCut streams.OriginMessage
	if o.Cut.Time > 0 && lastOld > o.Cut.Seq {
		afterCut, err = r.Streams.Find(ctx, o.Stream, follow.Query{Seq: o.Cut.Seq + 1, NextOn: ">"})
	}
	isCutOff := afterCut.Seq != 0 && afterCut.Time <= o.Cut.Time
	if isCutOff {
		lastOld, err = r.lastUntil(ctx, o.Stream, state, o.Cut.Time)
	}
	if err == nil {
		err = r.confirmOrigin(ctx, o.Stream, state)
	}
	if err != nil {
		return err
	}

	if !isCutOff {
		r.replaceOrigin(o, state, sighting{Seq: lastOld, Time: oldUntil})
	} else {
		// This backup brings back what an earlier one cut off. That has been taken, or counted as missed.
		r.replaceOrigin(o, state, sighting{Seq: o.Cut.Seq, Time: oldUntil})
		o.Done = addSpan(o.Done, model.Span{Filter: ">", After: o.Cut.Seq, UpTo: lastOld})
	}
	o.Cut = sighting{Seq: lastOld, Time: oldUntil}
	return nil
}

// refineChange corrects the time of a change by the first message that is newer than it.
func (r *round) refineChange(ctx context.Context, o *origin, state *streams.Origin, oldUntil int64) (int64, error) {
	after := oldUntil
	if state.Identity != o.Identity {
		after = min(oldUntil, max(o.Last.Time+minPause, o.Cut.Time))
	}
	next, err := r.Streams.Find(ctx, o.Stream, follow.Query{From: time.Unix(0, after+1), NextOn: ">"})
	switch {
	case errors.Is(err, streams.ErrDenied):
		return oldUntil, nil
	case err != nil || next.Seq == 0:
		return oldUntil, err
	case state.Identity == o.Identity:
		// If the server was behind, it has copied old messages since. It has copied no new one before this.
		return max(oldUntil, next.Time-minPause), nil
	case next.Seq <= o.Last.Seq:
		// The stream has been replaced twice, and the messages from between are new too.
		return after, nil
	}
	return oldUntil, nil
}

// lastUntil returns the sequence up to which an origin's messages are not newer than the given time.
func (r *round) lastUntil(ctx context.Context, stream string, state *streams.Origin, until int64) (uint64, error) {
	switch {
	case state.LastTime <= until:
		return state.LastSeq, nil
	case state.FirstTime > until || state.FirstSeq > state.LastSeq:
		return state.BeginsAfter, nil
	}
	first, err := r.Streams.Find(ctx, stream, follow.Query{From: time.Unix(0, until+1), NextOn: ">"})
	if first.Seq == 0 {
		return state.LastSeq, err
	}
	return first.Seq - 1, nil
}

// replaceOrigin closes an origin's readings, and has their successors take what follows the last old message.
func (r *round) replaceOrigin(o *origin, state *streams.Origin, lastOld sighting) {
	r.Logger.Info("a source's stream was created again, restored or cut short, and its new messages will be taken",
		"stream", o.Stream, "after_sequence", lastOld.Seq)
	rest := streams.Range{First: lastOld.Seq + 1, Last: endless}
	for _, wanted := range r.Sources {
		if wanted.Stream != o.Stream {
			continue
		}
		if r.openPass(wanted.Source) == nil {
			r.missUnread(wanted, o, state, lastOld.Seq)
		}
		for i := range wanted.Takes {
			wanted.Takes[i].After = min(wanted.Takes[i].After, lastOld.Seq)
		}
		wanted.CountAfter = max(min(wanted.CountAfter, lastOld.Seq), state.BeginsAfter)
	}
	for _, p := range r.readingsOf(o) {
		if p.Identity == state.Identity {
			r.cutReading(p, o, state, lastOld)
		} else {
			if !p.Closing {
				p.raiseHigh(o.Last.Seq) // The old stream had these, so any that was not taken is missed.
			}
			p.Rewritten = append(p.Rewritten, rest)
		}
		r.closeReading(p)
	}
	o.Done = spansWithout(o.Done, rest)
	o.Identity = state.Identity
}

// cutReading is for an origin that has lost its end. The server goes on from its position, so whatever it copies
// above that is new, even after this round.
func (r *round) cutReading(p *pass, o *origin, state *streams.Origin, lastOld sighting) {
	position := max(p.lastCopyUntil(lastOld.Time), p.Fence, lastOld.Seq)
	p.Rewritten = append(p.Rewritten, streams.Range{First: lastOld.Seq + 1, Last: position})
	if !p.Closing && o.Last.Time <= lastOld.Time {
		r.miss(p, state, o.Last.Seq-min(position, o.Last.Seq), causeReplaced)
	}
	if p.LastCopy.Time <= lastOld.Time {
		// What has been checked above the position was other messages.
		p.High = min(p.High, position)
		p.Gaps = between(p.Gaps, 0, p.High)
		p.Listed = min(p.Listed, p.High)
	}
}

// missUnread counts the lost messages that a source's next reading would have taken.
func (r *round) missUnread(wanted *wantedSource, o *origin, state *streams.Origin, lastOld uint64) {
	ended := origin{Done: o.Done}
	for _, p := range r.readingsOf(o) {
		ended.addDone(p)
	}
	after := max(startOf(wanted.Takes, ended.Done), wanted.CountAfter, lastOld)
	r.miss(&pass{Source: wanted.Source}, state, o.Last.Seq-min(after, o.Last.Seq), causeReplaced)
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
