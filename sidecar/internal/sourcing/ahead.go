package sourcing

import (
	"context"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// Before a message is fetched, the log must have been read up to the boundary, because a replay may have filled
// its gap. After an outage, that part of the log can have more gaps than the ledger holds. The keeper then
// reads ahead once, and keeps in memory only the copies that were accepted out of order.

// lookAhead is what lies between the ledger's place in the log and a reading's boundary.
type lookAhead struct {
	boundaryVersion uint64
	// late has the sequences that were accepted after higher ones.
	late []streams.Range
}

// passBoundary reports whether it is certain which messages within a reading's boundary are missing. It reads ahead
// if the ledger has no room to read the log itself.
func (r *round) passBoundary(ctx context.Context, p *pass) (bool, error) {
	if r.isPastBoundary(p) {
		return true, nil
	}
	if r.keeper.ahead[p.Token].boundaryVersion != p.BoundaryVersion {
		if r.hasRoomForGaps() || r.Announced < p.BoundaryVersion {
			return false, nil
		}
		if err := r.readAhead(ctx, p); err != nil {
			return false, err
		}
	}
	ahead := r.keeper.ahead[p.Token]
	p.Gaps = without(p.Gaps, ahead.late)
	return ahead.boundaryVersion == p.BoundaryVersion, nil
}

// readAhead scans the rest of the log for a copy of one reading.
func (r *round) readAhead(ctx context.Context, p *pass) error {
	log, err := r.Log.State(ctx)
	if err != nil {
		return err
	}
	scout := *p
	scout.Marks = slices.Clone(p.Marks)
	reached := slices.Clone(r.Reached)
	name := p.copying(r.Names).Name(p.Identity)
	next := r.LogSeq + 1
	var late []uint64

	err = r.Log.ReadLog(ctx, r.LogSeq, log.LastSeq, func(m *streams.LogHeaders) bool {
		if m.Seq != next {
			return false // A part of the log is gone.
		}
		next++
		entry := r.parseEntry(m)
		if entry.version > 0 && entry.version > reached[m.Partition] {
			reached[m.Partition] = entry.version
			scout.applyBoundary(m)
		}
		if entry.isCopy && entry.copied.IsOf(&name) && scout.raiseMark(m.Partition, entry.copied.Seq) {
			if entry.copied.Seq <= scout.High {
				late = append(late, entry.copied.Seq)
			}
			scout.High = max(scout.High, entry.copied.Seq)
		}
		return true
	})
	if err != nil {
		return err
	}
	if next <= log.LastSeq {
		r.skipToEnd(false)
	} else if slices.Min(reached) >= p.BoundaryVersion {
		slices.Sort(late)
		r.keeper.ahead[p.Token] = lookAhead{boundaryVersion: p.BoundaryVersion, late: rangesOf(slices.Compact(late))}
	}
	return nil
}
