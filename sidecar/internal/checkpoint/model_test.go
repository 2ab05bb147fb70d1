package checkpoint

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/tracker"
)

// step is one message of the log.
type step struct {
	seq    uint64
	stamp  int64
	time   int64
	entry  *tracker.Entry
	record *tracker.Record
}

func (s step) applyTo(t *tracker.Tracker) *tracker.Effects {
	if s.entry != nil {
		return t.Apply(s.entry)
	}
	return t.ApplyRecord(s.seq, s.time, s.record)
}

func bodyOf(seq uint64) string { return strings.Repeat(strconv.FormatUint(seq, 10), int(seq%40)) }

// instance follows the log at its own pace, and writes or adopts checkpoints.
type instance struct {
	shelf *Shelf
	aside []Work
	draft *Draft
	done  *Checkpoint
}

// model has two instances share one store. Each must always agree with a tracker that has read the whole log.
type model struct {
	*fixture
	steps     []step
	clock     int64
	whole     *tracker.Tracker
	instances [2]instance
}

var (
	someSubject = rapid.SampledFrom([]string{"a", "b", "c"})
	someID      = rapid.SampledFrom([]string{"", "", "u", "v", "w", "x", "y", "z"})
	someTags    = rapid.SampledFrom([][]string{nil, nil, {"red"}, {"red", "blue"}})
)

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }

func (m *model) append(t *rapid.T, s step) {
	m.clock += rapid.Int64Range(0, 3).Draw(t, "elapsed")
	s.seq, s.stamp = m.publish(t, s.record != nil)
	if s.time = m.clock; s.entry != nil {
		s.entry.Seq, s.entry.Time, s.entry.Ask = s.seq, s.time, strconv.FormatUint(s.seq, 10)
		if s.entry.Content != nil {
			s.entry.Content.Size = len("header") + len(bodyOf(s.seq))
		}
	}
	s.applyTo(m.whole)
	m.steps = append(m.steps, s)
}

func (m *model) someDue(t *rapid.T) int64 { return m.clock + rapid.Int64Range(-5, 60).Draw(t, "due") }

func (m *model) someName(t *rapid.T) (subject, id string) {
	s := rapid.SampledFrom(m.steps).Draw(t, "message")
	if s.entry == nil || s.entry.Content == nil {
		return someSubject.Draw(t, "subject"), "x"
	}
	return s.entry.Subject, (&tracker.Message{Content: *s.entry.Content, Seq: s.seq}).Name()
}

func (m *model) Schedule(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "count") {
		e := &tracker.Entry{
			Subject: someSubject.Draw(t, "subject"), Due: m.someDue(t), Zoned: rarely(t, "zoned"),
			Content: &tracker.Content{ID: someID.Draw(t, "id"), Tags: someTags.Draw(t, "tags"), Expires: 20, Mode: 1},
		}
		if rarely(t, "refused") {
			e.Fault = &tracker.Fault{Code: "bad", Text: "very"}
		}
		m.append(t, step{entry: e})
	}
}

func (m *model) Change(t *rapid.T) {
	e := &tracker.Entry{}
	var id string
	switch e.Subject, id = m.someName(t); rapid.IntRange(0, 4).Draw(t, "kind") {
	case 0, 1:
		e.Move, e.Due, e.Zoned = id, m.someDue(t), rarely(t, "zoned")
	case 2:
		e.CancelTags = []string{"blue"}
	default:
		e.CancelIDs = []string{id}
	}
	if e.Move == "" && rarely(t, "hold") {
		e.Hold = 30
	}
	m.append(t, step{entry: e})
}

func (m *model) Claim(t *rapid.T) {
	_, epoch, _ := m.whole.Owner()
	settings := tracker.Settings{History: 80, HistoryLimit: rapid.Int64Range(200, 2000).Draw(t, "history"), IndexLimit: 1 << 20, RetryFor: 40}
	m.append(t, step{record: &tracker.Record{Epoch: epoch + 1, Claim: &tracker.Claim{Owner: "next", Settings: settings}}})
}

func (m *model) Round(t *rapid.T) {
	head := m.whole.Head()
	r := &tracker.Record{Epoch: head.Epoch, Barrier: m.clock}
	for row := range m.whole.Rows(0, head.Applied) {
		if row.Unpinned != 0 && rapid.Bool().Draw(t, "resolve") {
			r.Resolves = append(r.Resolves, tracker.Resolve{Seq: row.Seq, Entry: row.Unpinned, Due: row.Due + 1})
		}
	}
	for _, out := range head.Out {
		if !rarely(t, "still in the air") {
			outcome := rapid.SampledFrom([]tracker.Outcome{tracker.Accepted, tracker.Accepted, tracker.Refused, tracker.Unsure, tracker.Rejected}).Draw(t, "outcome")
			r.Settles = append(r.Settles, tracker.Settle{Seq: out.Seq, Outcome: outcome, Fault: &tracker.Fault{Text: "no"}})
		}
	}
	for row := range m.whole.Rows(0, head.Applied) {
		verdict := rapid.SampledFrom([]tracker.Verdict{tracker.Send, tracker.Send, tracker.Send, tracker.Defer, tracker.Retry, tracker.Wait}).Draw(t, "verdict")
		r.Releases = append(r.Releases, tracker.Release{Seq: row.Seq, Verdict: verdict, Until: m.clock + 9, Fault: &tracker.Fault{Text: "away"}})
	}
	m.append(t, step{record: r})
}

