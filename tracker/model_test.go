package tracker

import (
	"slices"
	"strconv"
	"testing"
	"time"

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
	longLived   = Settings{History: int64(time.Hour), HistoryLimit: 1 << 20, IndexLimit: 1 << 20, RetryFor: int64(time.Hour)}
)

const tick = int64(5 * time.Millisecond)

// reference writes one log, and applies it to the tracker and to the naive list.
type reference struct {
	tracker *Partition
	naive   naive
	log     []func(*Partition) *Effects
	clock   int64
	answers map[string]Answer
	// proposed is a batch that the owner has chosen, and not yet released.
	proposed []Run
	// arrived holds what a target may have seen.
	arrived map[uint64]bool
}

func (m *reference) seq() uint64 { return uint64(len(m.log) + 1) }

// stamp moves the broker's clock, now and then backwards.
func (m *reference) stamp(t *rapid.T) int64 {
	m.clock += tick * rapid.Int64Range(-1, 4).Draw(t, "elapsed")
	return m.clock
}

func (m *reference) append(step func(*Partition) *Effects) *Effects {
	m.log = append(m.log, step)
	effects := step(m.tracker)
	for _, a := range effects.Answers {
		m.answers[a.Ask] = a
	}
	return effects
}

func (m *reference) entry(t *rapid.T, e Entry) {
	e.Seq, e.Time, e.Ask = m.seq(), m.stamp(t), strconv.Itoa(len(m.log))
	m.naive.apply(&e)
	m.append(func(tracker *Partition) *Effects { return tracker.Apply(&e) })
}

