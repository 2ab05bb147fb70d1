package codec

import (
	"math"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

var contentsFormat = format{magic: "DLYC", version: currentVersion, compressed: true}

// Contents is a checkpoint's table of contents. It names the checkpoint's files, and says what has
// changed in them since they were written. That lets a checkpoint share most of its files with the
// one before.
type Contents struct {
	Head     model.SnapshotHead
	Segments []Segment
	History  []HistoryPage
	// Holds names the file that has the holds. It is empty if there are no holds.
	Holds string
	// HoldsUntil is when the last of the holds ends.
	HoldsUntil int64
	// Cancels has the results whose cancel records may not have been written yet, oldest first.
	Cancels []CancelPage
}

// Segment describes a file of rows and their bodies.
type Segment struct {
	File string
	// Pages is the number of body pages.
	Pages int
	// Rows is the number of rows that the file stores, including those that are gone.
	Rows int
	// Bytes is the total size of those rows' bodies.
	Bytes int
	// Position is the position in the log at which the rows were exactly as the file stores them.
	Position uint64
	// Gone has one bit for each row, by ordinal, which is set if the row is gone. Missing bits are
	// 0.
	Gone []byte
	// Changed has the rows that replace the stored rows of the same sequence, in the order of
	// sequence.
	Changed []model.Row
}

// HistoryPage describes a file of final states. A partition numbers its final states in the order
// in which the messages ended.
type HistoryPage struct {
	File string
	// First is the number of the page's first final state, and Next is the number after its last.
	First uint64
	Next  uint64
	// Until is the time of the page's last final state.
	Until int64
	// HasRetries is set if the file has a second page, with the keys of the retries among its final states.
	HasRetries bool
}

// CancelPage describes a file of the results of cancels.
type CancelPage struct {
	File string
	// Position is the position in the log at which the page's last result was decided.
	Position uint64
	// Since and Until are the log times of its first and its last result.
	Since int64
	Until int64
}

// EncodeContents returns a checkpoint's contents in the form in which they are stored.
func EncodeContents(contents *Contents) []byte {
	w := contentsFormat.writer(1024)
	w.head(&contents.Head)
	writeList(w, contents.Segments, w.segment)
	writeList(w, contents.History, w.historyPage)
	w.string(contents.Holds)
	w.int(contents.HoldsUntil)
	writeList(w, contents.Cancels, w.cancelPage)
	return contentsFormat.frame(w)
}

// DecodeContents decodes what EncodeContents returned.
func DecodeContents(data []byte) (*Contents, error) {
	r, err := contentsFormat.open(data)
	if err != nil {
		return nil, err
	}
	contents := &Contents{
		Head:       r.head(),
		Segments:   readList(r, r.segment),
		History:    readList(r, r.historyPage),
		Holds:      r.string(),
		HoldsUntil: r.int(),
	}
	if r.version != firstVersion {
		contents.Cancels = readList(r, r.cancelPage)
	}
	return contents, r.finish()
}

func (w *writer) segment(segment Segment) {
	w.string(segment.File)
	w.count(segment.Pages)
	w.count(segment.Rows)
	w.count(segment.Bytes)
	w.uint(segment.Position)
	w.raw(segment.Gone)
	var coder rowCoder
	writeList(w, segment.Changed, func(row model.Row) { coder.write(w, &row) })
}

func (r *reader) segment() Segment {
	var coder rowCoder
	return Segment{
		File:     r.string(),
		Pages:    r.atMost(math.MaxUint16),
		Rows:     r.atMost(math.MaxUint16),
		Bytes:    r.size(),
		Position: r.uint(),
		Gone:     r.raw(),
		Changed:  readList(r, func() model.Row { return coder.read(r) }),
	}
}

func (w *writer) historyPage(page HistoryPage) {
	w.string(page.File)
	w.uint(page.First)
	w.uint(page.Next)
	w.int(page.Until)
	w.flag(page.HasRetries)
}

func (r *reader) historyPage() HistoryPage {
	page := HistoryPage{
		File:  r.string(),
		First: r.uint(),
		Next:  r.uint(),
		Until: r.int(),
	}
	if r.version != firstVersion {
		page.HasRetries = r.flag()
	}
	return page
}

func (w *writer) cancelPage(page CancelPage) {
	w.string(page.File)
	w.uint(page.Position)
	w.int(page.Since)
	w.int(page.Until)
}

func (r *reader) cancelPage() CancelPage {
	return CancelPage{
		File:     r.string(),
		Position: r.uint(),
		Since:    r.int(),
		Until:    r.int(),
	}
}
