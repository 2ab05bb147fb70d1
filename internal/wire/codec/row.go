package codec

import (
	"math"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/tracker"
)

// rows writes or reads the rows of one list, each in terms of those before it.
type rows struct {
	seqs                 deltas[uint64]
	stored, due          deltas[int64]
	subjects, timetables dictionary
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
	if s := row.Series; w.flag(s != nil) {
		c.timetables.write(w, s.Cron)
		c.timetables.write(w, s.Zone)
		w.uint(uint64(s.Missed))
		w.int(s.Until)
		w.int(s.Jitter)
		w.int(row.Due - s.Tick)
		w.uint(s.Left)
		w.uint(s.Behind)
		w.flag(s.Doomed)
	}
}

func (c *rows) read(r *reader) (row tracker.Row) {
	row.Seq, row.Subject, row.ID, row.Tags = c.seqs.read(r), c.subjects.read(r), r.string(), readList(r, r.string)
	row.Stored, row.Due, row.DeferredFrom, row.FailingSince = c.stored.read(r), c.due.read(r), r.int(), r.int()
	row.Expires, row.Size = r.int(), r.size()
	row.Mode, row.State = uint8(r.atMost(math.MaxUint8)), r.state()
	row.MaybeSent, row.Superseded, row.Unpinned, row.Fault = r.flag(), r.flag(), r.uint(), r.fault()
	if r.flag() {
		row.Series = &tracker.Series{
			Cron: c.timetables.read(r), Zone: c.timetables.read(r), Missed: header.MissedPolicy(r.atMost(int(header.RunAll))),
			Until: r.int(), Jitter: r.int(), Tick: row.Due - r.int(), Left: r.uint(), Behind: r.uint(), Doomed: r.flag(),
		}
	}
	return row
}

func (r *reader) state() tracker.State { return tracker.State(r.atMost(int(tracker.Dead))) }
