package checkpoint

import (
	"context"
	"math/bits"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// Load builds a partition's tracker from its checkpoint, and reads no bodies and no endings. Begin comes first.
func Load(ctx context.Context, config Config) (*Shelf, error) {
	s := &Shelf{
		Config: config, sizes: sizesFor(config.Log.Partitions()), store: config.Log.Store(config.Partition),
		tracker: tracker.New(), changed: map[uint64]uint64{}, cache: cache{budget: config.Budget},
	}
	return s, reader{s.store, s.OnDamage}.confirming(func(r reader) error { return s.load(ctx, r) })
}

func (s *Shelf) load(ctx context.Context, r reader) error {
	chosen, seen, err := (&chooser{reader: r, log: s.Log, partition: s.Partition}).choose(ctx)
	if err != nil {
		return err
	}
	s.base, s.stamp = base{chosen.Manifest, seen, chosen.wentBack}, chosen.Stamp
	contents := chosen.contents
	if contents == nil {
		return nil
	}
	s.history, s.holds, s.heldTo = contents.History, contents.Holds, contents.HoldsUntil

	b := tracker.NewBuilder(&contents.Head, liveRows(contents.Segments))
	if err := s.loadSegments(ctx, r, b, contents.Segments); err != nil {
		return err
	}
	if err := s.loadHolds(ctx, r, b); err != nil {
		return err
	}
	s.tracker = b.Tracker()
	return r.requireFiled(ctx, s.base.File)
}

func liveRows(segments []codec.Segment) (rows int) {
	for _, seg := range segments {
		rows += seg.Rows
		for _, gone := range seg.Gone {
			rows -= bits.OnesCount8(gone)
		}
	}
	return max(rows, 0)
}

func (s *Shelf) loadSegments(ctx context.Context, r reader, b *tracker.Builder, all []codec.Segment) (err error) {
	var listed []codec.Listed
	for _, stored := range all {
		var seg *segment
		if seg, listed, err = r.segment(ctx, stored, listed); err != nil {
			return err
		}
		next, changed := 0, stored.Changed
		for ordinal := range seg.seqs {
			var row *tracker.Row
			if next < len(listed) && listed[next].Ordinal == ordinal {
				row, next = &listed[next].Row, next+1
			}
			for ; row != nil && len(changed) > 0 && changed[0].Seq <= row.Seq; changed = changed[1:] {
				if changed[0].Seq == row.Seq {
					row, s.changed[row.Seq] = &changed[0], s.base.Position
				}
			}
			if row != nil && !hasBit(stored.Gone, ordinal) && b.AddRow(row) {
				seg.count(ordinal, row.Size, true)
			} else {
				seg.setGone(ordinal)
			}
		}
		if len(seg.seqs) > 0 {
			s.segments = append(s.segments, seg)
		}
	}
	return nil
}

func (s *Shelf) loadHolds(ctx context.Context, r reader, b *tracker.Builder) error {
	if s.holds == "" {
		return nil
	}
	holds, whole, err := readPage(ctx, r, s.store.Index, jetstream.Page{File: s.holds}, codec.DecodeHolds, holdsLost)
	for _, h := range holds {
		b.AddHold(h)
	}
	if !whole {
		s.holds = ""
	}
	return err
}
