package tracker

import (
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

const second = int64(time.Second)

// seriesTrial puts the series "x" through random steps, and checks them against what its target has
// seen and what its requests were told. Its exported methods are the steps that rapid chooses from.
type seriesTrial struct {
	tracker *Partition
	// twin gets the same log. It is restored from its snapshot now and then, and must never differ.
	twin   *Partition
	seq    uint64
	epoch  uint64
	now    int64
	paused bool

	inFlight []model.Message
	// requests says what each request asked for, by its Ask.
	requests map[string]request

	// These three hold run IDs: the runs that may have reached the target, those that certainly have,
	// and those that must never reach it.
	maybeArrived map[string]bool
	delivered    map[string]bool
	skipped      map[string]bool
	// cancelledSeries holds the sequences of the series whose cancel succeeded.
	cancelledSeries map[uint64]bool
	// lastRun gives, for a series whose cancel was too late, the only run that may still leave.
	lastRun map[uint64]string
}

// request is a cancel of the series or of a run. If id is empty, it is a pause.
type request struct {
	id    string
	isRun bool
}

func (s *seriesTrial) apply(t *rapid.T, step func(*Partition) *model.Effects) {
	s.seq++
	effects := step(s.tracker)
	twinEffects := step(s.twin)
	sameHead := reflect.DeepEqual(s.tracker.Head(), s.twin.Head())
	sameRows := reflect.DeepEqual(slices.Collect(s.tracker.Rows(0, s.seq)), slices.Collect(s.twin.Rows(0, s.seq)))
	if len(effects.Answers) != len(twinEffects.Answers) || !sameHead || !sameRows {
		t.Fatalf("a tracker that was restored differs:\n%+v\n%+v", s.tracker.Head(), s.twin.Head())
	}
	for _, m := range effects.Released {
		if !s.mayLeave(&m) {
			t.Fatalf("%s of #%d was released", m.RunID(), m.Seq)
		}
		s.inFlight = append(s.inFlight, m)
	}
	for _, answer := range effects.Answers {
		s.checkAnswer(t, &answer)
	}
}

func (s *seriesTrial) mayLeave(m *model.Message) bool {
	run := m.RunID()
	if last, isLimited := s.lastRun[m.Seq]; isLimited && run != last {
		return false
	}
	if s.skipped[run] && m.State != model.Dead {
		return false
	}
	return !s.paused && !s.cancelledSeries[m.Seq] && !s.delivered[run]
}

func (s *seriesTrial) checkAnswer(t *rapid.T, a *model.Answer) {
	switch asked := s.requests[a.Ask]; {
	case asked.id == "" && s.paused && len(s.inFlight) > 0:
		t.Fatal("a pause was answered while a run was in flight")
	case asked.isRun && a.Done > 0 && s.maybeArrived[asked.id], asked.isRun && a.TooLate == 0 && s.delivered[asked.id]:
		t.Fatalf("%s has left, and its cancel got %+v", asked.id, a)
	case asked.isRun && a.Done > 0:
		s.skipped[asked.id] = true
	case asked.isRun && a.TooLate > 0 && !s.maybeArrived[asked.id]:
		t.Fatalf("%s has not left, and its cancel is too late", asked.id)
	case !asked.isRun && a.Done > 0:
		s.cancelledSeries[a.Message.Seq] = true
	case !asked.isRun && a.TooLate > 0 && a.Message.Series != nil:
		s.lastRun[a.Message.Seq] = a.Message.RunID()
	}
}

func (s *seriesTrial) entry(t *rapid.T, e model.Entry) {
	e.Subject = "a"
	e.Time = s.now
	e.Seq = s.seq + 1
	s.apply(t, func(p *Partition) *model.Effects { return p.Apply(&e) })
}

func (s *seriesTrial) record(t *rapid.T, r model.Record) {
	r.Epoch = s.epoch
	r.Barrier = s.now
	s.apply(t, func(p *Partition) *model.Effects { return p.ApplyRecord(s.seq, s.now, &r) })
}

// ask notes a request, and returns its Ask.
func (s *seriesTrial) ask(r request) string {
	ask := strconv.FormatUint(s.seq, 10)
	s.requests[ask] = r
	return ask
}

// noteOutcome notes what the target did with a run.
func (s *seriesTrial) noteOutcome(m *model.Message, outcome model.Outcome) {
	if outcome != model.Accepted && outcome != model.Unsure {
		return
	}
	// A dead letter that may have been stored can no more be stopped than a delivery.
	if m.State != model.Dead || outcome == model.Unsure {
		s.maybeArrived[m.RunID()] = true
	}
	s.delivered[m.RunID()] = outcome == model.Accepted && m.State != model.Dead
}

// wholeSecond returns the time that is the given number of seconds after the start of this second.
func (s *seriesTrial) wholeSecond(ahead int64) int64 { return (s.now/second + ahead) * second }

// Check has nothing to do, because apply checks every step.
func (s *seriesTrial) Check(*rapid.T) {}

func (s *seriesTrial) Claim(t *rapid.T) {
	for _, m := range s.inFlight {
		s.noteOutcome(&m, model.Unsure)
	}
	s.inFlight = nil
	s.epoch++
	s.record(t, model.Record{Claim: &model.Claim{Settings: longLived}})
}

func (s *seriesTrial) Restore(t *rapid.T) { s.twin = restored(t, s.twin, compact.NewHasher()) }

func (s *seriesTrial) Schedule(t *rapid.T) {
	series := &model.Series{
		Cron:   "* * * * * *",
		Tick:   s.wholeSecond(1),
		Left:   rapid.Uint64Range(0, 4).Draw(t, "count"),
		Missed: header.MissedPolicy(rapid.IntRange(0, 2).Draw(t, "missed")),
	}
	keep := rapid.Bool().Draw(t, "keep")
	s.entry(t, model.Entry{Due: series.Tick, Keep: keep, Content: &model.Content{ID: "x", Series: series}})
}

func (s *seriesTrial) Move(t *rapid.T) {
	s.entry(t, model.Entry{Move: "x", Due: s.wholeSecond(rapid.Int64Range(0, 3).Draw(t, "to"))})
}

func (s *seriesTrial) Cancel(t *rapid.T) {
	s.entry(t, model.Entry{CancelIDs: []string{"x"}, Ask: s.ask(request{id: "x"})})
}

func (s *seriesTrial) Skip(t *rapid.T) {
	id := model.RunID("x", s.wholeSecond(rapid.Int64Range(-2, 2).Draw(t, "run")))
	s.entry(t, model.Entry{CancelIDs: []string{id}, Ask: s.ask(request{id: id, isRun: true})})
}

// ImportRunHold imports the hold which says that a run was skipped, or sent early, in another deployment.
func (s *seriesTrial) ImportRunHold(t *rapid.T) {
	tick := s.wholeSecond(rapid.Int64Range(-2, 2).Draw(t, "run"))
	id := model.RunID("x", tick)
	if s.maybeArrived[id] || len(s.inFlight) > 0 {
		t.Skip("it may be too late to stop the run")
	}
	prefix := rapid.SampledFrom([]string{"", leftEarlyPrefix}).Draw(t, "prefix")
	hold := model.Hold{Subject: "a", Text: prefix + id, Until: tick + maxLookBack}
	s.skipped[id] = true
	s.maybeArrived[id] = prefix == leftEarlyPrefix
	s.entry(t, model.Entry{Admin: &model.AdminCommand{Kind: model.AddHolds, Holds: []model.Hold{hold}}})
}

func (s *seriesTrial) PauseOrResume(t *rapid.T) {
	s.paused = !s.paused
	entry := model.Entry{Admin: &model.AdminCommand{Kind: model.ResumeSubjects, Pattern: "*"}}
	if s.paused {
		entry.Admin.Kind = model.PauseSubjects
		entry.Ask = s.ask(request{})
	}
	s.entry(t, entry)
}

// Release proposes every row, due or not. The tracker must hold back those that may not leave.
func (s *seriesTrial) Release(t *rapid.T) {
	verdicts := rapid.SampledFrom([]model.Verdict{model.Send, model.Send, model.Send, model.DeadLetter, model.Filter})
	s.now += rapid.Int64Range(0, 2*second).Draw(t, "wait")
	var r model.Record
	for row := range s.tracker.Rows(0, s.seq) {
		release := model.Release{Seq: row.Seq, Verdict: verdicts.Draw(t, "verdict"), Fault: &model.Fault{}}
		r.Releases = append(r.Releases, release)
	}
	s.record(t, r)
}

func (s *seriesTrial) Settle(t *rapid.T) {
	var r model.Record
	for _, m := range s.inFlight {
		outcome := someOutcome.Draw(t, "outcome")
		s.noteOutcome(&m, outcome)
		r.Settles = append(r.Settles, model.Settle{Seq: m.Seq, Outcome: outcome, Fault: &model.Fault{Code: "c"}})
	}
	s.inFlight = nil
	s.record(t, r)
}

func TestNoRunLeavesTwiceOrAfterItWasCancelledOrPaused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &seriesTrial{
			tracker:         NewPartition(testConfig),
			twin:            NewPartition(testConfig),
			now:             int64(origin),
			requests:        map[string]request{},
			maybeArrived:    map[string]bool{},
			delivered:       map[string]bool{},
			skipped:         map[string]bool{},
			cancelledSeries: map[uint64]bool{},
			lastRun:         map[uint64]string{},
		}
		s.Claim(t)
		t.Repeat(rapid.StateMachineActions(s))
	})
}
