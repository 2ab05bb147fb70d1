package checkpoint

import (
	"math"
	"slices"
	"sort"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// segment is the rows of a range of sequences. No two overlap, so a sequence finds its own.
type segment struct {
	// These do not change, so any goroutine may read them. Gone and Changed are not set.
	codec.Segment
	seqs   []uint64
	pageOf []uint16
	// patched is set if its index was made again from its bodies.
	patched bool

	gone                []byte
	liveRows, liveBytes int
	pages               []page
}

const noPage = math.MaxUint16

// newSegment takes its rows by sequence.
func newSegment(stored codec.Segment, listed []codec.Listed) *segment {
	stored.Gone, stored.Changed = nil, nil
	seg := &segment{Segment: stored, pages: make([]page, stored.Pages)}
	for i := range seg.pages {
		seg.pages[i] = page{segment: seg, number: i}
	}
	if len(listed) == 0 {
		return seg
	}
	seg.seqs, seg.pageOf = make([]uint64, stored.Rows), make([]uint16, stored.Rows)
	for i := range listed {
		seg.seqs[listed[i].Ordinal], seg.pageOf[listed[i].Ordinal] = listed[i].Seq, listed[i].Page
	}
	// A row that is lost keeps its ordinal, under a sequence that keeps the order and is not found.
	for ordinal, before := 0, listed[0].Seq-1; ordinal < len(seg.seqs); ordinal++ {
		if seg.seqs[ordinal] == 0 {
			seg.seqs[ordinal], seg.pageOf[ordinal] = before, noPage
		}
		before = seg.seqs[ordinal]
	}
	return seg
}

// takeStock learns which rows the tracker still has.
func (seg *segment) takeStock(t *tracker.Tracker) {
	for ordinal, seq := range seg.seqs {
		size, live := t.SizeOf(seq)
		seg.count(ordinal, size, live && seg.pageOf[ordinal] != noPage)
	}
}

// count takes each row once.
func (seg *segment) count(ordinal, size int, live bool) {
	if !live {
		seg.setGone(ordinal)
		return
	}
	seg.liveRows, seg.liveBytes = seg.liveRows+1, seg.liveBytes+size
	seg.pages[seg.pageOf[ordinal]].live++
}

func (seg *segment) setGone(ordinal int) {
	if seg.gone == nil {
		seg.gone = make([]byte, (len(seg.seqs)+7)/8)
	}
	seg.gone[ordinal/8] |= 1 << (ordinal % 8)
}

func hasBit(bits []byte, i int) bool { return i/8 < len(bits) && bits[i/8]&(1<<(i%8)) != 0 }

// markGone returns the page that had the body.
func (seg *segment) markGone(ordinal, size int) *page {
	seg.setGone(ordinal)
	seg.liveRows, seg.liveBytes = seg.liveRows-1, seg.liveBytes-size
	p := &seg.pages[seg.pageOf[ordinal]]
	p.live--
	return p
}

func (seg *segment) last() uint64 { return seg.seqs[len(seg.seqs)-1] }

func (seg *segment) weight() int { return seg.liveBytes + rowBytes*seg.liveRows }

func (seg *segment) bodyPage(ordinal int) jetstream.Page {
	return jetstream.Page{File: seg.File, Number: int(seg.pageOf[ordinal])}
}

// locate returns the segment that lists a sequence, or nil, and its ordinal there.
func locate(segments []*segment, seq uint64) (*segment, int) {
	if i := sort.Search(len(segments), func(i int) bool { return segments[i].last() >= seq }); i < len(segments) {
		if ordinal, found := slices.BinarySearch(segments[i].seqs, seq); found && segments[i].pageOf[ordinal] != noPage {
			return segments[i], ordinal
		}
	}
	return nil, 0
}
