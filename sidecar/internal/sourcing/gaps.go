package sourcing

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

// maxFetches is about the most messages that are fetched behind one fence. A partition remembers each of them
// until the next announcement.
const maxFetches = 1024

// checkGaps finds out what lies in a reading's gaps, and fetches what is missing.
func (r *round) checkGaps(ctx context.Context, p *pass, state *streams.Origin, pace serverPace) error {
	for _, rewritten := range p.Rewritten {
		lost := between(p.Gaps, max(rewritten.First-1, p.CountAfter), rewritten.Last)
		r.miss(p, state, count(lost), causeReplaced)
		p.Gaps = without(p.Gaps, []streams.Range{rewritten})
	}

	unlisted := between(p.Gaps, p.Listed, endless)
	if len(unlisted) > 0 && count(between(p.Gaps, 0, p.Listed)) < maxFetches {
		if err := r.listGaps(ctx, p, state, unlisted, pace); err != nil {
			return r.giveUpIfDenied(p, state, err)
		}
	}

	missing := between(p.Gaps, 0, p.Listed)
	switch {
	case len(missing) == 0 || !r.isFenced(p):
		return nil
	case missing[0].First > p.Fence:
		r.raiseFence(p, missing[len(missing)-1].Last)
		return nil
	}
	return r.giveUpIfDenied(p, state, r.fetch(ctx, p, state, between(missing, 0, p.Fence)))
}

// listGaps removes from some gaps all but the wanted messages that the origin has. It counts what is absent.
func (r *round) listGaps(ctx context.Context, p *pass, state *streams.Origin, gaps []streams.Range, pace serverPace) error {
	query := streams.ListQuery{Stream: p.Source.Stream, Filter: p.Source.Filter, Ranges: gaps, Limit: maxFetches}
	countsHoles := state.HasHoles && (takesAll(p, state) || holesAreSuspect(state, pace))
	if countsHoles {
		query.Filter = ">" // This tells a hole from a message on another subject.
	}
	listing, err := r.Streams.List(ctx, query)
	if err == nil {
		err = r.confirmOrigin(ctx, query.Stream, state)
	}
	if err != nil {
		return err
	}

	var present, missing []uint64
	for _, message := range listing.Messages {
		present = append(present, message.Seq)
		if reading.Wants(p.Takes, p.Skips, message.Subject, message.Seq) {
			missing = append(missing, message.Seq)
		}
	}
	countUpTo := listing.UpTo
	if !countsHoles {
		countUpTo = min(countUpTo, state.FirstSeq-1)
	}
	r.miss(p, state, count(without(between(gaps, p.CountAfter, countUpTo), rangesOf(present))), causeRemoved)

	p.Gaps = slices.Concat(between(p.Gaps, 0, p.Listed), rangesOf(missing), between(gaps, listing.UpTo, endless))
	p.Listed = listing.UpTo
	if listing.UpTo < gaps[len(gaps)-1].Last {
		r.hurry(busyPause)
	}
	return nil
}

// holesAreSuspect reports whether messages that were removed from the middle of an origin count as missed by
// a filter that may not have matched them. Nothing says which subject a removed message had. A stream that
// keeps few messages of each subject removes them all the time, so there it takes a sign that the server was behind.
func holesAreSuspect(state *streams.Origin, pace serverPace) bool {
	return pace == fellBehind || pace == paceUnknown && !state.Compacts
}

// giveUpIfDenied drops the gaps of a reading whose origin the login may not read, and counts what it can.
func (r *round) giveUpIfDenied(p *pass, state *streams.Origin, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, streams.ErrDenied) {
		gaps := between(p.Gaps, p.CountAfter, endless)
		r.miss(p, state, count(between(gaps, 0, state.FirstSeq-1)), causeRemoved)
		if takesAll(p, state) {
			r.miss(p, state, count(between(gaps, state.FirstSeq-1, endless)), causeDenied)
		}
		p.Gaps = nil
	}
	return cannotCheck(p.Source.Stream, err)
}

// takesAll reports whether a reading's filter matches every message of its origin.
func takesAll(p *pass, state *streams.Origin) bool {
	isLeftOut := func(subjects string) bool { return !names.Covers(p.Source.Filter, subjects) }
	return !slices.ContainsFunc(state.Subjects, isLeftOut)
}
