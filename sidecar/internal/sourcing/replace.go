package sourcing

import (
	"context"
	"errors"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// This file works out which of an origin's messages are the old ones after a change, and hands the rest to new
// readings.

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
	var lastCutOff uint64
	if isCutOff {
		lastCutOff, err = r.lastUntil(ctx, o.Stream, state, o.Cut.Time)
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
		o.Done = addSpan(o.Done, model.Span{Filter: ">", After: o.Cut.Seq, UpTo: lastCutOff})
	}
	o.Cut = sighting{Seq: lastOld, Time: max(oldUntil, min(o.TakenAt, state.Created))}
	return nil
}

// refineChange corrects the time of a change by the first message that is newer than it.
func (r *round) refineChange(ctx context.Context, o *origin, state *streams.Origin, oldUntil int64) (int64, error) {
	after := oldUntil
	if state.Identity != o.Identity {
		after = min(oldUntil, max(o.Last.Time+minPause, o.Cut.Time))
	}
	next, err := r.firstAfter(ctx, o.Stream, after)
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
	first, err := r.firstAfter(ctx, stream, until)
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
		r.raiseBoundary(p, p.Boundary) // What a keeper has read ahead says nothing of the gaps that were just added.
		r.closeReading(p)
	}
	o.Done = spansWithout(o.Done, rest)
	o.Identity = state.Identity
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
