package sourcing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// This file notices that an origin's sequences have come to mean other messages. A stream that is created
// again gets a new identity, and so does one that is restored from a backup. A stream that loses its end in a
// power loss keeps its identity, but then has a message that is newer than its sequence is known to be.
//
// Restored messages keep their times. So one rule serves all three: the messages that are older than the
// change are the old ones, and all that follow them are new.

// restoreStalledAfter is how long a restore may add no message before it counts as finished.
const restoreStalledAfter = time.Minute

// errRestoring means that an origin may be in the middle of a restore.
var errRestoring = errors.New("the stream may be being restored")

// sighting says that an origin had a message with this sequence by this time. Its JSON is stored.
type sighting struct {
	Seq  uint64 `json:"seq"`
	Time int64  `json:"time"`
}

// followOrigin brings the ledger up to date with an origin's state. If it may wait, it fails with errRestoring
// while it is too early to do so.
func (r *round) followOrigin(ctx context.Context, o *origin, state *streams.Origin, mayWait bool) error {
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
	oldUntil = max(oldUntil, o.Cut.Time)
	if mayWait && r.mayBeRestoring(ctx, o, state, oldUntil) {
		return errRestoring
	}
	if hasChanged {
		if err := r.followChange(ctx, o, state, oldUntil); err != nil {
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
	return r.findLostEnd(ctx, o, state)
}

// mayBeRestoring reports whether an origin with a new identity may still get back messages that were taken.
// A single server shows a stream while it is being restored, and nothing says when the restore has finished. But
// until the stream has a new message, or has all that was taken, there is nothing to take from it.
func (r *round) mayBeRestoring(ctx context.Context, o *origin, state *streams.Origin, oldUntil int64) bool {
	var taken uint64
	for _, p := range r.readingsOf(o) {
		taken = max(taken, p.High)
	}
	// The messages that are older than the last cut were taken by earlier readings.
	hasAll := state.LastSeq >= taken && (o.Cut.Time == 0 || state.LastTime > o.Cut.Time)
	if state.Identity == o.Identity || hasAll || r.hasNewMessage(ctx, o, state, oldUntil) {
		delete(r.keeper.grown, o.Stream)
		return false
	}
	grown, wasSeen := r.keeper.grown[o.Stream]
	if !wasSeen || grown.Seq != state.LastSeq {
		grown = sighting{Seq: state.LastSeq, Time: r.now.UnixNano()}
		r.keeper.grown[o.Stream] = grown
	}
	return r.now.UnixNano()-grown.Time < int64(restoreStalledAfter)
}

// hasNewMessage reports whether an origin has a message that is newer than the given time. The stream's last time
// does not prove that, because a restore also sets it when it skips the sequences of deleted messages.
func (r *round) hasNewMessage(ctx context.Context, o *origin, state *streams.Origin, oldUntil int64) bool {
	if state.LastTime <= oldUntil || state.FirstSeq > state.LastSeq {
		return false
	}
	first, err := r.firstAfter(ctx, o.Stream, oldUntil)
	return first.Seq != 0 || errors.Is(err, streams.ErrDenied)
}

// firstAfter returns an origin's first message that is newer than the given time.
func (r *round) firstAfter(ctx context.Context, stream string, after int64) (streams.OriginMessage, error) {
	return r.Streams.Find(ctx, stream, follow.Query{From: time.Unix(0, after+1), NextOn: ">"})
}
