package tracker

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// A series is one row, which stands for its next run. When that ends, the row takes the run after it.

const (
	// With Delayer-Missed: skip, a run that is later than this is left out.
	missedAfter = int64(time.Minute)
	// With all, up to maxCatchUp runs are made up for. With any, none from further back than lookBack.
	maxCatchUp = 1000
	lookBack   = int64(30 * 24 * time.Hour)

	maxTimetables = 256
)

func (m *item) doomed() bool { return m.Series != nil && m.Series.Doomed }

func (it *item) editSeries() *Series {
	edited := *it.Series
	it.Series = &edited
	return it.Series
}

// jitterOf is the same on every instance. It is SplitMix64's mixing step.
func jitterOf(seq uint64, tick, most int64) int64 {
	if most <= 0 {
		return 0
	}
	x := seq*0x9e3779b97f4a7c15 + uint64(tick)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return int64((x ^ x>>31) % uint64(most+1))
}

// timetable remembers its last answer, which all the series that tick together share.
type timetable struct {
	*cron.Schedule
	after, next int64
}

// tickAfter returns Never if the series has no run after a time.
func (t *Partition) tickAfter(s *Series, after int64) int64 {
	key := name{s.Zone, s.Cron}
	table := t.timetables[key]
	if table == nil {
		// A zone that this instance lacks is taken for UTC, until the owner's resolve says otherwise.
		zone, _ := t.config.LoadZone(s.Zone)
		schedule, err := header.ParseCron(s.Cron, zone)
		if err != nil {
			return Never
		}
		if table = (&timetable{Schedule: schedule}); len(t.timetables) == maxTimetables {
			clear(t.timetables)
		}
		t.timetables[key] = table
	}
	if table.Interval() > 0 || after < table.after || after >= table.next {
		table.after, table.next = after, Never
		if next := table.Next(time.Unix(0, after), time.Unix(0, s.Tick)); !next.IsZero() {
			table.next = next.UnixNano()
		}
	}
	if s.Until != 0 && table.next > s.Until {
		return Never
	}
	return table.next
}

// missed reports whether a run is to be left out: it is very late, or the next has come.
func (t *Partition) missed(it *item, now int64) bool {
	s := it.Series
	return s != nil && s.Missed == header.SkipMissed && now-it.Due >= min(missedAfter, t.tickAfter(s, s.Tick)-s.Tick)
}

func (t *Partition) hasLaterRun(it *item) bool {
	return it.Series != nil && it.Series.Left != 1 && t.tickAfter(it.Series, it.Series.Tick) != Never
}

// endRun ends a message or, of a series, one run. That stands for the ticks up to a time too, unless
// all are to be made up for.
func (t *Partition) endRun(it *item, state State, standsUpTo int64) {
	for it.Series != nil {
		t.noteEarly(it, state)
		next := t.following(it, state, standsUpTo)
		if next == nil {
			break
		}
		if state != Dead {
			t.setFault(it, nil)
		}
		t.remember(it, state, false)
		t.setFault(it, nil)
		it.State, it.Series, it.MaybeSent, it.DeferredFrom, it.FailingSince, it.Unpinned = Pending, next, false, 0, 0, 0
		if next.Zone != "" {
			it.Unpinned = t.applied
		}
		t.queue.move(it, next.Tick+jitterOf(it.Seq, next.Tick, next.Jitter))
		if state, standsUpTo = t.fateOf(it), 0; state == 0 {
			t.save(it)
			return
		}
	}
	t.end(it, state)
}

// following returns nil if the run that ends is the last.
func (t *Partition) following(it *item, state State, standsUpTo int64) *Series {
	next := *it.Series
	if state != Expired && next.Left > 0 {
		if next.Left--; next.Left == 0 {
			return nil
		}
	}
	// A run that expires stands only for those that would too.
	if state == Expired && next.Missed == header.RunOnce {
		standsUpTo -= it.Expires
	}
	after := max(next.Tick, t.now-lookBack)
	if next.Missed != header.RunAll || next.Behind >= maxCatchUp {
		after = max(after, standsUpTo-jitterOf(it.Seq, next.Tick, next.Jitter))
	}
	if next.Tick, next.Doomed = t.tickAfter(it.Series, after), false; next.Tick == Never || it.Superseded {
		return nil
	}
	if next.Behind++; next.Tick > t.now || next.Behind > maxCatchUp {
		next.Behind = 0
	}
	return &next
}

// doom sends a run to the dead-letter stream from its own lane, since its row has to stay there.
func (t *Partition) doom(it *item, fault *Fault) {
	s := it.editSeries()
	if s.Doomed = true; fault != nil && fault.Code == problem.PageLost {
		s.Left = 1
	}
	t.setFault(it, fault)
	t.save(it)
}