func (m *model) some(t *rapid.T) *instance {
	return &m.instances[rapid.IntRange(0, 1).Draw(t, "instance")]
}

func (m *model) load(t *rapid.T, in *instance) {
	*in = instance{}
	in.shelf = m.fixture.load(t, func(work Work) { in.aside = append(in.aside, work) })
	in.shelf.sizes = sizes{recent: 1 << 20, segment: 1500, page: 400, merged: 1200, merging: 2000, stretch: 3}
}

func (m *model) Restart(t *rapid.T) { m.load(t, m.some(t)) }

func (m *model) Read(t *rapid.T) { m.read(t, m.some(t), rapid.IntRange(1, 30).Draw(t, "count")) }

func (m *model) read(t *rapid.T, in *instance, count int) {
	if err := Uncut(m.ctx, m.log, 0, in.shelf.tracker.Applied()); errors.Is(err, follow.ErrChanged) {
		m.load(t, in)
	}
	next := int(in.shelf.tracker.Applied())
	for _, s := range m.steps[next:min(next+count, len(m.steps))] {
		if tr := in.shelf.tracker; s.entry != nil && tr.NeedsPast(s.entry) || s.entry == nil && tr.RecordNeedsPast(s.record) {
			if !m.readPast(t, in) {
				m.read(t, in, count)
				return
			}
		}
		effects := s.applyTo(in.shelf.tracker)
		if effects.Kept {
			in.shelf.Keep("header", []byte(bodyOf(s.seq)))
		}
		in.shelf.Note(s.stamp, effects)
	}
}

// readPast reports false if it came too late, and the instance was loaded again.
func (m *model) readPast(t *rapid.T, in *instance) bool {
	if !in.shelf.tracker.AwaitsPast() {
		return true
	}
	then, err := in.shelf.ReadPast()(m.ctx)
	if errors.Is(err, ErrReload) {
		m.load(t, in)
		return false
	}
	must(t, err)
	then()
	return true
}

// Checkpoint takes an instance's checkpoint one stage on, so that other things happen in between.
func (m *model) Checkpoint(t *rapid.T) { m.checkpoint(t, m.some(t)) }

func (m *model) WholeCheckpoint(t *rapid.T) {
	in := m.some(t)
	m.read(t, in, len(m.steps))
	for m.checkpoint(t, in); in.draft != nil || in.done != nil; {
		m.checkpoint(t, in)
	}
}

func (m *model) checkpoint(t *rapid.T, in *instance) {
	switch {
	case !m.readPast(t, in):
	case in.done != nil:
		in.shelf.Adopt(in.done)
		in.done = nil
	case in.draft != nil:
		done, err := in.draft.Sync(m.ctx)
		must(t, err)
		in.draft, in.done = nil, done
	case rarely(t, "only look"):
		in.draft = in.shelf.Look()
	default:
		in.draft = in.shelf.Draft(!rarely(t, "untidy"), m.someDue(t))
	}
}

func (m *model) Retire(t *rapid.T) {
	left := rapid.IntRange(1, 4).Draw(t, "old enough")
	_, err := Retire(m.ctx, m.log, 0, false, func(int64) bool { left--; return left >= 0 })
	must(t, err)
	must(t, Cut(m.ctx, m.log))
}

// Compare also fetches every body.
func (m *model) Compare(t *rapid.T) { m.compare(t, m.some(t)) }

func (m *model) compare(t *rapid.T, in *instance) {
	for m.read(t, in, len(m.steps)); !m.readPast(t, in); {
		m.read(t, in, len(m.steps))
	}
	got, want := stateOf(in.shelf.tracker), stateOf(m.whole)
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("the state is\n%+v\nand from the whole log\n%+v", got, want)
	}
	for _, row := range want.rows {
		bodies := in.shelf.Bodies([]tracker.Message{row.Message})
		for ; len(bodies) == 0; bodies = in.shelf.Bodies([]tracker.Message{row.Message}) {
			if in.shelf.Doubtful() {
				m.checkpoint(t, in)
				continue
			}
			work := in.aside[0]
			in.aside = in.aside[1:]
			work(context.Background())()
		}
		if b := bodies[0]; b.Lost || b.Header != "header" || string(b.Data) != bodyOf(row.Seq) {
			t.Fatalf("#%d has the body %+v", row.Seq, b)
		}
	}
}

type state struct {
	head    tracker.Head
	rows    []tracker.Row
	endings []tracker.Ending
	holds   []tracker.Hold
	weight  int64
}

func stateOf(t *tracker.Tracker) state {
	return state{t.Head(), slices.Collect(t.Rows(0, t.Applied())), slices.Collect(t.Endings(0)), t.Holds(), t.Weight()}
}

func TestACheckpointAndItsTailGiveTheStateOfTheWholeLog(t *testing.T) {
	js := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		m := &model{fixture: newFixture(t, js, 1), whole: tracker.New(), clock: 100}
		m.Claim(t)
		for i := range m.instances {
			m.load(t, &m.instances[i])
		}
		actions := rapid.StateMachineActions(m)
		actions["Schedule again"], actions["Change again"] = m.Schedule, m.Change
		t.Repeat(actions)
		for i := range m.instances {
			m.compare(t, &m.instances[i])
			m.load(t, &m.instances[i])
			m.compare(t, &m.instances[i])
		}
	})
}

// Check would run after each action. Compare is an action instead, so that an instance can fall behind.
func (m *model) Check(*rapid.T) {}
