package sourcing

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

// checkGaps finds out what lies in a reading's gaps, and fetches what is missing.
func (r *round) checkGaps(ctx context.Context, p *pass, state *streams.Origin, fellBehind bool) error {
	for _, rewritten := range p.Rewritten {
		lost := between(p.Gaps, max(rewritten.First-1, p.CountAfter), rewritten.Last)
		r.miss(p, state, count(lost), causeReplaced)
		p.Gaps = without(p.Gaps, []streams.Range{rewritten})
	}

	unlisted := between(p.Gaps, p.Listed, endless)
	if len(unlisted) > 0 && count(between(p.Gaps, 0, p.Listed)) < uint64(r.Limits.Fetches) {
		if err := r.listGaps(ctx, p, state, unlisted, fellBehind); err != nil {
			return r.giveUpIfDenied(p, state, err)
		}
	}

	missing := between(p.Gaps, 0, p.Listed)
	// A closed log has little room, so it takes fetched messages only if their gaps would keep it from being truncated.
	if len(missing) == 0 || r.log.Closed && r.hasRoomForGaps() {
		return nil
	}
	if missing[0].First > p.Boundary {
		r.raiseBoundary(p, r.nextBoundary(p, missing[len(missing)-1].Last))
		return nil
	}
	isCertain, err := r.passBoundary(ctx, p)
	if !isCertain {
		return err
	}
	return r.giveUpIfDenied(p, state, r.fetch(ctx, p, state, between(p.Gaps, 0, min(p.Listed, p.Boundary))))
}

// nextBoundary returns a boundary for the messages up to a sequence. If the ledger is behind the log, the boundary also
// covers all that the server has copied, so that the keeper need not read ahead for each batch.
func (r *round) nextBoundary(p *pass, upTo uint64) uint64 {
	progress, isCopying := r.log.Progress[p.copying(r.Names)]
	switch {
	case r.hasReadLog():
		return upTo
	case p.Closing && !isCopying:
		return endless
	case p.Closing:
		return upTo // The server's position may be in a stream that has replaced the reading's.
	}
	return max(upTo, progress.Seq)
}

// listGaps removes from some gaps all but the wanted messages that the origin has. It counts what is absent.
func (r *round) listGaps(ctx context.Context, p *pass, state *streams.Origin, gaps []streams.Range, fellBehind bool) error {
	query := streams.ListQuery{Stream: p.Source.Stream, Filter: p.Source.Filter, Ranges: gaps, Limit: r.Limits.Fetches}
	// Nothing says which subject a removed message had. A stream that keeps few messages of each subject removes
	// them all the time. So there a hole counts against a narrower filter only if the server was behind.
	countsHoles := takesAll(p, state) || state.HasHoles && (!state.Compacts || fellBehind)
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
