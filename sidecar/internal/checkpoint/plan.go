package checkpoint

import "slices"

// group is neighbouring segments. If it is to be written, their rows go into new ones.
type group struct {
	segments []*segment
	// recent is set if the bodies in memory go with them.
	recent bool
	write  bool
}

// plan says what the next checkpoint does with each segment that still has a row, oldest first.
// Unless tidy is set, it writes only the bodies in memory.
func (s *Shelf) plan(tidy bool) (groups []group) {
	changes := map[*segment]int{}
	for seq := range s.changed {
		seg, _ := locate(s.segments, seq)
		changes[seg]++
	}
	budget := 0
	if tidy {
		budget = s.sizes.merging
	}
	left := slices.DeleteFunc(slices.Clone(s.segments), func(seg *segment) bool { return seg.liveRows == 0 })
	takeLast := func(g *group) {
		last := len(left) - 1
		g.segments, left = slices.Insert(g.segments, 0, left[last]), left[:last]
	}
	for recent := true; recent || len(left) > 0; recent = false {
		g, weight := group{recent: recent, write: recent}, s.recentWeight()
		if !recent {
			takeLast(&g)
			seg := g.segments[0]
			weight, g.write = seg.weight(), budget > 0 && seg.worn(changes[seg])
		}
		for budget > 0 && weight > 0 && len(left) > 0 && s.sizes.worthMerging(weight, left[len(left)-1].weight()) {
			takeLast(&g)
			weight, g.write = weight+g.segments[0].weight(), true
		}
		for _, seg := range g.segments {
			if g.write {
				budget -= seg.weight()
			}
		}
		groups = append(groups, g)
	}
	slices.Reverse(groups)
	return groups
}

// worn reports whether most of the segment is gone, or so much has changed that each checkpoint would
// pay for it.
func (seg *segment) worn(changes int) bool {
	return seg.patched || 3*seg.weight() <= seg.Bytes+rowBytes*seg.Rows || changes > 16+seg.Rows/16
}

// worthMerging leaves a large segment alone until its small neighbour has grown, so a message is
// written again only a few times.
func (z sizes) worthMerging(a, b int) bool {
	return a+b <= z.merged && (max(a, b) <= z.page || max(a, b) <= 4*min(a, b))
}

// Untidy reports whether a checkpoint would merge or rewrite a segment, though nothing has happened.
func (s *Shelf) Untidy() bool {
	return s.ahead == nil && slices.ContainsFunc(s.plan(true), func(g group) bool { return g.write && len(g.segments) > 0 })
}
