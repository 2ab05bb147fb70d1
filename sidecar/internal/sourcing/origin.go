package sourcing

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// This file notices that an origin's sequences have come to mean other messages. A stream that is created
// again gets a new identity, and so does one that is restored from a backup. They differ in that the restored
// messages keep their times. So one rule serves both: the messages that are older than the change are the
// old ones, and all that follow them are new.

// maxSkew is how far the clocks of two servers are assumed to differ.
const maxSkew = int64(time.Second)

// followOrigin brings the ledger up to date with an origin's state.
func (r *round) followOrigin(ctx context.Context, o *origin, state *streams.Origin) error {
	if o.Identity == "" {
		r.learnIdentity(o, state.Identity)
	}
	rewritten, err := r.findRewritten(ctx, o, state)
	if err != nil {
		return fmt.Errorf("it was restored or has lost its newest messages, and those that are new cannot be told from "+
			"those that were taken: %w", err)
	}
	if rewritten != nil {
		r.replaceOrigin(o, state, *rewritten)
	}
	// A leader that has been deposed may report an earlier state.
	if rewritten != nil || state.LastSeq > o.LastSeq {
		o.LastSeq = state.LastSeq
		o.LastTime = state.LastTime
	}
	r.keeper.originsSeen[o.Stream] = r.now
	return nil
}

// learnIdentity is for an origin that could not be read when its source was adopted.
func (r *round) learnIdentity(o *origin, identity string) {
	o.Identity = identity
	for _, p := range r.Readings {
		if p.Source.Stream == o.Stream {
			p.Identity = identity
		}
	}
	r.raiseVersion(r.log)
}

// findRewritten returns the sequences that no longer mean the messages which the ledger knows, or nil.
func (r *round) findRewritten(ctx context.Context, o *origin, state *streams.Origin) (*streams.Range, error) {
	oldUntil := o.LastTime
	last := uint64(endless)
	switch {
	case state.Identity != o.Identity && r.hasReadLog():
		// A message that was taken is older than its copy. This helps if the new stream's clock is behind.
		oldUntil = max(oldUntil, min(state.Created, o.TakenAt+maxSkew))
	case state.Identity != o.Identity:
		oldUntil = max(oldUntil, state.Created)
	case o.LastTime == 0 || state.LastTime <= o.LastTime || state.FirstSeq > state.LastSeq:
		return nil, nil
	case state.LastSeq <= o.LastSeq:
		// The stream has lost its end, as in a power loss, and has stored another message since.
	case r.hasGrownOver(ctx, o):
		last = o.LastSeq // The server has copied what lies above.
	default:
		return nil, nil
	}

	lastOld, err := r.lastUntil(ctx, o.Stream, state, oldUntil)
	return &streams.Range{First: lastOld + 1, Last: last}, err
}

// hasGrownOver reports whether the origin has lost its end, and has grown past it again, while nobody looked.
func (r *round) hasGrownOver(ctx context.Context, o *origin) bool {
	if r.now.Sub(r.keeper.originsSeen[o.Stream]) < watchedWithin {
		return false
	}
	message, _ := r.Streams.Find(ctx, o.Stream, follow.Query{Seq: o.LastSeq}) // Nothing is known if this fails.
	return message.Time > o.LastTime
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

// replaceOrigin closes an origin's readings, and has their successors take the rewritten sequences.
func (r *round) replaceOrigin(o *origin, state *streams.Origin, rewritten streams.Range) {
	lastOld := rewritten.First - 1
	r.Logger.Info("a source's stream was created again or restored, and its new messages will be taken",
		"stream", o.Stream, "after_sequence", lastOld)
	for _, p := range r.Readings {
		if p.Source.Stream != o.Stream {
			continue
		}
		if !p.Closing {
			p.raiseHigh(o.LastSeq) // The old stream had these, so any that was not taken is missed.
		}
		p.Rewritten = append(p.Rewritten, rewritten)
		r.closeReading(p)
	}
	for _, wanted := range r.Sources {
		if wanted.Stream != o.Stream {
			continue
		}
		for i := range wanted.Takes {
			wanted.Takes[i].After = min(wanted.Takes[i].After, lastOld)
		}
		wanted.CountAfter = max(min(wanted.CountAfter, lastOld), state.BeginsAfter)
	}
	o.Done = spansWithout(o.Done, rewritten)
	o.Identity = state.Identity
}
