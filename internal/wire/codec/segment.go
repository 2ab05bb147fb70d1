package codec

import (
	"math"

	"github.com/nats-delayer/delayer/tracker"
)

// A segment is the rows of a range of sequences: one index page, and pages of their bodies.

var (
	indexFormat  = format{magic: "DLYI", version: 1, compressed: true}
	bodiesFormat = format{magic: "DLYB", version: 1, compressed: true}
)

// Listed is a row in a segment.
type Listed struct {
	tracker.Row
	// Ordinal is its place in the segment, by sequence. Page is the one that has its body.
	Ordinal int
	Page    uint16
}

// EncodeIndex takes a segment's rows by sequence.
func EncodeIndex(listed []Listed) []byte {
	w := newWriter(40 * len(listed))
	var c rows
	w.count(len(listed))
	for i := range listed {
		c.write(w, &listed[i].Row)
		w.count(int(listed[i].Page))
	}
	return indexFormat.seal(w)
}

// DecodeIndex reads what EncodeIndex wrote, into the room of a slice that is no longer needed.
func DecodeIndex(data []byte, room []Listed) ([]Listed, error) {
	r, err := indexFormat.open(data)
	if err != nil {
		return nil, err
	}
	var c rows
	listed := room[:0]
	n := r.count()
	for ordinal := range n {
		if listed = append(roomForOne(listed, n), Listed{Row: c.read(r), Ordinal: ordinal, Page: uint16(r.atMost(math.MaxUint16))}); r.bad {
			break
		}
	}
	return listed, r.finish()
}

// Body is what a publisher sent, but for what the row holds.
type Body struct {
	Seq uint64
	// Header is as header.Pack wrote it. If Lost is set it is instead the name of the page that had the body.
	Header string
	Data   []byte
	Lost   bool
}

// EncodeBodies takes bodies by sequence, and their rows. Those are there to make a lost index again.
func EncodeBodies(bodies []Body, listed []*Listed) []byte {
	size := 0
	for _, b := range bodies {
		size += len(b.Header) + len(b.Data) + 48
	}
	w := newWriter(size)
	var seqs deltas[uint64]
	writeList(w, bodies, func(b Body) {
		seqs.write(w, b.Seq)
		w.flag(b.Lost)
		w.string(b.Header)
		w.raw(b.Data)
	})
	var c rows
	writeList(w, listed, func(l *Listed) {
		c.write(w, &l.Row)
		w.count(l.Ordinal)
	})
	return bodiesFormat.seal(w)
}

// DecodeBodies reads the bodies of a page. They share one piece of memory.
func DecodeBodies(data []byte) ([]Body, error) {
	r, err := bodiesFormat.open(data)
	if err != nil {
		return nil, err
	}
	bodies := r.bodies()
	r.bytes = nil
	return bodies, r.finish()
}

func (r *reader) bodies() []Body {
	var seqs deltas[uint64]
	return readList(r, func() Body { return Body{Seq: seqs.read(r), Lost: r.flag(), Header: r.string(), Data: r.raw()} })
}

// DecodeBodyRows reads the rows of a page of bodies.
func DecodeBodyRows(data []byte, page uint16) ([]Listed, error) {
	r, err := bodiesFormat.open(data)
	if err != nil {
		return nil, err
	}
	r.bodies()
	var c rows
	listed := readList(r, func() Listed { return Listed{Row: c.read(r), Ordinal: r.size(), Page: page} })
	return listed, r.finish()
}
