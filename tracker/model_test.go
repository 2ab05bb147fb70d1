package tracker

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/testutil/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(300, 80)
	goleak.VerifyTestMain(m)
}

var (
	someSubject = rapid.SampledFrom([]string{"a", "b", "c"})
	someID      = rapid.SampledFrom([]string{"x", "y", "z"})
	someTags    = rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"red", "blue"}), 0, 2, rapid.ID)
	someVerdict = rapid.SampledFrom([]model.Verdict{
		model.Send, model.Send, model.Send, model.Send, model.Send,
		model.Block, model.Filter, model.DeadLetter, model.Expire,
	})
	someOutcome = rapid.SampledFrom([]model.Outcome{
		model.Accepted, model.Accepted, model.Refused, model.Unsure, model.Rejected,
	})
	longLived = model.Settings{
		History:      int64(time.Hour),
		HistoryLimit: 1 << 20,
		IndexLimit:   1 << 20,
		RetryFor:     int64(time.Hour),
	}
)

const tick = int64(5 * time.Millisecond)

// comparison writes a random log, and applies it both to the tracker and to the naive list. Its exported
// methods are the steps that rapid chooses from.
type comparison struct {
	tracker *Partition
	naive   naive
	log     []func(*Partition) *model.Effects
	clock   int64
	answers map[string]model.Answer
	// proposed is a batch that the owner has chosen, and not yet released.
	proposed []model.SubjectBatch
	// arrived holds what a target may have seen.
	arrived map[uint64]bool
}

func (m *comparison) seq() uint64 { return uint64(len(m.log) + 1) }

// stamp moves the broker's clock, now and then backwards.
func (m *comparison) stamp(t *rapid.T) int64 {
	m.clock += tick * rapid.Int64Range(-1, 4).Draw(t, "elapsed")
	return m.clock
}

func (m *comparison) append(step func(*Partition) *model.Effects) *model.Effects {
	m.log = append(m.log, step)
	effects := step(m.tracker)
	for _, a := range effects.Answers {
		m.answers[a.Ask] = a
	}
	return effects
}

func (m *comparison) entry(t *rapid.T, e model.Entry) {
	e.Seq = m.seq()
	e.Time = m.stamp(t)
	e.Ask = strconv.Itoa(len(m.log))
	m.naive.apply(&e)
	m.append(func(tracker *Partition) *model.Effects { return tracker.Apply(&e) })
}

