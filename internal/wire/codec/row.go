package codec

import (
	"math"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// rowCoder writes or reads the rows of one list. Each row is encoded relative to the rows before
// it, so every list needs a new rowCoder. The zero value is ready to use.
type rowCoder struct {
	seqs     deltas[uint64]
	stored   deltas[int64]
	due      deltas[int64]
	subjects dictionary
	// cronsAndZones is shared by the cron expressions and the time zones of series.
	cronsAndZones dictionary
}

// A row ends with a set of these bits, and then the optional parts that they name. Version 1 has only the first.
const (
	hasSeries   = 1
	hasRetryOf  = 2
	hasDebounce = 4
	isSetAside  = 8  // This bit has no part.
	tookOver    = 16 // Nor has this one, which goes with hasDebounce.
	allParts    = hasSeries | hasRetryOf | hasDebounce | isSetAside | tookOver
)

// partsOf returns the optional parts that a row has.
func partsOf(row *model.Row) (parts uint64) {
	if row.Series != nil {
		parts |= hasSeries
	}
	if row.RetryOf != nil {
		parts |= hasRetryOf
	}
	if row.Debounce != nil {
		parts |= hasDebounce
	}
	if row.Debounce != nil && row.Debounce.TookOver {
		parts |= tookOver
	}
	if row.SetAside {
		parts |= isSetAside
	}
	return parts
}

func (c *rowCoder) write(w *writer, row *model.Row) {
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
	w.uint(row.UnresolvedBy)
	w.fault(row.Fault)
	w.uint(partsOf(row))
	if row.Series != nil {
		c.writeSeries(w, row.Series, row.Due)
	}
	if row.RetryOf != nil {
		w.failure(row.RetryOf, row.Due)
	}
	if row.Debounce != nil {
		w.int(row.Debounce.MaxWait)
		w.int(row.Stored - row.Debounce.Since)
		w.uint(row.Debounce.Leading)
	}
}

func (c *rowCoder) read(r *reader) (row model.Row) {
	row.Seq = c.seqs.read(r)
	row.Subject = c.subjects.read(r)
	row.ID = r.string()
	row.Tags = readList(r, r.string)
	row.Stored = c.stored.read(r)
	row.Due = c.due.read(r)
	row.DeferredFrom = r.int()
	row.FailingSince = r.int()
	row.Expires = r.int()
	row.Size = r.size()
	row.Mode = uint8(r.atMost(math.MaxUint8))
	row.State = r.state()
	row.MaybeSent = r.flag()
	row.Superseded = r.flag()
	row.UnresolvedBy = r.uint()
	row.Fault = r.fault()
	parts := r.atMost(allParts)
	row.SetAside = parts&isSetAside != 0
	if parts&hasSeries != 0 {
		row.Series = c.readSeries(r, row.Due)
	}
	if parts&hasRetryOf != 0 {
		row.RetryOf = r.failure(row.Due)
	}
	if parts&hasDebounce != 0 {
		row.Debounce = &model.Debounce{MaxWait: r.int(), Since: row.Stored - r.int(), Leading: r.uint()}
		row.Debounce.TookOver = parts&tookOver != 0
	}
	return row
}

// writeSeries writes the series of a row that has the given due time. The tick is written as its
// distance from the due time, which is usually zero.
func (c *rowCoder) writeSeries(w *writer, series *model.Series, due int64) {
	c.cronsAndZones.write(w, series.Cron)
	c.cronsAndZones.write(w, series.Zone)
	w.uint(uint64(series.Missed))
	w.int(series.Until)
	w.int(series.Jitter)
	w.int(due - series.Tick)
	w.uint(series.Left)
	w.uint(series.Behind)
	w.flag(series.DeadLettering)
}

func (c *rowCoder) readSeries(r *reader, due int64) *model.Series {
	return &model.Series{
		Cron:          c.cronsAndZones.read(r),
		Zone:          c.cronsAndZones.read(r),
		Missed:        header.MissedPolicy(r.atMost(int(header.RunAll))),
		Until:         r.int(),
		Jitter:        r.int(),
		Tick:          due - r.int(),
		Left:          r.uint(),
		Behind:        r.uint(),
		DeadLettering: r.flag(),
	}
}

// failure writes what a retry with the given due time follows.
func (w *writer) failure(failure *header.Failure, due int64) {
	w.uint(uint64(failure.Attempt))
	w.uint(uint64(failure.Digest))
	w.uint(uint64(failure.Body))
	w.int(due - failure.Due)
}

func (r *reader) failure(due int64) *header.Failure {
	return &header.Failure{Attempt: r.uint32(), Digest: r.uint32(), Body: r.uint32(), Due: due - r.int()}
}

func (r *reader) uint32() uint32 {
	n := r.uint()
	if n > math.MaxUint32 {
		r.fail()
		return 0
	}
	return uint32(n)
}

func (r *reader) state() model.State { return model.State(r.atMost(int(model.Dead))) }
