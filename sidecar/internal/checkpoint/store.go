package checkpoint

import (
	"cmp"
	"slices"
	"sort"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// rowBytes is the estimated size of a message without its headers and body.
const rowBytes = 96

// crampedRecent takes the place of sizes.recent while there is no room for a checkpoint of that size.
const crampedRecent = 256 << 10

// sizes are the thresholds of a BodyStore. Tests make them small.
type sizes struct {
	// recent is how many bytes of bodies a partition holds in memory before it writes a checkpoint.
	// At twice that, it stops reading the log.
	recent int
	// segment is the most bytes in a segment. It keeps a segment's rows under 65,536.
	segment int
	// page is the most bytes on a page of bodies.
	page int
	// merged is the most bytes in a segment that was merged from its neighbours.
	merged int
	// mergeBudget is how many bytes one checkpoint may read in order to merge segments.
	mergeBudget int
	// historyPage is how many final states a history page needs before it is left as it is.
	historyPage uint64
}

// sizesFor takes the max_bytes of the stream of bodies, or zero if it has none. With a low limit the segments are
// smaller, so that there is room to rewrite one.
func sizesFor(partitions int, bodyLimit int64) sizes {
	s := sizes{
		recent:      min(4<<20, 64<<20/partitions),
		segment:     5 << 20,
		page:        64 << 10,
		merged:      1 << 20,
		mergeBudget: 8 << 20,
		historyPage: 4096,
	}
	if bodyLimit > 0 {
		s.segment = int(min(int64(s.segment), max(bodyLimit/8, int64(s.page))))
		s.merged = min(s.merged, s.segment/4)
	}
	return s
}

// BodyStore knows where the body of each of a tracker's rows is: in memory if it arrived after the
// last checkpoint, and otherwise on a page. It also knows what has changed since that checkpoint.
//
// It belongs to the partition's goroutine. For each message that the tracker applies, call AddBody
// if the message became a row, and then ApplyEffects. To write a checkpoint, call Snapshot, call Sync on the
// result from another goroutine, and give what Sync returns to Adopt.
type BodyStore struct {
	tracker    *tracker.Partition
	reader     reader
	sizes      sizes
	startFetch func(PageFetch)

	// appliedTime is the broker's timestamp on the last message that the tracker applied.
	appliedTime int64

	// These describe the checkpoint that the store is based on.
	base       base
	segments   []*segment
	history    []codec.HistoryPage
	holdsFile  string
	holdsUntil int64
	// ahead is a stored checkpoint at a position that the tracker has not reached yet. The store
	// adopts it when the tracker gets there.
	ahead *Checkpoint

	// recent has the bodies that are in no checkpoint yet, in order of sequence.
	recent      []codec.Body
	recentBytes int
	// cramped is set while the store keeps its checkpoints small.
	cramped bool
	// changed has the rows that may differ from their segment, each with the position in the log
	// of its last change.
	changed map[uint64]uint64

	// damaged has the segments of which a page of bodies is missing or corrupt.
	damaged map[*segment]bool

	cancels CancelBacklog
	cache   cache
	fetches fetches
}

// base is the checkpoint that a store is based on.
type base struct {
	codec.Manifest
	// newestSeen is the sequence of the newest manifest that the store has looked at.
	newestSeen uint64
	// fellBack is set if that manifest was unusable, so that this is an earlier one.
	fellBack bool
}

// Tracker returns the tracker that was loaded with the store.
func (s *BodyStore) Tracker() *tracker.Partition { return s.tracker }

// Cancels returns the results of the cancels whose cancel records are still to be written.
func (s *BodyStore) Cancels() *CancelBacklog { return &s.cancels }

// Position returns the sequence and the timestamp of the last message that a checkpoint covers.
func (s *BodyStore) Position() (seq uint64, timestamp int64) {
	return s.base.Position, s.base.Timestamp
}

// AddBody stores the packed headers and the body of the entry that has just become a row.
func (s *BodyStore) AddBody(header string, data []byte) {
	if s.ahead != nil {
		return // That checkpoint has the body already.
	}
	s.recent = append(s.recent, codec.Body{Seq: s.tracker.Applied(), Header: header, Data: data})
	s.recentBytes += len(header) + len(data)
}

// ApplyEffects takes the effects of the message that the tracker has just applied, and its timestamp.
func (s *BodyStore) ApplyEffects(timestamp int64, effects *model.Effects) {
	s.appliedTime = timestamp
	for _, seq := range effects.Changed {
		s.changed[seq] = s.tracker.Applied()
	}
	for _, row := range effects.Gone {
		s.forget(row)
	}
	if s.ahead == nil {
		s.cancels.add(effects.Cancels)
	}
	if s.ahead != nil && s.tracker.Applied() >= s.ahead.base.Position {
		s.Adopt(s.ahead)
	}
}

// forget frees the body of a row that is gone.
func (s *BodyStore) forget(row model.GoneRow) {
	delete(s.changed, row.Seq)
	if body := findBody(s.recent, row.Seq); body != nil {
		*body = codec.Body{Seq: row.Seq}
		s.recentBytes -= row.Size
		return
	}
	if seg, ordinal := locate(s.segments, row.Seq); seg != nil {
		page := seg.removeRow(ordinal, row.Size)
		if page.liveRows == 0 {
			s.cache.evict(page)
		}
	}
}

// findBody searches bodies that are in order of sequence. It returns nil if the sequence is missing.
func findBody(bodies []codec.Body, seq uint64) *codec.Body {
	if len(bodies) == 0 || seq < bodies[0].Seq {
		return nil
	}
	i := sort.Search(len(bodies), func(i int) bool { return bodies[i].Seq >= seq })
	if i == len(bodies) || bodies[i].Seq != seq {
		return nil
	}
	return &bodies[i]
}

// Adopt bases the store on a later checkpoint, which this instance or another one wrote. It frees
// the bodies in memory that the checkpoint has.
func (s *BodyStore) Adopt(c *Checkpoint) {
	s.fetches.retryMissing()
	if c.contents == nil {
		s.base.newestSeen = c.base.newestSeen
		return
	}
	s.dropRecentUpTo(c.base.Position)
	s.cancels.dropRecentUpTo(c.base.Position)
	if c.base.Position > s.tracker.Applied() {
		s.ahead = c
		return
	}

	s.ahead = nil
	s.base = c.base
	s.history = c.contents.History
	s.cancels.pages = c.contents.Cancels
	s.holdsFile = c.contents.Holds
	s.holdsUntil = c.contents.HoldsUntil
	s.replaceSegments(c)
	s.dropStoredChanges()
	for _, warm := range c.warmPages {
		if s.cache.bytes < s.cache.limit() {
			s.cache.insert(warm.page, warm.bodies)
		}
	}
}

func (s *BodyStore) dropRecentUpTo(position uint64) {
	covered, _ := slices.BinarySearchFunc(s.recent, position+1, func(body codec.Body, seq uint64) int {
		return cmp.Compare(body.Seq, seq)
	})
	for _, body := range s.recent[:covered] {
		s.recentBytes -= len(body.Header) + len(body.Data)
	}
	// The rest is copied, so that the old array can be collected with the bodies in it.
	s.recent = append([]codec.Body(nil), s.recent[covered:]...)
}

func (s *BodyStore) replaceSegments(c *Checkpoint) {
	old := s.segmentsByFile()
	s.segments = nil
	for _, stored := range c.contents.Segments {
		seg := old[stored.File]
		delete(old, stored.File)
		if seg == nil {
			seg = c.newSegments[stored.File]
			seg.countLiveRows(s.tracker)
		}
		if len(seg.seqs) > 0 {
			s.segments = append(s.segments, seg)
		}
	}
	for _, dropped := range old {
		s.cache.evictSegment(dropped)
		delete(s.damaged, dropped)
	}
}

// dropStoredChanges forgets the changes that the segments now include.
func (s *BodyStore) dropStoredChanges() {
	changed := map[uint64]uint64{}
	for seq, changedAt := range s.changed {
		if seg, _ := locate(s.segments, seq); seg == nil || changedAt > seg.Position {
			changed[seq] = changedAt
		}
	}
	s.changed = changed
}

func (s *BodyStore) segmentsByFile() map[string]*segment {
	segments := make(map[string]*segment, len(s.segments))
	for _, seg := range s.segments {
		segments[seg.File] = seg
	}
	return segments
}

// recentSize estimates the bytes of the messages that are in no checkpoint yet.
func (s *BodyStore) recentSize() int { return s.recentBytes + rowBytes*len(s.recent) }

func (s *BodyStore) recentLimit() int {
	if s.cramped {
		return min(s.sizes.recent, crampedRecent)
	}
	return s.sizes.recent
}

// needsCheckpoint reports whether so many bodies and results are in memory that a checkpoint should be written.
func (s *BodyStore) needsCheckpoint() bool { return s.recentSize()+s.cancels.bytes >= s.recentLimit() }

// Full reports whether the partition must stop reading the log until a checkpoint is written. The results
// of a cancel by tag do not count, because their rows took as much memory.
func (s *BodyStore) Full() bool {
	return s.recentSize()+s.cancels.bytes-s.cancels.freedBytes >= 2*s.recentLimit()
}

// dirty reports whether the tracker has applied anything since the last checkpoint.
func (s *BodyStore) dirty() bool { return s.ahead == nil && s.tracker.Applied() > s.base.Position }

// Behind reports whether the tracker has yet to reach the checkpoint that has its bodies. Until it
// does, the store cannot find a body.
func (s *BodyStore) Behind() bool { return s.ahead != nil }

// emptyFiles returns the segments whose rows are all gone, although no checkpoint says so yet.
func (s *BodyStore) emptyFiles() []string {
	var files []string
	for _, seg := range s.segments {
		if seg.liveRows == 0 {
			files = append(files, seg.File)
		}
	}
	return files
}

// nextExpiry returns the log time after which a checkpoint would drop a page of the history, of cancels
// or of holds. It returns model.Never if there are none.
func (s *BodyStore) nextExpiry() int64 {
	claim, _, _ := s.tracker.Owner()
	expiry := s.cancels.nextExpiry(claim.History)
	if len(s.history) > 0 {
		expiry = min(expiry, s.history[0].Until+claim.History)
	}
	if s.holdsFile != "" {
		expiry = min(expiry, s.holdsUntil)
	}
	return expiry
}

// Close gives the memory of the cached pages back to the instance's budget.
func (s *BodyStore) Close() { s.cache.close() }
