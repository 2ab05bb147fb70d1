package codec

import (
	"iter"

	"github.com/nats-delayer/delayer/tracker"
)

var (
	endingsFormat = format{magic: "DLYE", version: 1, compressed: true}
	holdsFormat   = format{magic: "DLYH", version: 1, compressed: true}
)

// What an ending is known by, besides its sequence.
const (
	byID = 1 + iota
	byTimeStored
)

// endings writes or reads the endings of one page, each in terms of those before it.
type endings struct {
	seqs     deltas[uint64]
	due, at  deltas[int64]
	subjects dictionary
}

// EncodeEndings takes a stretch of the history, in order.
func EncodeEndings(all []tracker.Ending) []byte {
	w := newWriter(32 * len(all))
	var c endings
	writeList(w, all, func(e tracker.Ending) {
		c.seqs.write(w, e.Seq)
		c.subjects.write(w, e.Subject)
		w.string(e.ID)
		c.due.write(w, e.Due)
		c.at.write(w, e.At)
		w.uint(uint64(e.State))
		w.flag(e.MaybeSent)
		if e.Stored != 0 {
			w.uint(byTimeStored)
			w.int(e.At - e.Stored)
		} else {
			w.flag(e.Named)
		}
		w.flag(e.EndsSeries)
		w.fault(e.Fault)
	})
	return endingsFormat.seal(w)
}

// DecodeEndings yields what EncodeEndings wrote. It stops at one that is malformed, so count them.
func DecodeEndings(data []byte) (iter.Seq[*tracker.Ending], error) {
	r, err := endingsFormat.open(data)
	if err != nil {
		return nil, err
	}
	return func(yield func(*tracker.Ending) bool) {
		var c endings
		var e tracker.Ending
		for range r.count() {
			e = tracker.Ending{
				Seq: c.seqs.read(r), Subject: c.subjects.read(r), ID: r.string(), Due: c.due.read(r), At: c.at.read(r),
				State: r.state(), MaybeSent: r.flag(),
			}
			switch r.atMost(byTimeStored) {
			case byID:
				e.Named = true
			case byTimeStored:
				e.Stored = e.At - r.int()
			}
			e.EndsSeries, e.Fault = r.flag(), r.fault()
			if r.bad || !yield(&e) {
				return
			}
		}
	}, nil
}

// EncodeHolds takes all of a partition's holds.
func EncodeHolds(holds []tracker.Hold) []byte {
	w := newWriter(32 * len(holds))
	var subjects dictionary
	var until deltas[int64]
	writeList(w, holds, func(h tracker.Hold) {
		subjects.write(w, h.Subject)
		w.string(h.Text)
		w.flag(h.IsTag)
		until.write(w, h.Until)
	})
	return holdsFormat.seal(w)
}

// DecodeHolds reads what EncodeHolds wrote.
func DecodeHolds(data []byte) ([]tracker.Hold, error) {
	r, err := holdsFormat.open(data)
	if err != nil {
		return nil, err
	}
	var subjects dictionary
	var until deltas[int64]
	holds := readList(r, func() tracker.Hold {
		return tracker.Hold{Subject: subjects.read(r), Text: r.string(), IsTag: r.flag(), Until: until.read(r)}
	})
	return holds, r.finish()
}
