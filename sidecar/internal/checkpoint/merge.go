package checkpoint

import "slices"

// Merging says which of the stored segments a checkpoint writes again. It always does so for damaged segments.
type Merging uint8

const (
	// MergeNothing leaves the other segments as they are.
	MergeNothing Merging = iota
	// MergeUsual merges small segments, and rewrites those that are mostly gone or much changed.
	MergeUsual
	// MergeForRoom also rewrites a segment of which little is gone. It writes about one segment, because a copy
	// takes room until its original is deleted.
	MergeForRoom
)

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
// bodies that are in memory.
func (s *BodyStore) planSegments(merging Merging) []group {
	changes := map[*segment]int{}
	for seq := range s.changed {
		seg, _ := locate(s.segments, seq)
		changes[seg]++
	}
	p := mergePlanner{sizes: s.sizes}
	p.left = slices.DeleteFunc(slices.Clone(s.segments), func(seg *segment) bool { return seg.liveRows == 0 })
	switch merging {
	case MergeNothing:
	case MergeUsual:
		p.budget = s.sizes.mergeBudget
	case MergeForRoom:
		p.budget = s.sizes.merged
	}

	// The plan is made from the newest segment to the oldest, because new segments are the small ones.
	groups := []group{{withRecent: true, rewrite: true}}
	if merging == MergeUsual {
		groups[0] = p.grow(groups[0], s.recentSize())
	}
	repairBudget := s.sizes.mergeBudget
	for len(p.left) > 0 {
		seg := p.pop()
		isWorthIt := seg.worthRewriting(changes[seg]) || merging == MergeForRoom && seg.isCompactable()
		g := group{segments: []*segment{seg}, rewrite: p.budget > 0 && isWorthIt}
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

// isCompactable reports whether an eighth of a segment is gone. Rewriting it for so little is dear, but a few
// messages that are due much later must not keep the storage full.
func (seg *segment) isCompactable() bool {
	return seg.liveRows > 0 && 8*seg.liveSize() <= 7*seg.storedSize()
}

// isCompactable reports whether MergeForRoom would free storage.
func (s *BodyStore) isCompactable() bool {
	return s.ahead == nil && slices.ContainsFunc(s.segments, (*segment).isCompactable)
}

// needsMerge reports whether a checkpoint would merge or rewrite a segment, even with nothing new.
func (s *BodyStore) needsMerge() bool {
	if s.ahead != nil {
		return false
	}
	return slices.ContainsFunc(s.planSegments(MergeUsual), func(g group) bool { return g.rewrite && len(g.segments) > 0 })
}
