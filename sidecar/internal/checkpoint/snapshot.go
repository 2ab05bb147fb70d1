package checkpoint

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// PendingSnapshot is a copy of all that a checkpoint needs. Another goroutine can write it with Sync
// while the tracker goes on.
type PendingSnapshot struct {
	reader reader
	sizes  sizes
	base   base
	// knownSegments are those that the store has, by file. Their index pages need not be read.
	knownSegments map[string]*segment

	// contents is nil if the snapshot only looks for another instance's checkpoint. Writing the
	// snapshot adds the new files to it.
	contents    *codec.Contents
	appliedTime int64
	// empty is set if nothing is pending.
	empty bool
	parts []part
	// history yields the final states to write. The first has the number firstFinalState.
	history         iter.Seq[model.FinalState]
	firstFinalState uint64
	finalStates     int
	// holds is set if the holds must be written again.
	holds []model.Hold
	// cancels are the results that have neither a cancel record nor a page.
	cancels []model.CancelResult
	// warmUntil is the due time up to which new pages go straight into the cache.
	warmUntil int64
	// hurried is set if the partition is behind the log, and will soon have no memory to read on.
	hurried bool
}

// part is one segment that stays as it is, or rows to write to new segments.
type part struct {
	kept *codec.Segment

	rows []model.Row
	// The rows' bodies are in these segments, or in recent.
	sources []*segment
	recent  []codec.Body
}

// emptySnapshot returns a snapshot that writes nothing. Its Sync only finds the newest checkpoint.
func (s *BodyStore) emptySnapshot() *PendingSnapshot {
	return &PendingSnapshot{reader: s.reader, sizes: s.sizes, base: s.base, knownSegments: s.segmentsByFile()}
}

// writes reports whether the snapshot has a checkpoint to write.
func (p *PendingSnapshot) writes() bool { return p.contents != nil }

// estimatedBytes returns about how much the snapshot has to write.
func (p *PendingSnapshot) estimatedBytes() int {
	size := rowBytes * (p.finalStates + len(p.holds) + len(p.cancels))
	for _, part := range p.parts {
		if part.kept != nil {
			size += len(part.kept.Gone) + rowBytes*len(part.kept.Changed)
		}
		for i := range part.rows {
			size += rowBytes + part.rows[i].Size
		}
	}
	return size
}

// Snapshot copies the tracker's state as it is now. New pages with a body that is due by warmUntil
// stay in memory.
func (s *BodyStore) Snapshot(merging Merging, warmUntil int64) *PendingSnapshot {
	snapshot := s.emptySnapshot()
	if s.ahead != nil || s.tracker.Applied() == 0 {
		return snapshot
	}
	snapshot.contents = &codec.Contents{Head: s.tracker.Head()}
	snapshot.appliedTime = s.appliedTime
	snapshot.empty = s.tracker.Empty()
	snapshot.warmUntil = warmUntil

	changed := slices.Sorted(maps.Keys(s.changed))
	for _, g := range s.planSegments(merging) {
		if g.rewrite {
			snapshot.parts = append(snapshot.parts, s.partToWrite(g))
		} else {
			snapshot.parts = append(snapshot.parts, s.partToKeep(g.segments[0], changed))
		}
	}
	s.snapshotHistory(snapshot)
	s.snapshotHolds(snapshot)
	head := &snapshot.contents.Head
	snapshot.contents.Cancels = s.cancels.pagesToKeep(head.Now - head.Claim.History)
	snapshot.cancels = s.cancels.recent
	return snapshot
}

func (s *BodyStore) partToWrite(g group) part {
	p := part{sources: g.segments}
	first := s.base.Position + 1
	last := s.tracker.Applied()
	rows := 0
	for _, seg := range g.segments {
		first = min(first, seg.firstSeq())
		rows += seg.liveRows
	}
	if g.withRecent {
		p.recent = slices.Clone(s.recent)
		rows += len(p.recent)
	} else {
		last = g.segments[len(g.segments)-1].lastSeq()
	}
	p.rows = slices.AppendSeq(make([]model.Row, 0, rows), s.tracker.Rows(first, last))
	return p
}

// partToKeep describes how a segment's rows differ from what is stored. It takes the sorted
// sequences of all rows that have changed.
func (s *BodyStore) partToKeep(seg *segment, changed []uint64) part {
	kept := seg.Segment
	kept.Gone = bytes.Clone(seg.gone)
	from, _ := slices.BinarySearch(changed, seg.firstSeq())
	for _, seq := range changed[from:] {
		if seq > seg.lastSeq() {
			break
		}
		kept.Changed = slices.AppendSeq(kept.Changed, s.tracker.Rows(seq, seq))
	}
	return part{kept: &kept}
}

// snapshotHistory keeps the history pages that have not expired, and adds the final states after
// them. A last page that is still small is written again, together with the new final states.
func (s *BodyStore) snapshotHistory(snapshot *PendingSnapshot) {
	first, next := s.tracker.HistoryRange()
	kept := slices.DeleteFunc(slices.Clone(s.history), func(p codec.HistoryPage) bool { return p.Next <= first })
	if len(kept) > 0 {
		last := kept[len(kept)-1]
		hasNew := last.Next < next
		isSmall := last.Next-last.First < s.sizes.historyPage
		if hasNew && isSmall {
			first = max(first, last.First)
			kept = kept[:len(kept)-1]
		} else {
			first = last.Next
		}
	}
	snapshot.contents.History = kept
	snapshot.firstFinalState = first
	snapshot.finalStates = int(next - min(first, next))
	snapshot.history = s.tracker.FinalStates(first)
}

// snapshotHolds keeps the stored page of holds, unless a hold was added or all on it have expired.
func (s *BodyStore) snapshotHolds(snapshot *PendingSnapshot) {
	expired := s.holdsFile != "" && s.tracker.Now() > s.holdsUntil
	if s.tracker.HeldSince(s.base.Position) || expired {
		snapshot.holds = s.tracker.Holds()
		return
	}
	snapshot.contents.Holds = s.holdsFile
	snapshot.contents.HoldsUntil = s.holdsUntil
}
