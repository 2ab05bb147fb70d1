package sourcing

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// This file is for a ledger that is missing, or that does not fit the log. The server's own positions are then
// the best that is known. If one of them is too low, the partitions' marks still stop the repeats.

// noIdentity stands for an origin that does not exist. No copy has it.
const noIdentity = "none"

// fitLog makes sure that there is a ledger, and that its place is in this log.
func (r *round) fitLog(ctx context.Context) error {
	if r.ledger == nil || r.log.Version > r.Version {
		return r.adopt(ctx)
	}
	if r.isEmpty() {
		return nil
	}

	wentBack, err := r.logWentBack(ctx)
	switch {
	case err != nil:
		return err
	case wentBack && r.log.Version == 0:
		return r.adopt(ctx) // The log is a new one, or has never been changed at this level.
	case wentBack:
		r.skipToEnd(true)
	case r.log.FirstSeq > r.LogSeq+1:
		r.skipToEnd(false)
	default:
		r.keeper.logChecked = true
	}
	return nil
}

// logWentBack reports whether the log has lost the ledger's place, as after a power loss or a restore.
func (r *round) logWentBack(ctx context.Context) (bool, error) {
	if r.LogSeq > r.log.LastSeq {
		// Another instance may have stored the ledger after the log's state was read.
		again, err := r.Log.State(ctx)
		if err != nil || r.LogSeq > again.LastSeq {
			return true, err
		}
		return false, ErrConflict
	}
	if r.keeper.logChecked || r.LogSeq == 0 {
		return false, nil
	}
	stored, err := r.Log.TimeOf(ctx, r.LogSeq)
	return stored != 0 && stored != r.LogTime, err
}

// skipToEnd moves the ledger to the end of the log without reading what lies between.
func (r *round) skipToEnd(logWentBack bool) {
	version := r.raiseVersion(r.log)
	r.moveToEnd()
	for _, p := range r.Readings {
		position, isCopying := r.serverPosition(p.copying(r.Names))
		switch {
		case !logWentBack:
			p.High = max(p.High, position)
			r.notify(r.heir(p), noticeUnchecked, "a part of the log was removed before it was compared with stream "+
				p.Source.Stream+", so a message that the log dropped there is not counted; never purge the log")
		case isCopying:
			p.High = position
			p.Gaps = between(p.Gaps, 0, position)
			p.Listed = min(p.Listed, position)
			p.Boundary = min(p.Boundary, position)
			p.Marks = slices.Repeat([]uint64{position}, r.Partitions)
		}
		p.BoundaryVersion = version
	}
}

// moveToEnd puts the ledger's place at the end of the log. The caller raises the version.
func (r *round) moveToEnd() {
	r.LogSeq = r.log.LastSeq
	r.LogTime = r.log.LastTime
	r.Reached = make([]uint64, r.Partitions)
}

// serverPosition returns the sequence after which the server goes on copying.
func (r *round) serverPosition(copying streams.Copying) (position uint64, isCopying bool) {
	start, isCopying := r.log.Starts[copying]
	return cmp.Or(r.log.Progress[copying].Seq, start), isCopying
}

// adopt makes a ledger from the log's config. This is how the sources of level 1 go on from where they are.
func (r *round) adopt(ctx context.Context) error {
	var version uint64
	if r.ledger != nil {
		version = r.Version
	}
	r.ledger = &ledger{Format: ledgerFormat, Reached: make([]uint64, r.Partitions)}
	sources := r.configuredSources()
	if len(sources) == 0 && r.log.Version == 0 {
		return nil
	}

	r.Version = version
	r.raiseVersion(r.log)
	r.moveToEnd()
	for _, src := range sources {
		if err := r.adoptSource(ctx, src); err != nil {
			return err
		}
	}
	return nil
}

// configuredSources returns the sources in the log's metadata, and any that are only among its JetStream sources.
func (r *round) configuredSources() []source.Source {
	sources := slices.Clone(r.log.Sources)
	for _, copying := range r.copyingInOrder() {
		src := source.Source{
			Stream: copying.Stream,
			Filter: copying.Filter,
			Target: strings.TrimPrefix(copying.Destination, r.Names.Publish("")),
		}
		if !slices.ContainsFunc(sources, func(other source.Source) bool { return overlap(src, other) }) {
			sources = append(sources, src)
		}
	}
	return sources
}

func (r *round) copyingInOrder() []streams.Copying {
	return slices.SortedFunc(maps.Keys(r.log.Starts), func(a, b streams.Copying) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Filter, b.Filter))
	})
}

func (r *round) adoptSource(ctx context.Context, src source.Source) error {
	state, err := r.Streams.State(ctx, src.Stream)
	switch {
	case errors.Is(err, natsjs.ErrStreamNotFound):
		state.Identity = noIdentity
	case err != nil && !errors.Is(err, streams.ErrDenied):
		return err
	}
	o := r.origin(src.Stream)
	if o == nil {
		o = &origin{Stream: src.Stream, Identity: state.Identity, TakenAt: r.log.LastTime, WasRead: true}
		r.Origins = append(r.Origins, o)
	}
	wanted := &wantedSource{Source: src, CountAfter: state.LastSeq}
	r.Sources = append(r.Sources, wanted)

	all := r.copyingInOrder()
	i := slices.IndexFunc(all, func(c streams.Copying) bool { return c.Stream == src.Stream && c.Filter == src.Filter })
	if i < 0 {
		// The source was edited out of the log, and nothing says how far it had got.
		wanted.Takes = []model.Span{{Filter: src.Filter, After: state.LastSeq, UpTo: endless}}
		return nil
	}
	position, _ := r.serverPosition(all[i])
	start := min(r.log.Starts[all[i]], position)
	if err == nil && position > state.LastSeq {
		// The origin was created again, and the server waits for a sequence of the old one.
		wanted.Takes = []model.Span{{Filter: src.Filter, UpTo: endless}}
		return nil
	}
	if src.FromFirst {
		start = 0
	}

	wanted.Takes = []model.Span{{Filter: src.Filter, After: start, UpTo: endless}}
	wanted.CountAfter = position
	p := r.newPass(wanted, o, position)
	p.Generation = all[i].Generation
	p.Unmarked = true
	p.LastCopy = sighting{Seq: r.log.Progress[all[i]].Seq, Time: r.log.LastTime}
	if progress := r.log.Progress[all[i]]; progress.Active && progress.Lag == 0 && r.log.Version > 0 {
		// The server's position leaves out the newest messages if they were fetched. The partitions know those.
		p.raiseHigh(state.LastSeq)
	}
	if p.Generation > 0 {
		// Earlier readings may have taken any subject. What they took was only in the ledger.
		o.Done = addSpan(o.Done, model.Span{Filter: ">", UpTo: r.log.Starts[all[i]]})
	}
	r.Readings = append(r.Readings, p)
	return nil
}
