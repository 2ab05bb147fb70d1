package checkpoint

import (
	"sort"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// rowBytes is what a message counts for, besides its headers and body.
const rowBytes = 96

// sizes are in bytes, but for stretch. Tests make them small.
type sizes struct {
	// recent is what a partition holds before it writes a checkpoint. At twice that it stops reading.
	recent int
	// segment keeps one's rows under 65,536.
	segment, page int
	// Neighbours are merged up to merged. One checkpoint reads up to merging for that.
	merged, merging int
	// stretch is how many endings make a page that is not written again.
	stretch uint64
}

func sizesFor(partitions int) sizes {
	return sizes{recent: min(4<<20, 64<<20/partitions), segment: 5 << 20, page: 64 << 10, merged: 1 << 20, merging: 8 << 20, stretch: 4096}
}

// Shelf knows where the body of each of a tracker's rows is, and what has changed since the last checkpoint.
type Shelf struct {
	Config
	sizes   sizes
	store   jetstream.Store
	tracker *tracker.Tracker
	// stamp is the broker's on the last message applied.
	stamp int64

	base     base
	segments []*segment
	history  []codec.Stretch
	holds    string
	heldTo   int64
	// ahead is a checkpoint of a part of the log that the tracker has not come to.
	ahead *Checkpoint

	// recent has the bodies that no checkpoint does, by sequence.
	recent      []codec.Body
	recentBytes int
	// changed says where in the log each row last changed, if its segment may not have that.
	changed map[uint64]uint64

	cache cache
}

// Config joins a shelf to its partition.
type Config struct {
	Log       *jetstream.Log
	Partition int
	// Budget is shared by the shelves of an instance.
	Budget *Budget
	// Aside runs work on another goroutine, and then what that returns on the shelf's.
	Aside func(work Work)
	// OnDamage is told of each page or manifest that cannot be read, on any goroutine.
	OnDamage func(finding string)
}

// base is the checkpoint that the shelf stands on.
type base struct {
	codec.Manifest
	// seen is the sequence of the newest manifest that was looked at. It is a later one than
	// this if that was not fit for use.
	seen uint64
	// wentBack is set if it was.
	wentBack bool
}

// Tracker is the one that the shelf was loaded with.
func (s *Shelf) Tracker() *tracker.Tracker { return s.tracker }

// Position is the sequence and the timestamp of the last message that a checkpoint covers.
func (s *Shelf) Position() (seq uint64, stamp int64) { return s.base.Position, s.base.Stamp }

// Keep takes the body of the entry that has just become a row. Call it before Note.
func (s *Shelf) Keep(header string, data []byte) {
	if s.ahead == nil {
		s.recent = append(s.recent, codec.Body{Seq: s.tracker.Applied(), Header: header, Data: data})
		s.recentBytes += len(header) + len(data)
	}
}

// Note follows what the tracker did with a message that had this timestamp.
func (s *Shelf) Note(stamp int64, effects *tracker.Effects) {
	s.stamp = stamp
	for _, seq := range effects.Changed {
		s.changed[seq] = s.tracker.Applied()
	}
	for _, gone := range effects.Gone {
		delete(s.changed, gone.Seq)
		if body := findBody(s.recent, gone.Seq); body != nil {
			*body, s.recentBytes = codec.Body{Seq: gone.Seq}, s.recentBytes-gone.Size
		} else if seg, ordinal := locate(s.segments, gone.Seq); seg != nil {
			if page := seg.markGone(ordinal, gone.Size); page.live == 0 {
				s.cache.evict(page)
			}
		}
	}
	if s.ahead != nil && s.tracker.Applied() >= s.ahead.base.Position {
		s.Adopt(s.ahead)
	}
}

func findBody(bodies []codec.Body, seq uint64) *codec.Body {
	if len(bodies) == 0 || seq < bodies[0].Seq {
		return nil
	}
	if i := sort.Search(len(bodies), func(i int) bool { return bodies[i].Seq >= seq }); i < len(bodies) && bodies[i].Seq == seq {
		return &bodies[i]
	}
	return nil
}

func (s *Shelf) recentWeight() int { return s.recentBytes + rowBytes*len(s.recent) }

// Heavy reports whether the bodies in memory call for a checkpoint.
func (s *Shelf) Heavy() bool { return s.recentWeight() >= s.sizes.recent }

// Overfull reports whether no more may be read until there is one.
func (s *Shelf) Overfull() bool { return s.recentWeight() >= 2*s.sizes.recent }

// Dirty reports whether the log has gone on since the last checkpoint.
func (s *Shelf) Dirty() bool { return s.ahead == nil && s.tracker.Applied() > s.base.Position }

// WentBack reports whether the shelf stands on an earlier checkpoint than the newest. Retiring
// would take that away, so it must wait for the next.
func (s *Shelf) WentBack() bool { return s.base.wentBack }

// DeadFiles are the segments whose rows are all gone, though no checkpoint says so yet.
func (s *Shelf) DeadFiles() (files []string) {
	for _, seg := range s.segments {
		if seg.liveRows == 0 {
			files = append(files, seg.File)
		}
	}
	return files
}

// Behind reports whether the tracker has yet to come to the checkpoint that has its bodies.
func (s *Shelf) Behind() bool { return s.ahead != nil }

// ForgetsAt is the log time after which a checkpoint would drop a page of endings or of holds, or Never.
func (s *Shelf) ForgetsAt() int64 {
	at := int64(tracker.Never)
	if claim, _, _ := s.tracker.Owner(); len(s.history) > 0 {
		at = s.history[0].Until + claim.History
	}
	if s.holds != "" {
		at = min(at, s.heldTo)
	}
	return at
}

// Close gives its pages' memory back to the budget.
func (s *Shelf) Close() {
	s.Budget.used.Add(-int64(s.cache.bytes))
	s.cache = cache{budget: s.Budget}
}
