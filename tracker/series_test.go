package tracker

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// origin is the time of the first run in these tests. A run's ID needs a year from 2000 on.
var origin = time.Duration(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())

func (s *script) recur(series model.Series) {
	series.Tick = int64(origin)
	content := &model.Content{ID: "x", Series: &series}
	s.entry(model.Entry{Subject: "a", Due: series.Tick, Jitter: series.Jitter, Content: content})
}

// drain delivers every run that can leave at a time, and returns their ticks. Both count from the origin.
func (s *script) drain(at time.Duration) (ticks []time.Duration) {
	for s.NextReady(allQueues) <= int64(origin+at) {
		for _, m := range s.round(origin+at, 10, model.Accepted) {
			ticks = append(ticks, time.Duration(m.Series.Tick)-origin)
		}
	}
	return ticks
}

func TestMissedRunsFollowThePolicyAndThePhaseHolds(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		missed header.MissedPolicy
		down   time.Duration
		runs   int
		due    time.Duration
	}{
		{header.RunOnce, time.Hour + time.Second, 1, 63 * time.Minute},
		{header.SkipMissed, time.Hour + time.Second, 0, 63 * time.Minute},
		{header.SkipMissed, 59 * time.Second, 1, 7 * time.Minute},
		{header.SkipMissed, 61 * time.Second, 0, 7 * time.Minute},
		{header.RunAll, time.Hour + time.Second, 9, 63 * time.Minute},
		{header.RunAll, 700 * day, 1 + maxCatchUp, 700*day + 7*time.Minute},
	} {
		s := newScript(longLived)
		s.recur(model.Series{Cron: "@every 7m", Missed: c.missed})
		ticks := s.drain(c.down)
		next, _ := s.Get("a", "x")
		if len(ticks) != c.runs || time.Duration(next.Due)-origin != c.due || !slices.IsSorted(ticks) {
			t.Errorf("%v after %v: %d runs, and the next at %v",
				c.missed, c.down, len(ticks), time.Duration(next.Due)-origin)
		}
	}
}

func TestASeriesEndsByItsCountOrItsTimeAndJitterDropsNoRun(t *testing.T) {
	for want, series := range map[string]model.Series{
		"[0s 1m0s 2m0s]":           {Cron: "* * * * *", Left: 3},
		"[0s 1m0s]":                {Cron: "* * * * *", Until: int64(origin + time.Minute)},
		"[0s 1m0s 2m0s 3m0s 4m0s]": {Cron: "@every 1m", Left: 5, Jitter: int64(59 * time.Second)},
	} {
		s := newScript(longLived)
		s.recur(series)
		var ticks []time.Duration
		for at := time.Duration(0); at < 10*time.Minute; at += time.Second {
			ticks = append(ticks, s.drain(at)...)
		}
		last, _ := s.Get("a", "x")
		if fmt.Sprint(ticks) != want || last.State != model.Delivered || last.ID != "x" || s.EstimatedBytes() != 0 {
			t.Errorf("got %v and %+v, want %s", ticks, last, want)
		}
	}
}

func TestTheOwnersResolveFixesARunInAZone(t *testing.T) {
	s := newScript(longLived)
	s.recur(model.Series{Cron: "@daily", Zone: "Asia/Tokyo"})
	s.drain(0)
	resolves := s.Resolves(10)
	if len(resolves) != 1 || resolves[0].Due != int64(origin+15*time.Hour) {
		t.Fatalf("the owner would write %+v", resolves)
	}
	resolves[0].Due += int64(time.Hour) // as if its database differed from this one
	s.record(origin, model.Record{Resolves: resolves})
	if m, _ := s.Get("a", "x"); m.RunID() != "x@2030-01-01T16:00:00Z" || m.Due != resolves[0].Due || s.WantsRecord() {
		t.Fatalf("got %s, due %d", m.RunID(), m.Due)
	}
}

func TestSkipsThatWaitForARunLeaveTheNextAlone(t *testing.T) {
	for _, outcome := range []model.Outcome{model.Accepted, model.Refused} {
		s := newScript(longLived)
		s.recur(model.Series{Cron: "@every 1m"})
		seq := s.seq
		s.release(origin, model.Release{Seq: seq})
		for range 2 {
			s.entry(model.Entry{Subject: "a", CancelIDs: []string{model.RunID("x", int64(origin))}})
		}
		s.record(origin, model.Record{Settles: []model.Settle{{Seq: seq, Outcome: outcome}}})
		if ticks := s.drain(time.Minute); fmt.Sprint(ticks) != "[1m0s]" {
			t.Errorf("after outcome %d, %v ran", outcome, ticks)
		}
	}
}

func TestACancelThatIsTooLateForARunStillEndsItsSeries(t *testing.T) {
	s := newScript(longLived)
	s.recur(model.Series{Cron: "@every 1m"})
	s.round(origin, 1, model.Unsure)
	s.entry(model.Entry{Subject: "a", CancelIDs: []string{"x"}})
	if ticks := s.drain(time.Hour); fmt.Sprint(ticks) != "[0s]" || !s.Empty() {
		t.Fatalf("%v ran", ticks)
	}
}

func TestARunThatIsStillInTimeOutlivesAnExpiryAndARepublishing(t *testing.T) {
	s := newScript(longLived)
	series := model.Series{Cron: "@every 1m", Tick: int64(origin)}
	content := &model.Content{ID: "x", Expires: int64(30 * time.Second), Series: &series}
	s.entry(model.Entry{Subject: "a", Due: series.Tick, Content: content})
	if ticks := s.drain(5*time.Minute + time.Second); fmt.Sprint(ticks) != "[5m0s]" {
		t.Fatalf("after an expiry, %v ran", ticks)
	}
	again := model.Series{Cron: "@every 1m", Tick: int64(origin + 7*time.Minute)}
	content = &model.Content{ID: "x", Series: &again}
	s.entry(model.Entry{Subject: "a", Time: int64(origin + 6*time.Minute + 1), Due: again.Tick, Content: content})
	if ticks := s.drain(6*time.Minute + 1); fmt.Sprint(ticks) != "[6m0s]" {
		t.Fatalf("after it was published again, %v ran", ticks)
	}
}
