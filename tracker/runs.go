package tracker

import (
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func runID(series string, tick int64) string {
	var buffer [96]byte
	return string(time.Unix(0, tick).UTC().AppendFormat(append(append(buffer[:0], series...), '@'), time.RFC3339Nano))
}

func seriesOf(run string) string { return run[:max(strings.LastIndexByte(run, '@'), 0)] }

// splitRunID takes the time with any offset.
func splitRunID(id string) (series string, tick int64, isRun bool) {
	if series = seriesOf(id); series == "" {
		return "", 0, false
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(id[len(series)+1:], " ", "T", 1)))
	return series, at.UnixNano(), err == nil && at.Year() >= 2000 && at.Year() < 2200
}

// asRun is a copy that describes the next run, and not its series.
func asRun(m Message) Message {
	m.ID, m.Series = m.RunID(), nil
	return m
}

// findRun returns the series whose next run this is, or else what is known of the run. One that is
// further ahead is pending, and has no row.
func (t *Partition) findRun(subject, series string, tick int64) (*item, Message) {
	id, it := runID(series, tick), t.named(subject, series)
	run := Message{Subject: subject, Content: Content{ID: id}, Due: tick}
	switch seq := t.lastRuns[name{subject, id}]; {
	case seq != 0:
		return t.item(seq), Message{}
	case t.hasLeftEarly(subject, series, tick):
		run.State = Delivered
		return nil, run
	case it != nil && it.Series != nil && tick == it.Series.Tick:
		return it, Message{}
	}
	if it != nil && t.hasLaterRun(it) && tick > it.Series.Tick && t.tickAfter(it.Series, tick-1) == tick {
		run.Seq, run.State = it.Seq, Pending
	} else if past := t.history.recall(name{subject, id}); past != nil {
		return nil, past.Message()
	}
	if t.isSkipped(subject, series, tick) {
		run.State = Cancelled
	}
	return nil, run
}

func (t *Partition) actOnRun(subject, series string, tick int64, a action) {
	it, run := t.findRun(subject, series, tick)
	if a.kind == cancelByID {
		a.kind = skip
	}
	switch {
	case it != nil:
		t.act(it, a)
	case run.State != Pending || a.kind != skip:
		// It went with its series, which may be published again.
		if a.kind == skip && run.State == Cancelled {
			t.noteSkip(subject, run.ID, tick)
		}
		t.conclude(a, &run, a.resultAfter(&run))
	case t.noteSkip(subject, run.ID, tick):
		run.State = Cancelled
		t.conclude(a, &run, Done)
	case a.question != nil:
		a.question.Refusal = &Fault{Code: problem.TooManyPending, Text: "the run was not skipped, because its partition has reached its --index-limit; raise that, and ask again"}
	}
}

// noteSkip keeps a run from ever leaving, even if its series is published again. It is a hold that
// outlasts the time in which the run could still come up.
func (t *Partition) noteSkip(subject, run string, tick int64) (hasRoom bool) {
	if hasRoom = t.HasRoom(subject, "", false, true); hasRoom {
		t.holds.added = t.applied
		t.holds.extend(holdKey{name{subject, run}, cancelByID}, tick+lookBack)
	}
	return hasRoom
}

func (t *Partition) isSkipped(subject, series string, tick int64) bool {
	return len(t.holds.until.m) > 0 && t.holds.until.m[holdKey{name{subject, runID(series, tick)}, cancelByID}] != 0
}

// earlyMark goes before a run's ID in the hold that says that it was moved forward, and has left.
const earlyMark = "#"

// noteEarly keeps a series that is published again from sending the run a second time.
func (t *Partition) noteEarly(it *item, state State) {
	if (state == Delivered || it.MaybeSent) && it.Series.Tick > it.Due {
		t.noteSkip(it.Subject, earlyMark+it.RunID(), it.Series.Tick)
	}
}

func (t *Partition) hasLeftEarly(subject, series string, tick int64) bool {
	return len(t.holds.until.m) > 0 && t.isSkipped(subject, earlyMark+series, tick)
}

// fateOf returns how the next run of a series is to end without leaving, or zero.
func (t *Partition) fateOf(it *item) State {
	switch {
	case it.Series == nil:
	case t.hasLeftEarly(it.Subject, it.ID, it.Series.Tick), len(t.lastRuns) > 0 && t.lastRuns[name{it.Subject, it.RunID()}] != 0:
		return Replaced
	case t.isSkipped(it.Subject, it.ID, it.Series.Tick):
		return Cancelled
	}
	return 0
}

// inherit gives a series the run that its namesake has begun and not sent, if both keep the same times.
// Else a program that publishes its series at each start would now and then lose one.
func (t *Partition) inherit(it, namesake *item) {
	old := namesake.Series
	if it.Series != nil && old != nil && old.Tick <= t.now && !namesake.out && !namesake.MaybeSent && !old.Doomed &&
		old.Cron == it.Series.Cron && old.Zone == it.Series.Zone && t.tickAfter(old, t.now) == it.Series.Tick {
		it.editSeries().Tick, it.Due = old.Tick, namesake.FirstDue()
	}
}

// noteLastRun keeps the run of a replaced series within reach while it is leaving.
func (t *Partition) noteLastRun(it *item) {
	if it.Series != nil && it.Superseded {
		t.lastRuns[name{it.Subject, it.RunID()}] = it.Seq
	}
}
