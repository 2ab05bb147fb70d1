package checkpoint

import (
	"math"
	"slices"
	"sort"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// segment is the stored rows of one range of sequences. No two segments overlap, so a binary search
// finds the segment of a sequence. A row's ordinal is its place among the segment's rows.
type segment struct {
	// These fields never change, so any goroutine may read them. The embedded Segment's Gone and
	// Changed are not set.
	codec.Segment
	// seqs and pageOf have each row's sequence and page number, by ordinal.
	seqs   []uint64
	pageOf []uint16
	// rebuilt is set if the index page was lost, and the rows were read from the pages of bodies.
	rebuilt bool

	// These belong to the partition's goroutine. gone has a bit for each ordinal.
	gone      []byte
	liveRows  int
	liveBytes int
	pages     []page
}

// noPage is the page number of a row that is lost.
const noPage = math.MaxUint16

// newSegment takes the rows in order of sequence. After damage, some rows may be missing.
func newSegment(stored codec.Segment, rows []codec.SegmentRow) *segment {
	stored.Gone = nil
	stored.Changed = nil
	seg := &segment{Segment: stored, pages: make([]page, stored.Pages)}
	for number := range seg.pages {
		seg.pages[number] = page{segment: seg, number: number}
	}
	if len(rows) == 0 {
		return seg
	}

	seg.seqs = make([]uint64, stored.Rows)
	seg.pageOf = make([]uint16, stored.Rows)
	for i := range rows {
		seg.seqs[rows[i].Ordinal] = rows[i].Seq
		seg.pageOf[rows[i].Ordinal] = rows[i].Page
	}
	// A lost row keeps its ordinal. It takes the previous row's sequence, which keeps seqs sorted.
	previous := rows[0].Seq - 1
	for ordinal := range seg.seqs {
		if seg.seqs[ordinal] == 0 {
			seg.seqs[ordinal] = previous
			seg.pageOf[ordinal] = noPage
		}
		previous = seg.seqs[ordinal]
	}
	return seg
}

// countLiveRows asks the tracker which of a new segment's rows it still has.
func (seg *segment) countLiveRows(t *tracker.Partition) {
	for ordinal, seq := range seg.seqs {
		size, live := t.SizeOf(seq)
		if live && seg.pageOf[ordinal] != noPage {
			seg.addRow(ordinal, size)
		} else {
			seg.setGone(ordinal)
		}
	}
}

// addRow counts a row as live.
func (seg *segment) addRow(ordinal, size int) {
	seg.liveRows++
	seg.liveBytes += size
	seg.pages[seg.pageOf[ordinal]].liveRows++
}

// removeRow marks a live row as gone, and returns the page that has its body.
func (seg *segment) removeRow(ordinal, size int) *page {
	seg.setGone(ordinal)
	seg.liveRows--
	seg.liveBytes -= size
	p := &seg.pages[seg.pageOf[ordinal]]
	p.liveRows--
	return p
}

func (seg *segment) setGone(ordinal int) {
	if seg.gone == nil {
		seg.gone = make([]byte, (len(seg.seqs)+7)/8)
	}
	seg.gone[ordinal/8] |= 1 << (ordinal % 8)
}

func hasBit(bits []byte, i int) bool { return i/8 < len(bits) && bits[i/8]&(1<<(i%8)) != 0 }

func (seg *segment) firstSeq() uint64 { return seg.seqs[0] }

func (seg *segment) lastSeq() uint64 { return seg.seqs[len(seg.seqs)-1] }

// liveSize estimates the bytes of the rows that are not gone.
func (seg *segment) liveSize() int { return seg.liveBytes + rowBytes*seg.liveRows }

// storedSize estimates the bytes of all rows, as they were written.
func (seg *segment) storedSize() int { return seg.Bytes + rowBytes*seg.Rows }

// bytesPerCachedPage estimates the memory that one of the segment's pages takes in the cache.
func (seg *segment) bytesPerCachedPage() int {
	return (seg.Bytes*5/4 + rowBytes*seg.Rows) / seg.Pages
}

// bodyPage returns the page that has a row's body.
func (seg *segment) bodyPage(ordinal int) *page { return &seg.pages[seg.pageOf[ordinal]] }

// locate returns the segment that lists a sequence, and the row's ordinal there. It returns nil if
// no segment does.
func locate(segments []*segment, seq uint64) (seg *segment, ordinal int) {
	i := sort.Search(len(segments), func(i int) bool { return segments[i].lastSeq() >= seq })
	if i == len(segments) {
		return nil, 0
	}
	ordinal, found := slices.BinarySearch(segments[i].seqs, seq)
	if !found || segments[i].pageOf[ordinal] == noPage {
		return nil, 0
	}
	return segments[i], ordinal
}
