package checkpoint

import (
	"context"
	"math/bits"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// StoreConfig is what a BodyStore needs.
type StoreConfig struct {
	Streams Streams
	// Tracker also says which partition to load.
	Tracker model.TrackerConfig
	Budget  *CacheBudget
	// StartFetch must run the fetch on another goroutine, and bring its result to OnFetched.
	StartFetch func(PageFetch)
	// OnDamage is told of each page or manifest that cannot be read. Any goroutine may call it.
	OnDamage func(finding string)
}

// Load builds a partition's tracker and body store from its checkpoint. It reads no bodies and no
// history, so that a start is quick. Streams.Initialize must have been called.
func Load(ctx context.Context, config StoreConfig) (*BodyStore, error) {
	s := &BodyStore{
		reader:     reader{storage: config.Streams.storage(config.Tracker.Partition), onDamage: config.OnDamage},
		sizes:      sizesFor(config.Streams.Log.Partitions(), config.Streams.BodyLimit),
		startFetch: config.StartFetch,
		changed:    map[uint64]uint64{},
		damaged:    map[*segment]bool{},
		cache:      cache{budget: config.Budget},
	}
	return s, s.reader.reportingOnSuccess(func(r reader) error { return s.load(ctx, r, config) })
}

func (s *BodyStore) load(ctx context.Context, r reader, config StoreConfig) error {
	c := chooser{reader: r, log: config.Streams.Log, partition: config.Tracker.Partition}
	chosen, err := c.choose(ctx)
	if err != nil {
		return err
	}
	s.base = chosen.base
	s.appliedTime = chosen.base.Timestamp
	contents := chosen.contents
	if contents == nil {
		// The partition starts from the start of the log.
		config.Tracker.StartLevel = chosen.base.Level
		s.tracker = tracker.NewPartition(config.Tracker)
		return nil
	}
	s.history = contents.History
	s.cancels.pages = contents.Cancels
	s.holdsFile = contents.Holds
	s.holdsUntil = contents.HoldsUntil

	restorer := tracker.NewRestorer(config.Tracker, &contents.Head, countLive(contents.Segments))
	if err := s.loadSegments(ctx, r, restorer, contents.Segments); err != nil {
		return err
	}
	if err := s.loadHolds(ctx, r, restorer); err != nil {
		return err
	}
	if err := s.loadRetryKeys(ctx, r, restorer); err != nil {
		return err
	}
	s.tracker = restorer.Finish()
	return r.requireNotPruned(ctx, s.base.File)
}

// countLive returns how many rows of the segments are not gone.
func countLive(segments []codec.Segment) int {
	rows := 0
	for _, seg := range segments {
		rows += seg.Rows
		for _, gone := range seg.Gone {
			rows -= bits.OnesCount8(gone)
		}
	}
	return max(rows, 0)
}

func (s *BodyStore) loadSegments(ctx context.Context, r reader, restorer *tracker.Restorer, all []codec.Segment) error {
	var buffer []codec.SegmentRow
	for _, stored := range all {
		share := int64(min(max(stored.Rows, 1), maxLoadingRows))
		if err := s.cache.budget.loadingRows.Acquire(ctx, share); err != nil {
			return err
		}
		seg, rows, err := r.readSegment(ctx, stored, buffer)
		s.cache.budget.loadingRows.Release(share)
		if err != nil {
			return err
		}
		buffer = rows
		s.restoreRows(restorer, seg, stored, rows)
		if len(seg.seqs) > 0 {
			s.segments = append(s.segments, seg)
		}
	}
	return nil
}

// restoreRows gives the tracker a segment's live rows. The checkpoint says, in stored, which rows are
// gone and which have changed since the segment was written.
func (s *BodyStore) restoreRows(restorer *tracker.Restorer, seg *segment, stored codec.Segment, rows []codec.SegmentRow) {
	changed := stored.Changed
	for ordinal := range seg.seqs {
		if len(rows) == 0 || rows[0].Ordinal != ordinal {
			seg.setGone(ordinal) // The row was on a page that is lost.
			continue
		}
		row := &rows[0].Row
		rows = rows[1:]

		for len(changed) > 0 && changed[0].Seq <= row.Seq {
			if changed[0].Seq == row.Seq {
				row = &changed[0]
				s.changed[row.Seq] = s.base.Position
			}
			changed = changed[1:]
		}

		restored := !hasBit(stored.Gone, ordinal) && restorer.AddRow(row)
		if restored {
			seg.addRow(ordinal, row.Size)
		} else {
			seg.setGone(ordinal)
		}
	}
}

func (s *BodyStore) loadHolds(ctx context.Context, r reader, restorer *tracker.Restorer) error {
	if s.holdsFile == "" {
		return nil
	}
	holds, intact, err := readPage(ctx, r, r.index, streams.PageID{File: s.holdsFile}, codec.DecodeHolds, holdsLost)
	for _, hold := range holds {
		restorer.AddHold(hold)
	}
	if !intact {
		s.holdsFile = ""
	}
	return err
}