func (m *reference) record(t *rapid.T, r *Record) {
	seq, timestamp := m.seq(), m.stamp(t)
	want := m.naive.applyRecord(timestamp, r)
	var got []uint64
	for _, released := range m.append(func(tracker *Partition) *Effects { return tracker.ApplyRecord(seq, timestamp, r) }).Released {
		if got = append(got, released.Seq); released.Due > min(m.naive.now, r.Barrier) {
			t.Fatalf("message %d was released early", released.Seq)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("released %v, want %v", got, want)
	}
}

func (m *reference) someDue(t *rapid.T) int64 {
	return m.clock + tick*rapid.Int64Range(-3, 8).Draw(t, "due")
}

func (m *reference) someName(t *rapid.T) string {
	if rapid.Bool().Draw(t, "by sequence") {
		return "#" + strconv.FormatUint(rapid.Uint64Range(1, m.seq()).Draw(t, "seq"), 10)
	}
	return someID.Draw(t, "id")
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }

func (m *reference) Schedule(t *rapid.T) {
	e := Entry{Subject: someSubject.Draw(t, "subject"), Due: m.someDue(t), Keep: rarely(t, "keep"), Content: &Content{Tags: someTags.Draw(t, "tags")}}
	if !rarely(t, "unnamed") {
		e.Content.ID = someID.Draw(t, "id")
	}
	if rarely(t, "expires") {
		e.Content.Expires = 2 * tick
	}
	if rarely(t, "refused") {
		e.Fault = &Fault{Code: "bad"}
	}
	if rarely(t, "cancels too") {
		e.CancelIDs, e.Hold = []string{m.someName(t)}, tick
	}
	m.entry(t, e)
}

func (m *reference) Cancel(t *rapid.T) {
	e := Entry{Subject: someSubject.Draw(t, "subject"), CancelIDs: []string{m.someName(t)}}
	if rarely(t, "by tag") {
		e.CancelIDs, e.CancelTags = nil, someTags.Draw(t, "tags")
		if rapid.Bool().Draw(t, "everywhere") {
			e.Subject = ""
		}
	}
	if rarely(t, "hold") {
		e.Hold = 6 * tick
	}
	m.entry(t, e)
}

func (m *reference) Move(t *rapid.T) {
	m.entry(t, Entry{Subject: someSubject.Draw(t, "subject"), Move: m.someName(t), Due: m.someDue(t)})
}

func (m *reference) Claim(t *rapid.T) {
	m.record(t, &Record{Epoch: m.naive.epoch + 1, Claim: &Claim{Owner: "next", Settings: longLived}})
}

// Propose is an owner whose clock may be wrong.
func (m *reference) Propose(t *rapid.T) {
	m.proposed = m.tracker.Due(m.someDue(t), rapid.IntRange(1, 6).Draw(t, "limit"), 1<<20, Pick{Fresh: rarely(t, "fresh")})
}

func (m *reference) Release(t *rapid.T) {
	if m.proposed == nil {
		m.Propose(t)
	}
	r := &Record{Epoch: m.naive.epoch, Barrier: m.someDue(t)}
	if rarely(t, "from a past owner") {
		r.Epoch--
	}
	for _, run := range m.proposed {
		for _, message := range run.Messages {
			verdict := rapid.SampledFrom([]Verdict{Send, Send, Send, Send, Send, Block, Filter, Kill, Lapse}).Draw(t, "verdict")
			r.Releases = append(r.Releases, Release{Seq: message.Seq, Verdict: verdict, Fault: &Fault{}})
		}
	}
	m.proposed = nil
	m.record(t, r)
}

func (m *reference) Settle(t *rapid.T) {
	r := &Record{Epoch: m.naive.epoch}
	for _, message := range m.naive.messages {
		if message.out && !rarely(t, "still in the air") {
			outcome := rapid.SampledFrom([]Outcome{Accepted, Accepted, Refused, Unsure, Rejected}).Draw(t, "outcome")
			r.Settles = append(r.Settles, Settle{Seq: message.Seq, Outcome: outcome, Fault: &Fault{}})
			m.arrived[message.Seq] = m.arrived[message.Seq] || message.State == Pending && (outcome == Accepted || outcome == Unsure)
		}
	}
	m.record(t, r)
}

// Replay goes on with a new instance that has read the log from its start.
func (m *reference) Replay(*rapid.T) {
	m.tracker, m.answers = clashing(New()), map[string]Answer{}
	log := m.log
	m.log = nil
	for _, step := range log {
		m.append(step)
	}
}

// Rebuild goes on with a tracker made of this one's parts.
func (m *reference) Rebuild(t *rapid.T) {
	head := m.tracker.Head()
	b := NewBuilder(&head, 1)
	clashing(b.t)
	for row := range m.tracker.Rows(0, head.Applied) {
		if !b.AddRow(&row) {
			t.Fatalf("%+v was refused", row)
		}
	}
	for _, h := range m.tracker.Holds() {
		b.AddHold(h)
	}
	weight, endings := m.tracker.Weight(), slices.Collect(m.tracker.Endings(0))
	if m.tracker = b.Tracker(); m.tracker.Weight() != weight {
		t.Fatalf("the weight went from %d to %d", weight, m.tracker.Weight())
	}
	if m.tracker.AwaitsPast() {
		past := m.tracker.NewPast()
		for i := range endings {
			past.Add(head.Forgotten+uint64(i), &endings[i])
		}
		m.tracker.TakePast(past)
	}
}

// clashing leaves a tracker one bit of each hash.
func clashing(t *Partition) *Partition {
	t.index.dropped, t.history.dropped = 63, 63
	return t
}

func census(t *Partition, asOf int64) Stats {
	for c := (Census{AsOf: asOf, MaxRefusals: 2}); ; {
		if c.Step(t) {
			return c.Stats
		}
	}
}

func list(t *Partition, l Listing) []Message {
	for {
		if l.Step(t) {
			return l.Messages
		}
	}
}

func (m *reference) Check(t *rapid.T) {
	var live []*naiveMessage
	overdue := 0
	for _, want := range m.naive.messages {
		for _, id := range []string{want.Name(), "#" + strconv.FormatUint(want.Seq, 10)} {
			want := m.naive.byName(want.Subject, id)
			if got, _ := m.tracker.Get(want.Subject, id); got.Seq != want.Seq || got.State != want.state() || got.State != Dead && got.Due != want.Due {
				t.Fatalf("%s on %s is #%d, %v, due %d; want #%d, %v, due %d", id, want.Subject, got.Seq, got.State, got.Due, want.Seq, want.state(), want.Due)
			}
		}
		if m.arrived[want.Seq] && want.State != Pending && want.State != Delivered && want.State != Dead {
			t.Fatalf("#%d may have arrived, and ended as %v", want.Seq, want.State)
		}
		if want.State == Pending {
			if live = append(live, want); want.Due <= m.clock {
				overdue++
			}
		}
	}
	if stats := census(m.tracker, m.clock); stats.Pending != len(live) || stats.Overdue != overdue {
		t.Fatalf("%d pending and %d overdue, want %d and %d", stats.Pending, stats.Overdue, len(live), overdue)
	}
	m.checkList(t, live)
	for ask, want := range m.naive.asks {
		if got, answered := m.answers[ask]; answered != (want.open == 0) || answered && (got.Done != want.done || got.TooLate != want.tooLate) {
			t.Fatalf("entry %s: answered %v with %d done and %d too late, want %+v", ask, answered, got.Done, got.TooLate, want)
		}
	}
}

func (m *reference) checkList(t *rapid.T, live []*naiveMessage) {
	slices.SortFunc(live, inOrder)
	page := Listing{Selector: everything, Limit: 2}
	for {
		got, want := list(m.tracker, page), live[:min(len(live), page.Limit)]
		if !slices.EqualFunc(got, want, func(a Message, b *naiveMessage) bool { return a.Seq == b.Seq }) {
			t.Fatalf("listed %+v, want %+v", got, want)
		}
		if live = live[len(got):]; len(got) == 0 {
			return
		}
		page.AfterDue, page.AfterSeq = got[len(got)-1].Due, got[len(got)-1].Seq
	}
}

// drain has a healthy owner work until the tracker proposes nothing more.
func (m *reference) drain(t *rapid.T) {
	m.clock += int64(time.Minute)
	m.Claim(t)
	for ; m.tracker.NextTurn(idle) != Never; m.clock += 2 * tick {
		release, settle := &Record{Epoch: m.naive.epoch, Barrier: m.clock}, &Record{Epoch: m.naive.epoch}
		for _, run := range m.tracker.Due(m.clock, 100, 1<<20, idle) {
			for _, message := range run.Messages {
				release.Releases = append(release.Releases, Release{Seq: message.Seq})
			}
		}
		m.record(t, release)
		for _, message := range m.naive.messages {
			if message.out {
				settle.Settles = append(settle.Settles, Settle{Seq: message.Seq})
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
	if tr := m.tracker; !tr.Empty() || tr.Weight() != 0 ||
		len(tr.index.byID.m)+len(tr.index.clashes)+len(tr.out)+tr.index.byTag.Len()+len(tr.queue.lanes.m)+len(tr.queue.troubled.m)+len(tr.holds.until.m)+tr.deferred > 0 {
		t.Fatalf("the drained tracker still holds something: %+v", tr)
	}
}

func TestTrackerAgreesWithANaiveList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &reference{
			tracker: New(), naive: naive{asks: map[string]*naiveAsk{}}, clock: int64(time.Hour),
			answers: map[string]Answer{}, arrived: map[uint64]bool{},
		}
		m.Claim(t)
		actions := rapid.StateMachineActions(m)
		actions["Schedule again"], actions["Release again"] = m.Schedule, m.Release
		t.Repeat(actions)
		m.drain(t)
	})
}
