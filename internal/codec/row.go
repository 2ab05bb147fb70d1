package codec

import (
	"math"

	"github.com/nats-delayer/delayer/tracker"
)

// rows writes or reads the rows of one list, each in terms of those before it.
type rows struct {
	seqs        deltas[uint64]
	stored, due deltas[int64]
	subjects    dictionary
}

func (c *rows) write(w *writer, row *tracker.Row) {
	c.seqs.write(w, row.Seq)
	c.subjects.write(w, row.Subject)
	w.string(row.ID)
	writeList(w, row.Tags, w.string)
	c.stored.write(w, row.Stored)
	c.due.write(w, row.Due)
	w.int(row.DeferredFrom)
	w.int(row.FailingSince)
	w.int(row.Expires)
	w.count(row.Size)
	w.uint(uint64(row.Mode))
	w.uint(uint64(row.State))
	w.flag(row.MaybeSent)
	w.flag(row.Superseded)
	w.uint(row.Unpinned)
	w.fault(row.Fault)
}

func (c *rows) read(r *reader) (row tracker.Row) {
	row.Seq, row.Subject, row.ID, row.Tags = c.seqs.read(r), c.subjects.read(r), r.string(), readList(r, r.string)
	row.Stored, row.Due, row.DeferredFrom, row.FailingSince = c.stored.read(r), c.due.read(r), r.int(), r.int()
	row.Expires, row.Size = r.int(), r.size()
	row.Mode, row.State = uint8(r.atMost(math.MaxUint8)), r.state()
	row.MaybeSent, row.Superseded, row.Unpinned, row.Fault = r.flag(), r.flag(), r.uint(), r.fault()
	return row
}

func (r *reader) state() tracker.State { return tracker.State(r.atMost(int(tracker.Dead))) }
