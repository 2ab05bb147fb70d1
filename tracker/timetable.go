package tracker

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// maxTimetables is the most parsed cron expressions that a partition keeps.
const maxTimetables = 256

// timetables works out when series run. It is only a cache: its results do not depend on what it has
// been asked before.
type timetables struct {
	loadZone header.ZoneLoader
	parsed   map[timetableKey]*timetable
}

type timetableKey struct {
	cron string
	zone string
}

// timetable is a parsed cron expression, and its last result. Series that run at the same times ask
// the same question one after another, so they share that result.
type timetable struct {
	schedule *cron.Schedule
	// next is the first tick after every time from after up to next.
	after int64
	next  int64
}

func newTimetables(loadZone header.ZoneLoader) timetables {
	return timetables{loadZone: loadZone, parsed: map[timetableKey]*timetable{}}
}

// tickAfter returns the first tick of a series after the given time, or model.Never if there is none.
func (t *timetables) tickAfter(series *model.Series, after int64) int64 {
	table := t.find(series)
	if table == nil {
		return model.Never
	}
	// With @every, the ticks depend on the series' own phase, so the last result cannot be shared.
	isCached := table.schedule.Interval() == 0 && table.after <= after && after < table.next
	if !isCached {
		next := table.schedule.Next(time.Unix(0, after), time.Unix(0, series.Tick))
		table.after = after
		table.next = model.Never
		if !next.IsZero() {
			table.next = next.UnixNano()
		}
	}
	if series.Until != 0 && table.next > series.Until {
		return model.Never
	}
	return table.next
}

// find returns a series' timetable, or nil if its cron expression cannot be parsed.
func (t *timetables) find(series *model.Series) *timetable {
	key := timetableKey{cron: series.Cron, zone: series.Zone}
	if table := t.parsed[key]; table != nil {
		return table
	}
	// A zone that this instance lacks is nil, which means UTC. The owner's resolve corrects the result.
	zone, _ := t.loadZone(series.Zone)
	schedule, err := header.ParseStoredCron(series.Cron, zone)
	if err != nil {
		return nil
	}
	if len(t.parsed) == maxTimetables {
		clear(t.parsed)
	}
	table := &timetable{schedule: schedule}
	t.parsed[key] = table
	return table
}

// jitter returns a duration from zero through most, to add to the time at which a message or a run is
// due. It looks random, but it is the same on every instance: it is the mixing step of SplitMix64.
func jitter(seq uint64, due, most int64) int64 {
	if most <= 0 {
		return 0
	}
	x := seq*0x9e3779b97f4a7c15 + uint64(due)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	x ^= x >> 31
	return int64(x % uint64(most+1))
}
