package sourcing

import (
	"context"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// This file changes the sources, and starts and ends their readings.

const (
	// maxDoneSpans is how many spans an origin remembers. Past that, it forgets the oldest.
	maxDoneSpans = 256
	// maxOrigins is how many origins the ledger remembers. Past that, it forgets the oldest that no source reads.
	maxOrigins = 256
)

// setSources replaces the sources. A source whose mapping stays keeps its reading.
func (r *round) setSources(ctx context.Context, sources []source.Source) (changed bool, _ error) {
	if slices.Equal(sources, r.sources()) {
		return false, nil
	}
	if r.isEmpty() {
		r.moveToEnd() // The log was not read while there were no sources.
	}

	var all []*wantedSource
	identities := map[string]string{}
	for _, src := range sources {
		wanted := find(r.Sources, func(w *wantedSource) bool { return sameMapping(w.Source, src) })
		if wanted == nil {
			var err error
			wanted, err = r.newSource(ctx, src)
			if err != nil {
				return false, err
			}
			identity := r.origin(src.Stream).Identity
			if earlier, ok := identities[src.Stream]; ok && earlier != identity {
				return false, ErrConflict // The origin was replaced meanwhile, so the earlier sources must be decided again.
			}
			identities[src.Stream] = identity
		}
		all = append(all, wanted)
	}

	r.Logger.Info("changing the sources", "from", source.Texts(r.sources()), "to", source.Texts(sources))
	r.Sources = all
	for i, wanted := range all {
		wanted.Source = sources[i]
	}
	for _, p := range r.Readings {
		i := slices.IndexFunc(sources, func(src source.Source) bool { return sameMapping(src, p.Source) })
		if i < 0 {
			p.Closing = true
		} else {
			p.Source = sources[i]
		}
	}
	r.forgetOrigins()
	r.raiseVersion(r.log)
	return true, nil
}

// newSource checks a source, and decides what it is to take. For the subjects of a source that it replaces,
// that is all that the other source was to take.
func (r *round) newSource(ctx context.Context, src source.Source) (*wantedSource, error) {
	if err := r.Streams.Check(ctx, src); err != nil {
		return nil, err
	}
	state, err := r.Streams.State(ctx, src.Stream)
	if err != nil {
		return nil, err
	}
	o := r.origin(src.Stream)
	if o == nil {
		o = &origin{Stream: src.Stream, Identity: state.Identity}
		r.Origins = append(r.Origins, o)
	}
	if err := r.followOrigin(ctx, o, &state, false); err != nil {
		return nil, err
	}

	wanted := &wantedSource{Source: src, CountAfter: state.LastSeq}
	after := state.LastSeq
	if src.FromFirst {
		after = state.FirstSeq - 1
	}
	if !state.HasHoles {
		wanted.CountAfter = after
	}
	wanted.Takes = []model.Span{{Filter: src.Filter, After: after, UpTo: endless}}
	for _, previous := range r.Sources {
		if overlap(previous.Source, src) {
			wanted.inherit(previous, !src.FromFirst || !state.HasHoles)
		}
	}
	return wanted, nil
}

func (w *wantedSource) inherit(previous *wantedSource, countsFromThere bool) {
	for _, take := range previous.Takes {
		if names.Overlap(take.Filter, w.Filter) {
			take.Filter = intersect(take.Filter, w.Filter)
			w.Takes = addSpan(w.Takes, take)
		}
	}
	if countsFromThere {
		w.CountAfter = min(w.CountAfter, previous.CountAfter)
	}
	w.Missed += previous.Missed
	w.Fetched += previous.Fetched
}

func (r *round) forgetOrigins() {
	excess := len(r.Origins) - maxOrigins
	r.Origins = slices.DeleteFunc(r.Origins, func(o *origin) bool {
		if excess <= 0 || r.isInUse(o) {
			return false
		}
		excess--
		return true
	})
}

func (l *ledger) isInUse(o *origin) bool {
	return len(l.readingsOf(o)) > 0 || find(l.Sources, func(w *wantedSource) bool { return w.Stream == o.Stream }) != nil
}

// startReadings gives each source a reading, once every earlier reading of its subjects has ended.
func (r *round) startReadings(ctx context.Context) {
	for _, wanted := range r.Sources {
		o := r.origin(wanted.Stream)
		isRead := find(r.Readings, func(p *pass) bool { return overlap(p.Source, wanted.Source) }) != nil
		if isRead || o.Identity == noIdentity || r.problems[wanted] != nil {
			continue
		}
		// The origin may be another stream by now, with other settings.
		if err := r.Streams.Check(ctx, wanted.Source); err != nil {
			r.problems[wanted] = err
			continue
		}
		r.raiseVersion(r.log)
		p := r.newPass(wanted, o, startOf(wanted.Takes, o.Done))
		if o.WasRead {
			p.Generation = r.Version
		}
		r.Readings = append(r.Readings, p)
	}
}

// newPass returns a reading that begins after the given sequence, and is announced with the ledger's version.
func (r *round) newPass(wanted *wantedSource, o *origin, after uint64) *pass {
	p := &pass{
		Source:          wanted.Source,
		Identity:        o.Identity,
		Token:           r.NewToken(),
		Takes:           slices.Clone(wanted.Takes),
		CountAfter:      wanted.CountAfter,
		High:            after,
		Marks:           slices.Repeat([]uint64{after}, r.Partitions),
		Boundary:        after,
		BoundaryVersion: r.Version,
	}
	for _, done := range o.Done {
		if done.UpTo > after && names.Overlap(done.Filter, wanted.Filter) {
			p.Skips = append(p.Skips, done)
		}
	}
	return p
}

// endReadings takes each closing reading one step further. When the server has stopped copying, a last boundary
// keeps out any copy that is still on its way. Only after that boundary is it certain what the reading took.
func (r *round) endReadings() {
	r.Readings = slices.DeleteFunc(r.Readings, func(p *pass) bool {
		if !r.isPastBoundary(p) {
			return false
		}
		if p.Unmarked {
			p.Unmarked = false
			r.raiseBoundary(p, p.High)
			return false
		}
		_, isCopying := r.log.Starts[p.copying(r.Names)]
		if !p.Closing || isCopying || len(p.Gaps) > 0 {
			return false
		}
		if p.Boundary != endless {
			r.raiseBoundary(p, endless)
			return false
		}
		r.origin(p.Source.Stream).addDone(p)
		r.raiseVersion(r.log)
		return true
	})
}

// raiseBoundary sets a reading's next boundary.
func (r *round) raiseBoundary(p *pass, boundary uint64) {
	p.Boundary = max(p.Boundary, boundary)
	p.BoundaryVersion = r.raiseVersion(r.log)
}

// closeReading has the server stop copying for a reading.
func (r *round) closeReading(p *pass) {
	if !p.Closing {
		p.Closing = true
		r.hurry(busyPause)
	}
}

// addDone writes down what a reading took.
func (o *origin) addDone(p *pass) {
	var took []model.Span
	for _, take := range p.Takes {
		take.UpTo = p.High
		took = addSpan(took, take)
	}
	for _, rewritten := range p.Rewritten {
		took = spansWithout(took, rewritten)
	}
	for _, span := range took {
		o.Done = addSpan(o.Done, span)
	}
	o.Done = o.Done[max(len(o.Done)-maxDoneSpans, 0):]
	o.WasRead = true
}
