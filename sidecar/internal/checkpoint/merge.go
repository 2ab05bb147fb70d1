package checkpoint

import "slices"

// group is a set of neighbouring segments, and what the next checkpoint does with them.
type group struct {
	segments []*segment
	// withRecent is set if the bodies that are in memory belong to the group.
	withRecent bool
	// rewrite is set if the group's rows are written to new segments. Otherwise the group is one
	// segment, which stays as it is.
	rewrite bool
}

// planSegments groups the segments that still have a live row, oldest first. The last group has the
// bodies that are in memory. If merge is false, only that group and damaged segments are written.
func (s *BodyStore) planSegments(merge bool) []group {
	changes := map[*segment]int{}
	for seq := range s.changed {
		seg, _ := locate(s.segments, seq)
		changes[seg]++
	}
	p := mergePlanner{sizes: s.sizes}
	p.left = slices.DeleteFunc(slices.Clone(s.segments), func(seg *segment) bool { return seg.liveRows == 0 })
	if merge {
		p.budget = s.sizes.mergeBudget
	}

	// The plan is made from the newest segment to the oldest, because new segments are the small ones.
	groups := []group{p.grow(group{withRecent: true, rewrite: true}, s.recentSize())}
	repairBudget := s.sizes.mergeBudget
	for len(p.left) > 0 {
		seg := p.pop()
		g := group{segments: []*segment{seg}, rewrite: p.budget > 0 && seg.worthRewriting(changes[seg])}
		if s.damaged[seg] && repairBudget > 0 {
			g.rewrite = true
			repairBudget -= seg.liveSize()
		}
		groups = append(groups, p.grow(g, seg.liveSize()))
	}
	slices.Reverse(groups)
	return groups
}

type mergePlanner struct {
	sizes sizes
	// left are the segments that are in no group yet, oldest first.
	left []*segment
	// budget is how many more bytes the checkpoint may read.
	budget int
}

func (p *mergePlanner) newest() *segment { return p.left[len(p.left)-1] }

func (p *mergePlanner) pop() *segment {
	seg := p.newest()
	p.left = p.left[:len(p.left)-1]
	return seg
}

// grow adds older neighbours to a group of a given size, for as long as merging is worthwhile.
func (p *mergePlanner) grow(g group, size int) group {
	for p.budget > 0 && size > 0 && len(p.left) > 0 && p.worthMerging(size, p.newest().liveSize()) {
		seg := p.pop()
		g.segments = slices.Insert(g.segments, 0, seg)
		g.rewrite = true
		size += seg.liveSize()
	}
	if g.rewrite {
		for _, seg := range g.segments {
			p.budget -= seg.liveSize()
		}
	}
	return g
}

// worthMerging reports whether neighbours of these sizes should be merged. A large segment is left
// alone until its small neighbour has grown, so that a message is rewritten only a few times.
func (p *mergePlanner) worthMerging(a, b int) bool {
	bothTiny := max(a, b) <= p.sizes.page
	similar := max(a, b) <= 4*min(a, b)
	return a+b <= p.sizes.merged && (bothTiny || similar)
}

// worthRewriting reports whether a segment with so many changed rows should be written again by itself.
func (seg *segment) worthRewriting(changedRows int) bool {
	mostlyGone := 3*seg.liveSize() <= seg.storedSize()
	// Every checkpoint stores the changed rows again, until the segment is rewritten.
	muchChanged := changedRows > 16+seg.Rows/16
	return seg.rebuilt || mostlyGone || muchChanged
}

// needsMerge reports whether a checkpoint would merge or rewrite a segment, even with nothing new.
func (s *BodyStore) needsMerge() bool {
	if s.ahead != nil {
		return false
	}
	return slices.ContainsFunc(s.planSegments(true), func(g group) bool { return g.rewrite && len(g.segments) > 0 })
}
