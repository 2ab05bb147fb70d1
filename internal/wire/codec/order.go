package codec

import "github.com/nats-delayer/delayer/tracker"

var orderFormat = format{magic: "DLYO", version: 1}

// EncodeOrder returns the body of an order's entry.
func EncodeOrder(o *tracker.Order) []byte {
	w := newWriter(64 + 2*len(o.Seqs))
	w.uint(uint64(o.Kind))
	w.string(o.Pattern)
	var seqs deltas[uint64]
	writeList(w, o.Seqs, func(seq uint64) { seqs.write(w, seq) })
	w.int(o.Due)
	w.int(o.Jitter)
	writeList(w, o.Sources, w.source)
	return orderFormat.seal(w)
}

// DecodeOrder reads what EncodeOrder wrote.
func DecodeOrder(data []byte) (*tracker.Order, error) {
	r, err := orderFormat.open(data)
	if err != nil {
		return nil, err
	}
	var seqs deltas[uint64]
	o := &tracker.Order{
		Kind: tracker.OrderKind(r.atMost(int(tracker.SetSources))), Pattern: r.string(), Seqs: readList(r, func() uint64 { return seqs.read(r) }),
		Due: r.int(), Jitter: r.int(), Sources: readList(r, r.source),
	}
	return o, r.finish()
}

func (w *writer) source(s tracker.Source) {
	w.string(s.Stream)
	w.string(s.Filter)
	w.string(s.Delay)
	w.string(s.IDHeader)
}

func (r *reader) source() tracker.Source {
	return tracker.Source{Stream: r.string(), Filter: r.string(), Delay: r.string(), IDHeader: r.string()}
}
