package checkpoint

import (
	"cmp"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// Adopt stands the shelf on a later checkpoint, its own or another instance's, and lets go of the
// bodies that it has.
func (s *Shelf) Adopt(c *Checkpoint) {
	s.cache.forgetDoubts()
	if c.contents == nil {
		s.base.seen = c.base.seen
		return
	}
	covered, _ := slices.BinarySearchFunc(s.recent, c.base.Position+1, func(b codec.Body, seq uint64) int { return cmp.Compare(b.Seq, seq) })
	for _, body := range s.recent[:covered] {
		s.recentBytes -= len(body.Header) + len(body.Data)
	}
	s.recent = append([]codec.Body(nil), s.recent[covered:]...)
	if s.ahead = nil; c.base.Position > s.tracker.Applied() {
		s.ahead = c
		return
	}

	old := s.byFile()
	s.base, s.history, s.holds, s.heldTo, s.segments = c.base, c.contents.History, c.contents.Holds, c.contents.HoldsUntil, nil
	for _, listed := range c.contents.Segments {
		seg := old[listed.File]
		if delete(old, listed.File); seg == nil {
			seg = c.fresh[listed.File]
			seg.takeStock(s.tracker)
		}
		if len(seg.seqs) > 0 {
			s.segments = append(s.segments, seg)
		}
	}
	for _, seg := range old {
		s.cache.evictAll(seg)
	}
	changed := map[uint64]uint64{}
	for seq, at := range s.changed {
		if seg, _ := locate(s.segments, seq); seg == nil || at > seg.Position {
			changed[seq] = at
		}
	}
	s.changed = changed
	for _, w := range c.warm {
		if s.cache.bytes < s.cache.limit() {
			s.cache.insert(w.page, w.bodies)
		}
	}
}

func (s *Shelf) byFile() map[string]*segment {
	segments := make(map[string]*segment, len(s.segments))
	for _, seg := range s.segments {
		segments[seg.File] = seg
	}
	return segments
}