func (m *comparison) record(t *rapid.T, r *model.Record) {
	seq, timestamp := m.seq(), m.stamp(t)
	want := m.naive.applyRecord(timestamp, r)
	var got []uint64
	effects := m.append(func(tracker *Partition) *model.Effects { return tracker.ApplyRecord(seq, timestamp, r) })
	for _, released := range effects.Released {
		got = append(got, released.Seq)
		if released.Due > min(m.naive.now, r.Barrier) {
			t.Fatalf("message %d was released early", released.Seq)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("released %v, want %v", got, want)
	}
}

func (m *comparison) someDue(t *rapid.T) int64 {
	return m.clock + tick*rapid.Int64Range(-3, 8).Draw(t, "due")
}

func (m *comparison) someName(t *rapid.T) string {
	if rapid.Bool().Draw(t, "by sequence") {
		return model.DefaultID(rapid.Uint64Range(1, m.seq()).Draw(t, "seq"))
	}
	return someID.Draw(t, "id")
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }

func (m *comparison) Schedule(t *rapid.T) {
	e := model.Entry{
		Subject: someSubject.Draw(t, "subject"),
		Due:     m.someDue(t),
		Keep:    rarely(t, "keep"),
		Content: &model.Content{Tags: someTags.Draw(t, "tags")},
	}
	if !rarely(t, "unnamed") {
		e.Content.ID = someID.Draw(t, "id")
	}
	if rarely(t, "expires") {
		e.Content.Expires = 2 * tick
	}
	if rarely(t, "refused") {
		e.Fault = &model.Fault{Code: "bad"}
	}
	if rarely(t, "cancels too") {
		e.CancelIDs = []string{m.someName(t)}
		e.Hold = tick
	}
	e.Spared = rarely(t, "spared")
	m.entry(t, e)
}

func (m *comparison) Cancel(t *rapid.T) {
	e := model.Entry{Subject: someSubject.Draw(t, "subject"), CancelIDs: []string{m.someName(t)}}
	if rarely(t, "by tag") {
		e.CancelIDs = nil
		e.CancelTags = someTags.Draw(t, "tags")
		if rapid.Bool().Draw(t, "everywhere") {
			e.Subject = ""
		}
	}
	if rarely(t, "hold") {
		e.Hold = 6 * tick
	}
	m.entry(t, e)
}

func (m *comparison) ImportHold(t *rapid.T) {
	hold := model.Hold{Subject: someSubject.Draw(t, "subject"), Text: someID.Draw(t, "id"), Until: m.someDue(t)}
	if rapid.Bool().Draw(t, "by tag") {
		hold = model.Hold{Text: "red", IsTag: true, Until: hold.Until}
	}
	m.entry(t, model.Entry{Admin: &model.AdminCommand{Kind: model.AddHolds, Holds: []model.Hold{hold}}})
}

func (m *comparison) Move(t *rapid.T) {
	m.entry(t, model.Entry{Subject: someSubject.Draw(t, "subject"), Move: m.someName(t), Due: m.someDue(t)})
}

func (m *comparison) Claim(t *rapid.T) {
	m.record(t, &model.Record{Epoch: m.naive.epoch + 1, Claim: &model.Claim{Owner: "next", Settings: longLived}})
}

// Propose chooses a batch, as an owner whose clock may be wrong.
func (m *comparison) Propose(t *rapid.T) {
	now := m.someDue(t)
	limit := rapid.IntRange(1, 6).Draw(t, "limit")
	switch {
	case rarely(t, "only light traffic"):
		m.proposed = m.tracker.LightBatches(now, limit, 1<<20, allQueues)
	case rarely(t, "only retries"):
		m.proposed = m.tracker.RetryBatches(now, limit, limit, 1<<20, allQueues)
	default:
		m.proposed = m.tracker.DueBatches(now, limit, 1<<20, allQueues)
	}
}

func (m *comparison) Release(t *rapid.T) {
	if m.proposed == nil {
		m.Propose(t)
	}
	r := &model.Record{Epoch: m.naive.epoch, Barrier: m.someDue(t)}
	if rarely(t, "from a past owner") {
		r.Epoch--
	}
	for _, batch := range m.proposed {
		for _, message := range batch.Messages {
			verdict := someVerdict.Draw(t, "verdict")
			r.Releases = append(r.Releases, model.Release{Seq: message.Seq, Verdict: verdict, Fault: &model.Fault{}})
		}
	}
	m.proposed = nil
	m.record(t, r)
}

func (m *comparison) Settle(t *rapid.T) {
	r := &model.Record{Epoch: m.naive.epoch}
	for _, message := range m.naive.messages {
		if message.inFlight && !rarely(t, "still in flight") {
			outcome := someOutcome.Draw(t, "outcome")
			r.Settles = append(r.Settles, model.Settle{Seq: message.Seq, Outcome: outcome, Fault: &model.Fault{}})
			if message.State == model.Pending && (outcome == model.Accepted || outcome == model.Unsure) {
				m.arrived[message.Seq] = true
			}
		}
	}
	m.record(t, r)
}

// Replay continues with a new tracker that has read the log from its start, and whose hashes collide.
func (m *comparison) Replay(*rapid.T) {
	m.tracker = newPartition(testConfig, compact.NewCollidingHasher())
	m.answers = map[string]model.Answer{}
	log := m.log
	m.log = nil
	for _, step := range log {
		m.append(step)
	}
}

// Restore continues with a tracker that is restored from this one's snapshot, and whose hashes collide.
func (m *comparison) Restore(t *rapid.T) {
	before := m.tracker.EstimatedBytes()
	m.tracker = restored(t, m.tracker, compact.NewCollidingHasher())
	if after := m.tracker.EstimatedBytes(); after != before {
		t.Fatalf("the estimated bytes went from %d to %d", before, after)
	}
}

// restored returns a copy of a partition that is made from its snapshot, history included.
func restored(t rapid.TB, original *Partition, hasher compact.Hasher) *Partition {
	head := original.Head()
	restorer := newRestorer(original.config, hasher, &head, 1)
	for row := range original.Rows(0, head.Applied) {
		if !restorer.AddRow(&row) {
			t.Fatalf("%+v was refused", row)
		}
	}
	for _, hold := range original.Holds() {
		restorer.AddHold(hold)
	}
	p := restorer.Finish()
	if p.AwaitsHistory() {
		loader := p.NewHistoryLoader()
		number := head.Forgotten
		for final := range original.FinalStates(0) {
			loader.Add(number, &final)
			number++
		}
		p.AttachHistory(loader)
	}
	return p
}

func stats(p *Partition, asOf int64) model.Stats {
	query := model.StatsScan{AsOf: asOf, MaxRefusals: 2}
	for done := false; !done; {
		done = p.StepStats(&query)
	}
	return query.Stats
}

func list(p *Partition, query model.Listing) []model.Message {
	for done := false; !done; {
		done = p.StepListing(&query)
	}
	return query.Messages
}

func (m *comparison) Check(t *rapid.T) {
	var live []*naiveMessage
	overdue := 0
	for _, want := range m.naive.messages {
		for _, id := range []string{want.Name(), model.DefaultID(want.Seq)} {
			want := m.naive.byName(want.Subject, id)
			got, _ := m.tracker.Get(want.Subject, id)
			if got.Seq != want.Seq || got.State != want.state() || got.State != model.Dead && got.Due != want.Due {
				t.Fatalf("%s on %s is #%d, %v, due %d; want #%d, %v, due %d",
					id, want.Subject, got.Seq, got.State, got.Due, want.Seq, want.state(), want.Due)
			}
		}
		endedUnsent := want.State != model.Pending && want.State != model.Delivered && want.State != model.Dead
		if m.arrived[want.Seq] && endedUnsent {
			t.Fatalf("#%d may have arrived, and ended as %v", want.Seq, want.State)
		}
		if want.State == model.Pending {
			live = append(live, want)
			if want.Due <= m.clock {
				overdue++
			}
		}
	}
	if got := stats(m.tracker, m.clock); got.Pending != len(live) || got.Overdue != overdue {
		t.Fatalf("%d pending and %d overdue, want %d and %d", got.Pending, got.Overdue, len(live), overdue)
	}
	m.checkList(t, live)
	for ask, want := range m.naive.asks {
		got, answered := m.answers[ask]
		if answered != (want.open == 0) || answered && (got.Done != want.done || got.TooLate != want.tooLate) {
			t.Fatalf("entry %s: answered %v with %d done and %d too late, want %+v",
				ask, answered, got.Done, got.TooLate, want)
		}
	}
}

func (m *comparison) checkList(t *rapid.T, live []*naiveMessage) {
	slices.SortFunc(live, inOrder)
	page := model.Listing{Selector: everything, Limit: 2}
	for {
		got, want := list(m.tracker, page), live[:min(len(live), page.Limit)]
		if !slices.EqualFunc(got, want, func(a model.Message, b *naiveMessage) bool { return a.Seq == b.Seq }) {
			t.Fatalf("listed %+v, want %+v", got, want)
		}
		live = live[len(got):]
		if len(got) == 0 {
			return
		}
		page.AfterDue, page.AfterSeq = got[len(got)-1].Due, got[len(got)-1].Seq
	}
}

// drain has a healthy owner work until the tracker proposes nothing more.
func (m *comparison) drain(t *rapid.T) {
	m.clock += int64(time.Minute)
	m.Claim(t)
	for ; m.tracker.NextReady(allQueues) != model.Never; m.clock += 2 * tick {
		release := &model.Record{Epoch: m.naive.epoch, Barrier: m.clock}
		settle := &model.Record{Epoch: m.naive.epoch}
		for _, batch := range m.tracker.DueBatches(m.clock, 100, 1<<20, allQueues) {
			for _, message := range batch.Messages {
				release.Releases = append(release.Releases, model.Release{Seq: message.Seq})
			}
		}
		m.record(t, release)
		for _, message := range m.naive.messages {
			if message.inFlight {
				settle.Settles = append(settle.Settles, model.Settle{Seq: message.Seq})
			}
		}
		m.record(t, settle)
	}
	for _, message := range m.naive.messages {
		if message.queued() {
			t.Fatalf("#%d was never proposed", message.Seq)
		}
	}
	m.Check(t)
	p := m.tracker
	leftOver := p.lookup.Len() + len(p.inFlight) + p.queues.Len() + p.holds.until.Len() + p.postponedActions
	if !p.Empty() || p.EstimatedBytes() != 0 || leftOver > 0 || stats(p, m.clock).Refusing > 0 {
		t.Fatalf("the drained tracker still holds something: %+v", p)
	}
}

func TestTrackerAgreesWithANaiveList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &comparison{
			tracker: NewPartition(testConfig),
			naive:   naive{asks: map[string]*naiveAsk{}},
			clock:   int64(time.Hour),
			answers: map[string]model.Answer{},
			arrived: map[uint64]bool{},
		}
		m.Claim(t)
		actions := rapid.StateMachineActions(m)
		// Listing these twice makes them more likely.
		actions["Schedule again"] = m.Schedule
		actions["Release again"] = m.Release
		t.Repeat(actions)
		m.drain(t)
	})
}
