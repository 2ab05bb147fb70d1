package codec

import (
	"math"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A segment stores the rows of a range of sequences. It has one index page, which lists the rows,
// and several body pages, which have their headers and bodies.

var (
	indexFormat  = format{magic: "DLYI", version: currentVersion, compressed: true}
	bodiesFormat = format{magic: "DLYB", version: currentVersion, compressed: true}
)

// SegmentRow is a row, together with its place in a segment.
type SegmentRow struct {
	model.Row
	// Ordinal is the row's position among the segment's rows, in the order of their sequences.
	Ordinal int
	// Page is the number of the body page that has the row's body.
	Page uint16
}

// Body is the part of a publisher's message that its row does not hold: the headers and the data.
type Body struct {
	Seq uint64
	// Header is the headers, as header.Pack returns them. If Lost is true, Header instead describes
	// the page that the body was on.
	Header string
	Data   []byte
	// Lost is true if the page that had the body was missing or corrupt.
	Lost bool
}

// LostPage describes the page that a lost body was on.
func (b *Body) LostPage() string { return b.Header }

// EncodeIndex returns a segment's index page. rows must be all of the segment's rows, in the order
// of their sequences. The ordinals are not stored, because they follow from that order.
func EncodeIndex(rows []SegmentRow) []byte {
	w := indexFormat.writer(40 * len(rows))
	var coder rowCoder
	w.count(len(rows))
	for i := range rows {
		coder.write(w, &rows[i].Row)
		w.count(int(rows[i].Page))
	}
	return indexFormat.frame(w)
}

// DecodeIndex decodes what EncodeIndex returned. It reuses the memory of buffer, which may be nil.
func DecodeIndex(data []byte, buffer []SegmentRow) ([]SegmentRow, error) {
	r, err := indexFormat.open(data)
	if err != nil {
		return nil, err
	}
	var coder rowCoder
	rows := buffer[:0]
	n := r.length()
	for len(rows) < n && !r.failed {
		rows = growIfFull(rows, n)
		rows = append(rows, SegmentRow{
			Row:     coder.read(r),
			Ordinal: len(rows),
			Page:    uint16(r.atMost(math.MaxUint16)),
		})
	}
	return rows, r.finish()
}

// EncodeBodies returns a body page. bodies must be in the order of their sequences, and rows are
// the rows that they belong to. The page repeats those rows so that a lost index page can be
// rebuilt.
func EncodeBodies(bodies []Body, rows []*SegmentRow) []byte {
	sizeHint := 0
	for _, body := range bodies {
		sizeHint += len(body.Header) + len(body.Data) + 48
	}
	w := bodiesFormat.writer(sizeHint)

	var seqs deltas[uint64]
	writeList(w, bodies, func(body Body) {
		seqs.write(w, body.Seq)
		w.body(&body)
	})
	var coder rowCoder
	writeList(w, rows, func(row *SegmentRow) {
		coder.write(w, &row.Row)
		w.count(row.Ordinal)
	})
	return bodiesFormat.frame(w)
}

// DecodeBodies decodes the bodies of a body page. The Data of all the bodies shares one buffer.
func DecodeBodies(data []byte) ([]Body, error) {
	r, err := bodiesFormat.open(data)
	if err != nil {
		return nil, err
	}
	bodies := r.bodies()
	r.bytes = nil // Skip the rows.
	return bodies, r.finish()
}

// DecodeBodyRows decodes the rows of a body page. page is the number of that page.
func DecodeBodyRows(data []byte, page uint16) ([]SegmentRow, error) {
	r, err := bodiesFormat.open(data)
	if err != nil {
		return nil, err
	}
	r.bodies() // Skip the bodies.
	var coder rowCoder
	rows := readList(r, func() SegmentRow {
		return SegmentRow{
			Row:     coder.read(r),
			Ordinal: r.size(),
			Page:    page,
		}
	})
	return rows, r.finish()
}

// bodies reads the list of bodies with which a body page begins.
func (r *reader) bodies() []Body {
	var seqs deltas[uint64]
	return readList(r, func() Body {
		seq := seqs.read(r)
		return r.body(seq)
	})
}

// body writes a body without its sequence.
func (w *writer) body(body *Body) {
	w.flag(body.Lost)
	w.string(body.Header)
	w.raw(body.Data)
}

func (r *reader) body(seq uint64) Body {
	return Body{
		Seq:    seq,
		Lost:   r.flag(),
		Header: r.string(),
		Data:   r.raw(),
	}
}
