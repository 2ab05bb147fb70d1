package codec

import (
	"math"

	"github.com/nats-delayer/delayer/tracker"
)

var contentsFormat = format{magic: "DLYC", version: 1, compressed: true}

// Contents names the files of a checkpoint, and says what has changed in them since they were written.
type Contents struct {
	Head     tracker.Head
	Segments []Segment
	History  []Stretch
	// Holds is empty if there are none. HoldsUntil is when the last of them ends.
	Holds      string
	HoldsUntil int64
}

// Segment is a file of rows and their bodies.
type Segment struct {
	File string
	// Pages counts the pages of bodies, which follow the index.
	Pages, Rows, Bytes int
	// Position is where in the log its rows were as they are stored.
	Position uint64
	// Gone has a bit for each row, by ordinal. It may be short.
	Gone []byte
	// Changed are rows that take the place of those stored, by sequence.
	Changed []tracker.Row
}

// Stretch is a file of endings: those from the number First up to Next, the last of them at Until.
type Stretch struct {
	File        string
	First, Next uint64
	Until       int64
}

// EncodeContents returns the stored form.
func EncodeContents(c *Contents) []byte {
	w := newWriter(1024)
	w.head(&c.Head)
	writeList(w, c.Segments, func(s Segment) {
		w.string(s.File)
		w.count(s.Pages)
		w.count(s.Rows)
		w.count(s.Bytes)
		w.uint(s.Position)
		w.raw(s.Gone)
		var changed rows
		writeList(w, s.Changed, func(row tracker.Row) { changed.write(w, &row) })
	})
	writeList(w, c.History, func(s Stretch) {
		w.string(s.File)
		w.uint(s.First)
		w.uint(s.Next)
		w.int(s.Until)
	})
	w.string(c.Holds)
	w.int(c.HoldsUntil)
	return contentsFormat.seal(w)
}

// DecodeContents reads what EncodeContents wrote.
func DecodeContents(data []byte) (*Contents, error) {
	r, err := contentsFormat.open(data)
	if err != nil {
		return nil, err
	}
	c := &Contents{Head: r.head()}
	c.Segments = readList(r, func() Segment {
		var changed rows
		return Segment{
			File: r.string(), Pages: r.atMost(math.MaxUint16), Rows: r.atMost(math.MaxUint16), Bytes: r.size(), Position: r.uint(), Gone: r.raw(),
			Changed: readList(r, func() tracker.Row { return changed.read(r) }),
		}
	})
	c.History = readList(r, func() Stretch { return Stretch{File: r.string(), First: r.uint(), Next: r.uint(), Until: r.int()} })
	c.Holds, c.HoldsUntil = r.string(), r.int()
	return c, r.finish()
}

func (w *writer) head(h *tracker.Head) {
	w.int(h.Now)
	w.uint(h.Applied)
	w.uint(h.LastRecord)
	w.uint(h.Epoch)
	w.claim(&h.Claim)
	w.int(h.ClaimedAt)
	for _, count := range h.Ended[tracker.Delivered:] {
		w.uint(count)
	}
	w.uint(h.Forgotten)
	var met rows
	writeList(w, h.Questions, func(a tracker.Answer) {
		w.string(a.Ask)
		w.count(a.Done)
		w.count(a.TooLate)
		met.write(w, &tracker.Row{Message: a.Message})
		w.fault(a.Refusal)
	})
	var seqs deltas[uint64]
	writeList(w, h.Out, func(out tracker.Out) {
		seqs.write(w, out.Seq)
		w.int(h.Now - out.ReleasedAt)
		writeList(w, out.Deferred, func(d tracker.Deferred) {
			w.uint(uint64(d.Kind))
			w.count(d.Question)
			w.int(d.Due)
			w.uint(d.Unpinned)
		})
	})
	var reasons dictionary
	writeList(w, h.Troubles, func(t tracker.Trouble) {
		w.string(t.Lane)
		w.int(t.Since)
		w.int(t.Last)
		w.int(t.NotBefore)
		reasons.write(w, t.Reason)
	})
	writeList(w, h.Pauses, func(p tracker.Pause) {
		w.string(p.Pattern)
		w.int(p.Since)
	})
	writeList(w, h.Sources, w.source)
}

func (r *reader) head() tracker.Head {
	h := tracker.Head{Now: r.int(), Applied: r.uint(), LastRecord: r.uint(), Epoch: r.uint(), Claim: *r.claim(), ClaimedAt: r.int()}
	for state := tracker.Delivered; state <= tracker.Dead; state++ {
		h.Ended[state] = r.uint()
	}
	h.Forgotten = r.uint()
	var met rows
	h.Questions = readList(r, func() tracker.Answer {
		return tracker.Answer{Ask: r.string(), Done: r.size(), TooLate: r.size(), Message: met.read(r).Message, Refusal: r.fault()}
	})
	var seqs deltas[uint64]
	h.Out = readList(r, func() tracker.Out {
		return tracker.Out{Seq: seqs.read(r), ReleasedAt: h.Now - r.int(), Deferred: readList(r, func() tracker.Deferred {
			return tracker.Deferred{Kind: uint8(r.atMost(tracker.LastDeferredKind)), Question: r.atMost(len(h.Questions)), Due: r.int(), Unpinned: r.uint()}
		})}
	})
	var reasons dictionary
	h.Troubles = readList(r, func() tracker.Trouble {
		return tracker.Trouble{Lane: r.string(), Since: r.int(), Last: r.int(), NotBefore: r.int(), Reason: reasons.read(r)}
	})
	h.Pauses = readList(r, func() tracker.Pause { return tracker.Pause{Pattern: r.string(), Since: r.int()} })
	h.Sources = readList(r, r.source)
	return h
}
