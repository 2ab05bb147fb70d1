package codec

import (
	"github.com/nats-delayer/delayer/tracker"
)

var recordFormat = format{magic: "DLYR", version: 1}

// EncodeRecord returns a record's stored form.
func EncodeRecord(record *tracker.Record) []byte {
	w := newWriter(32 + 4*(len(record.Settles)+len(record.Releases)))
	w.uint(record.Epoch)
	if w.flag(record.Claim != nil) {
		w.claim(record.Claim)
	}
	var seqs deltas[uint64]
	writeList(w, record.Resolves, func(r tracker.Resolve) {
		seqs.write(w, r.Seq)
		w.uint(r.Entry)
		w.int(r.Due)
		w.int(r.AfterTick)
	})
	writeList(w, record.Settles, func(s tracker.Settle) {
		seqs.write(w, s.Seq)
		w.uint(uint64(s.Outcome))
		w.fault(s.Fault)
	})
	w.int(record.Barrier)
	w.uint(record.Processors)
	writeList(w, record.Releases, func(r tracker.Release) {
		seqs.write(w, r.Seq)
		w.uint(uint64(r.Verdict))
		w.fault(r.Fault)
		w.int(r.Until)
	})
	return recordFormat.seal(w)
}

// DecodeRecord reads what EncodeRecord wrote.
func DecodeRecord(data []byte) (*tracker.Record, error) {
	r, err := recordFormat.open(data)
	if err != nil {
		return nil, err
	}
	record := &tracker.Record{Epoch: r.uint()}
	if r.flag() {
		record.Claim = r.claim()
	}
	var seqs deltas[uint64]
	record.Resolves = readList(r, func() tracker.Resolve {
		return tracker.Resolve{Seq: seqs.read(r), Entry: r.uint(), Due: r.int(), AfterTick: r.int()}
	})
	record.Settles = readList(r, func() tracker.Settle {
		return tracker.Settle{Seq: seqs.read(r), Outcome: tracker.Outcome(r.atMost(int(tracker.Rejected))), Fault: r.fault()}
	})
	record.Barrier, record.Processors = r.int(), r.uint()
	record.Releases = readList(r, func() tracker.Release {
		return tracker.Release{Seq: seqs.read(r), Verdict: tracker.Verdict(r.atMost(int(tracker.Wait))), Fault: r.fault(), Until: r.int()}
	})
	return record, r.finish()
}

func (w *writer) claim(c *tracker.Claim) {
	w.string(c.Owner)
	w.int(c.History)
	w.int(c.HistoryLimit)
	w.int(c.IndexLimit)
	w.int(c.RetryFor)
	writeList(w, c.AllowTargets, w.string)
}

func (r *reader) claim() *tracker.Claim {
	return &tracker.Claim{Owner: r.string(), Settings: tracker.Settings{
		History: r.int(), HistoryLimit: r.int(), IndexLimit: r.int(), RetryFor: r.int(), AllowTargets: readList(r, r.string),
	}}
}

func (w *writer) fault(f *tracker.Fault) {
	if w.flag(f != nil) {
		w.string(f.Code)
		w.string(f.Text)
	}
}

func (r *reader) fault() *tracker.Fault {
	if !r.flag() {
		return nil
	}
	return &tracker.Fault{Code: r.string(), Text: r.string()}
}
