package checkpoint

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// Draft is a copy of what a checkpoint needs, which can be written while the tracker goes on.
type Draft struct {
	reader
	sizes sizes
	base  base
	// known has the segments that the shelf needs no index of.
	known map[string]*segment

	// contents is nil in a draft that only looks for another instance's checkpoint. It lacks the
	// files that are yet to be written.
	contents *codec.Contents
	stamp    int64
	empty    bool
	parts    []part

	endings     iter.Seq[tracker.Ending]
	firstEnding uint64
	holds       []tracker.Hold
	// warmUntil is the due time up to which new pages go straight into the cache.
	warmUntil int64
}

// part is one segment that stays, or the rows of new ones with the places of their bodies.
type part struct {
	kept    *codec.Segment
	rows    []tracker.Row
	sources []*segment
	recent  []codec.Body
}

// Look returns a draft that writes nothing.
func (s *Shelf) Look() *Draft {
	return &Draft{reader: reader{s.store, s.OnDamage}, sizes: s.sizes, base: s.base, known: s.byFile()}
}

// Writes reports whether the draft has a checkpoint to write.
func (d *Draft) Writes() bool { return d.contents != nil }

// Draft returns a checkpoint of the tracker as it is now. With tidy it also merges segments.
func (s *Shelf) Draft(tidy bool, warmUntil int64) *Draft {
	d, t := s.Look(), s.tracker
	if s.ahead != nil || t.Applied() == 0 {
		return d
	}
	d.contents = &codec.Contents{Head: t.Head(), Holds: s.holds, HoldsUntil: s.heldTo}
	d.stamp, d.empty, d.warmUntil = s.stamp, t.Empty(), warmUntil

	changed := slices.Sorted(maps.Keys(s.changed))
	for _, g := range s.plan(tidy) {
		if g.write {
			d.parts = append(d.parts, s.partToWrite(g))
		} else {
			d.parts = append(d.parts, s.partToKeep(g.segments[0], changed))
		}
	}
	s.draftHistory(d)
	if t.HeldSince(s.base.Position) || s.holds != "" && t.Now() > s.heldTo {
		d.holds, d.contents.Holds, d.contents.HoldsUntil = t.Holds(), "", 0
	}
	return d
}

func (s *Shelf) partToWrite(g group) part {
	p, count := part{sources: g.segments}, 0
	first, last := s.base.Position+1, s.tracker.Applied()
	for _, seg := range g.segments {
		first, count = min(first, seg.seqs[0]), count+seg.liveRows
	}
	if g.recent {
		p.recent = slices.Clone(s.recent)
	} else {
		last = g.segments[len(g.segments)-1].last()
	}
	p.rows = slices.AppendSeq(make([]tracker.Row, 0, count+len(p.recent)), s.tracker.Rows(first, last))
	return p
}

func (s *Shelf) partToKeep(seg *segment, changed []uint64) part {
	kept := seg.Segment
	kept.Gone = bytes.Clone(seg.gone)
	from, _ := slices.BinarySearch(changed, seg.seqs[0])
	for _, seq := range changed[from:] {
		if seq > seg.last() {
			break
		}
		kept.Changed = slices.AppendSeq(kept.Changed, s.tracker.Rows(seq, seq))
	}
	return part{kept: &kept}
}

func (s *Shelf) draftHistory(d *Draft) {
	first, next := s.tracker.Remembered()
	kept := slices.DeleteFunc(slices.Clone(s.history), func(stretch codec.Stretch) bool { return stretch.Next <= first })
	if n := len(kept); n > 0 {
		if last := kept[n-1]; last.Next < next && last.Next-last.First < s.sizes.stretch {
			first, kept = max(first, last.First), kept[:n-1]
		} else {
			first = last.Next
		}
	}
	d.contents.History, d.firstEnding, d.endings = kept, first, s.tracker.Endings(first)
}
