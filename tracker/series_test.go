package tracker

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// origin is a time that a run's ID can spell.
var origin = time.Duration(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())

func (s *script) recur(series Series) {
	series.Tick = int64(origin)
	s.entry(Entry{Subject: "a", Due: series.Tick, Jitter: series.Jitter, Content: &Content{ID: "x", Series: &series}})
}

// drain returns the ticks, counted from the origin, of all that leaves at a time.
func (s *script) drain(at time.Duration) (ticks []time.Duration) {
	for s.NextTurn(idle) <= int64(origin+at) {
		for _, m := range s.round(origin+at, 10, Accepted) {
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
		s.recur(Series{Cron: "@every 7m", Missed: c.missed})
		ticks := s.drain(c.down)
		if next, _ := s.Get("a", "x"); len(ticks) != c.runs || time.Duration(next.Due)-origin != c.due || !slices.IsSorted(ticks) {
			t.Errorf("%v after %v: %d runs, and the next at %v", c.missed, c.down, len(ticks), time.Duration(next.Due)-origin)
		}
	}
}

func TestASeriesEndsByItsCountOrItsTimeAndJitterDropsNoRun(t *testing.T) {
	for want, series := range map[string]Series{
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
		if last, _ := s.Get("a", "x"); fmt.Sprint(ticks) != want || last.State != Delivered || last.ID != "x" || s.Weight() != 0 {
			t.Errorf("got %v and %+v, want %s", ticks, last, want)
		}
	}
}

func TestTheOwnersResolveFixesARunInAZone(t *testing.T) {
	s := newScript(longLived)
	s.recur(Series{Cron: "@daily", Zone: "Asia/Tokyo"})
	s.drain(0)
	resolves := s.Unpinned(10)
	if len(resolves) != 1 || resolves[0].Due != int64(origin+15*time.Hour) {
		t.Fatalf("the owner would write %+v", resolves)
	}
	resolves[0].Due += int64(time.Hour) // as if its database differed from this one
	s.record(origin, Record{Resolves: resolves})
	if m, _ := s.Get("a", "x"); m.RunID() != "x@2030-01-01T16:00:00Z" || m.Due != resolves[0].Due || s.WantsRecord() {
		t.Fatalf("got %s, due %d", m.RunID(), m.Due)
	}
}

func TestSkipsThatWaitForARunLeaveTheNextAlone(t *testing.T) {
	for _, outcome := range []Outcome{Accepted, Refused} {
		s := newScript(longLived)
		s.recur(Series{Cron: "@every 1m"})
		seq := s.seq
		s.record(origin, Record{Releases: []Release{{Seq: seq}}})
		for range 2 {
			s.entry(Entry{Subject: "a", CancelIDs: []string{runID("x", int64(origin))}})
		}
		s.record(origin, Record{Settles: []Settle{{Seq: seq, Outcome: outcome}}})
		if ticks := s.drain(time.Minute); fmt.Sprint(ticks) != "[1m0s]" {
			t.Errorf("after outcome %d, %v ran", outcome, ticks)
		}
	}
}

func TestACancelThatIsTooLateForARunStillEndsItsSeries(t *testing.T) {
	s := newScript(longLived)
	s.recur(Series{Cron: "@every 1m"})
	s.round(origin, 1, Unsure)
	s.entry(Entry{Subject: "a", CancelIDs: []string{"x"}})
	if ticks := s.drain(time.Hour); fmt.Sprint(ticks) != "[0s]" || !s.Empty() {
		t.Fatalf("%v ran", ticks)
	}
}

func TestARunThatIsStillInTimeOutlivesAnExpiryAndARepublishing(t *testing.T) {
	s, series := newScript(longLived), Series{Cron: "@every 1m", Tick: int64(origin)}
	s.entry(Entry{Subject: "a", Due: series.Tick, Content: &Content{ID: "x", Expires: int64(30 * time.Second), Series: &series}})
	if ticks := s.drain(5*time.Minute + time.Second); fmt.Sprint(ticks) != "[5m0s]" {
		t.Fatalf("after an expiry, %v ran", ticks)
	}
	again := Series{Cron: "@every 1m", Tick: int64(origin + 7*time.Minute)}
	s.entry(Entry{Subject: "a", Time: int64(origin + 6*time.Minute + 1), Due: again.Tick, Content: &Content{ID: "x", Series: &again}})
	if ticks := s.drain(6*time.Minute + 1); fmt.Sprint(ticks) != "[6m0s]" {
		t.Fatalf("after it was published again, %v ran", ticks)
	}
}

func rebuilt(t *Partition) *Partition {
	head := t.Head()
	b := NewBuilder(&head, 0)
	for row := range t.Rows(0, t.Applied()) {
		b.AddRow(&row)
	}
	for _, h := range t.Holds() {
		b.AddHold(h)
	}
	again := b.Tracker()
	if again.AwaitsPast() {
		past := again.NewPast()
		number, _ := t.Remembered()
		for e := range t.Endings(number) {
			past.Add(number, &e)
			number++
		}
		again.TakePast(past)
	}
	return again
}

// story is a series under every kind of trouble, and what its target and its askers have seen.
type story struct {
	t *rapid.T
	// twin is rebuilt from a snapshot now and then, and must not differ.
	*Tracker
	twin       *Partition
	seq, epoch uint64
	now        int64

	flying []Message
	// asked has the ID of each cancel. An empty one is a pause.
	asked map[string]cancelAsked
	// arrived has the runs that may have reached the target, and stopped those that must not.
	arrived, delivered, stopped map[string]bool
	endedSeries                 map[uint64]bool
	lastRun                     map[uint64]string
	paused                      bool
}

type cancelAsked struct {
	id    string
	isRun bool
}

func (s *story) apply(step func(*Partition) *Effects) {
	s.seq++
	effects, twins := step(s.Tracker), step(s.twin)
	if len(effects.Answers) != len(twins.Answers) || !reflect.DeepEqual(s.Head(), s.twin.Head()) ||
		!reflect.DeepEqual(slices.Collect(s.Rows(0, s.seq)), slices.Collect(s.twin.Rows(0, s.seq))) {
		s.t.Fatalf("a tracker that was rebuilt differs:\n%+v\n%+v", s.Head(), s.twin.Head())
	}
	for _, m := range effects.Released {
		if s.paused || s.stopped[m.RunID()] && m.State != Dead || s.endedSeries[m.Seq] || cmp.Or(s.lastRun[m.Seq], m.RunID()) != m.RunID() || s.delivered[m.RunID()] {
			s.t.Fatalf("%s of #%d was released", m.RunID(), m.Seq)
		}
		s.flying = append(s.flying, m)
	}
	for _, a := range effects.Answers {
		switch asked := s.asked[a.Ask]; {
		case asked.id == "" && s.paused && len(s.flying) > 0:
			s.t.Fatal("a pause was answered with a run on its way")
		case asked.isRun && a.Done > 0 && s.arrived[asked.id], asked.isRun && a.TooLate == 0 && s.delivered[asked.id]:
			s.t.Fatalf("%s has left, and its cancel got %+v", asked.id, a)
		case asked.isRun && a.Done > 0:
			s.stopped[asked.id] = true
		case asked.isRun && a.TooLate > 0 && !s.arrived[asked.id]:
			s.t.Fatalf("%s has not left, and its cancel is too late", asked.id)
		case !asked.isRun && a.Done > 0:
			s.endedSeries[a.Message.Seq] = true
		case !asked.isRun && a.TooLate > 0 && a.Message.Series != nil:
			s.lastRun[a.Message.Seq] = a.Message.RunID()
		}
	}
}

func (s *story) entry(e Entry) {
	e.Subject, e.Time, e.Seq = "a", s.now, s.seq+1
	s.apply(func(t *Partition) *Effects { return t.Apply(&e) })
}

func (s *story) record(r Record) {
	r.Epoch, r.Barrier = s.epoch, s.now
	s.apply(func(t *Partition) *Effects { return t.ApplyRecord(s.seq, s.now, &r) })
}

func (s *story) ask(asked cancelAsked) string {
	ask := strconv.FormatUint(s.seq, 10)
	s.asked[ask] = asked
	return ask
}

func (s *story) land(outcome func() Outcome) (settles []Settle) {
	for _, m := range s.flying {
		settle := Settle{Seq: m.Seq, Outcome: outcome(), Fault: &Fault{Code: "c"}}
		if settle.Outcome == Accepted || settle.Outcome == Unsure {
			// A letter that may be stored is as much past stopping as a delivery.
			s.arrived[m.RunID()] = s.arrived[m.RunID()] || m.State != Dead || settle.Outcome == Unsure
			s.delivered[m.RunID()] = settle.Outcome == Accepted && m.State != Dead
		}
		settles = append(settles, settle)
	}
	s.flying = nil
	return settles
}

func TestNoRunLeavesTwiceOrAfterItWasCancelledOrPaused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &story{
			t: t, Tracker: New(), twin: New(), now: int64(origin), asked: map[string]cancelAsked{}, endedSeries: map[uint64]bool{}, lastRun: map[uint64]string{},
			arrived: map[string]bool{}, delivered: map[string]bool{}, stopped: map[string]bool{},
		}
		const second = int64(time.Second)
		claim := func(*rapid.T) {
			s.land(func() Outcome { return Unsure })
			s.epoch++
			s.record(Record{Claim: &Claim{Settings: longLived}})
		}
		claim(t)
		t.Repeat(map[string]func(*rapid.T){
			"claim":   claim,
			"rebuild": func(*rapid.T) { s.twin = rebuilt(s.twin) },
			"schedule": func(t *rapid.T) {
				series := &Series{Cron: "* * * * * *", Tick: s.now/second*second + second, Left: rapid.Uint64Range(0, 4).Draw(t, "count")}
				series.Missed = header.MissedPolicy(rapid.IntRange(0, 2).Draw(t, "missed"))
				s.entry(Entry{Due: series.Tick, Keep: rapid.Bool().Draw(t, "keep"), Content: &Content{ID: "x", Series: series}})
			},
			"move": func(t *rapid.T) {
				s.entry(Entry{Move: "x", Due: s.now/second*second + rapid.Int64Range(0, 3).Draw(t, "to")*second})
			},
			"cancel": func(*rapid.T) { s.entry(Entry{CancelIDs: []string{"x"}, Ask: s.ask(cancelAsked{id: "x"})}) },
			"skip": func(t *rapid.T) {
				id := runID("x", (s.now/second+rapid.Int64Range(-2, 2).Draw(t, "run"))*second)
				s.entry(Entry{CancelIDs: []string{id}, Ask: s.ask(cancelAsked{id, true})})
			},
			"pause": func(*rapid.T) {
				order, ask := &Order{Kind: ResumeSubjects, Pattern: "*"}, ""
				if s.paused = !s.paused; s.paused {
					order.Kind, ask = PauseSubjects, s.ask(cancelAsked{})
				}
				s.entry(Entry{Order: order, Ask: ask})
			},
			"release": func(t *rapid.T) {
				s.now += rapid.Int64Range(0, 2*second).Draw(t, "wait")
				var r Record
				// Whatever the dispatcher proposes, the tracker must hold back.
				for row := range s.Rows(0, s.seq) {
					r.Releases = append(r.Releases, Release{Seq: row.Seq, Verdict: rapid.SampledFrom([]Verdict{Send, Send, Send, Kill, Filter}).Draw(t, "verdict"), Fault: &Fault{}})
				}
				s.record(r)
			},
			"settle": func(t *rapid.T) {
				s.record(Record{Settles: s.land(func() Outcome {
					return rapid.SampledFrom([]Outcome{Accepted, Accepted, Refused, Unsure, Rejected}).Draw(t, "outcome")
				})})
			},
		})
	})
}
