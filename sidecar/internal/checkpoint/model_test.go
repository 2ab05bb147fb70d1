package checkpoint

import (
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// step is one message of the log.
type step struct {
	seq       uint64
	timestamp int64
	time      int64
	entry     *model.Entry
	record    *model.Record
}

func (s step) applyTo(t *tracker.Partition) *model.Effects {
	if s.entry != nil {
		return t.Apply(s.entry)
	}
	return t.ApplyRecord(s.seq, s.time, s.record)
}

func bodyOf(seq uint64) string { return strings.Repeat(strconv.FormatUint(seq, 10), int(seq%40)) }

// instance follows the log at its own pace, and writes or adopts checkpoints.
type instance struct {
	store    *BodyStore
	held     heldFetches
	snapshot *PendingSnapshot
	done     *Checkpoint
}

// machine has two instances share one set of streams. Each must always agree with a tracker that has read the whole log.
type machine struct {
	*fixture
	steps     []step
	clock     int64
	whole     *tracker.Partition
	instances [2]instance
}

var (
	someSubject = rapid.SampledFrom([]string{"a", "b", "c"})
	someID      = rapid.SampledFrom([]string{"", "", "u", "v", "w", "x", "y", "z"})
	someTags    = rapid.SampledFrom([][]string{nil, nil, {"red"}, {"red", "blue"}})
)

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }

func (m *machine) append(t *rapid.T, s step) {
	m.clock += rapid.Int64Range(0, 3).Draw(t, "elapsed")
	s.seq, s.timestamp = m.publish(t, s.record != nil)
	s.time = m.clock
	if s.entry != nil {
		s.entry.Seq, s.entry.Time, s.entry.Ask = s.seq, s.time, strconv.FormatUint(s.seq, 10)
		if s.entry.Content != nil {
			s.entry.Content.Size = len("header") + len(bodyOf(s.seq))
		}
	}
	s.applyTo(m.whole)
	m.steps = append(m.steps, s)
}

func (m *machine) someDue(t *rapid.T) int64 { return m.clock + rapid.Int64Range(-5, 60).Draw(t, "due") }

func (m *machine) someName(t *rapid.T) (subject, id string) {
	s := rapid.SampledFrom(m.steps).Draw(t, "message")
	if s.entry == nil || s.entry.Content == nil {
		return someSubject.Draw(t, "subject"), "x"
	}
	return s.entry.Subject, (&model.Message{Content: *s.entry.Content, Seq: s.seq}).Name()
}

func (m *machine) Schedule(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "count") {
		e := &model.Entry{
			Subject: someSubject.Draw(t, "subject"), Due: m.someDue(t), Zoned: rarely(t, "zoned"),
			Content: &model.Content{ID: someID.Draw(t, "id"), Tags: someTags.Draw(t, "tags"), Expires: 20, Mode: 1},
		}
		if rarely(t, "refused") {
			e.Fault = model.NewFault("bad", "very")
		}
		m.append(t, step{entry: e})
	}
}

func (m *machine) Change(t *rapid.T) {
	e := &model.Entry{}
	subject, id := m.someName(t)
	e.Subject = subject
	switch rapid.IntRange(0, 4).Draw(t, "kind") {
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

func (m *machine) Claim(t *rapid.T) {
	_, epoch, _ := m.whole.Owner()
	settings := model.Settings{History: 80, HistoryLimit: rapid.Int64Range(200, 2000).Draw(t, "history"), IndexLimit: 1 << 20, RetryFor: 40}
	m.append(t, step{record: &model.Record{Epoch: epoch + 1, Claim: &model.Claim{Level: level.Current, Owner: "next", Settings: settings}}})
}

func (m *machine) Round(t *rapid.T) {
	head := m.whole.Head()
	r := &model.Record{Epoch: head.Epoch, Barrier: m.clock}
	for row := range m.whole.Rows(0, head.Applied) {
		if row.UnresolvedBy != 0 && rapid.Bool().Draw(t, "resolve") {
			r.Resolves = append(r.Resolves, model.Resolve{Seq: row.Seq, Entry: row.UnresolvedBy, Due: row.Due + 1})
		}
	}
	for _, out := range head.InFlight {
		if !rarely(t, "still in flight") {
			outcome := rapid.SampledFrom([]model.Outcome{model.Accepted, model.Accepted, model.Refused, model.Unsure, model.Rejected}).Draw(t, "outcome")
			r.Settles = append(r.Settles, model.Settle{Seq: out.Seq, Outcome: outcome, Fault: model.NewFault("", "no")})
		}
	}
	for row := range m.whole.Rows(0, head.Applied) {
		verdicts := []model.Verdict{model.Send, model.Send, model.Send, model.Defer, model.Retry, model.Wait, model.Found}
		verdict := rapid.SampledFrom(verdicts).Draw(t, "verdict")
		until := m.clock + 9
		if verdict == model.Found {
			until = row.Due
		}
		r.Releases = append(r.Releases, model.Release{Seq: row.Seq, Verdict: verdict, Until: until, Fault: model.NewFault("", "away")})
	}
	m.append(t, step{record: r})
}

func (m *machine) some(t *rapid.T) *instance {
	return &m.instances[rapid.IntRange(0, 1).Draw(t, "instance")]
}

func (m *machine) load(t *rapid.T, in *instance) {
	*in = instance{}
	in.store = m.fixture.load(t, &in.held)
	in.store.sizes = sizes{recent: 1 << 20, segment: 1500, page: 400, merged: 1200, mergeBudget: 2000, historyPage: 3}
}

func (m *machine) Restart(t *rapid.T) { m.load(t, m.some(t)) }

func (m *machine) Read(t *rapid.T) { m.read(t, m.some(t), rapid.IntRange(1, 30).Draw(t, "count")) }

func (m *machine) read(t *rapid.T, in *instance, count int) {
	if err := m.streams.RequireNotTruncated(m.ctx, 0, in.store.tracker.Applied()); errors.Is(err, follow.ErrChanged) {
		m.load(t, in)
	}
	next := int(in.store.tracker.Applied())
	for _, s := range m.steps[next:min(next+count, len(m.steps))] {
		if in.store.tracker.NeedsHistory(s.entry) {
			if !m.loadHistory(t, in) {
				m.read(t, in, count)
				return
			}
		}
		effects := s.applyTo(in.store.tracker)
		if effects.Kept {
			in.store.AddBody("header", []byte(bodyOf(s.seq)))
		}
		in.store.ApplyEffects(s.timestamp, effects)
	}
}

// loadHistory reports false if the checkpoint had been pruned, so that the instance was loaded again.
func (m *machine) loadHistory(t *rapid.T, in *instance) bool {
	if !in.store.tracker.AwaitsHistory() {
		return true
	}
	err := in.store.loadHistory(m.ctx)
	if errors.Is(err, ErrReload) {
		m.load(t, in)
		return false
	}
	must(t, err)
	return true
}

// Checkpoint takes an instance's checkpoint one stage on, so that other things happen in between.
func (m *machine) Checkpoint(t *rapid.T) { m.checkpoint(t, m.some(t)) }

func (m *machine) WholeCheckpoint(t *rapid.T) {
	in := m.some(t)
	m.read(t, in, len(m.steps))
	for m.checkpoint(t, in); in.snapshot != nil || in.done != nil; {
		m.checkpoint(t, in)
	}
}

func (m *machine) checkpoint(t *rapid.T, in *instance) {
	switch {
	case !m.loadHistory(t, in):
	case in.done != nil:
		in.store.Adopt(in.done)
		in.done = nil
	case in.snapshot != nil:
		done, err := in.snapshot.Sync(m.ctx)
		must(t, err)
		in.snapshot = nil
		in.done = done
	case rarely(t, "only look"):
		in.snapshot = in.store.emptySnapshot()
	default:
		in.snapshot = in.store.Snapshot(someMerging(t), m.someDue(t))
	}
}

func (m *machine) Prune(t *rapid.T) {
	left := rapid.IntRange(1, 4).Draw(t, "old enough")
	_, err := m.streams.prune(m.ctx, 0, false, func(int64) bool { left--; return left >= 0 })
	must(t, err)
	must(t, m.streams.truncate(m.ctx, nil))
}

// Compare also fetches every body.
func (m *machine) Compare(t *rapid.T) { m.compare(t, m.some(t)) }

func (m *machine) compare(t *rapid.T, in *instance) {
	for m.read(t, in, len(m.steps)); !m.loadHistory(t, in); {
		m.read(t, in, len(m.steps))
	}
	got, want := stateOf(in.store.tracker), stateOf(m.whole)
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("the state is\n%+v\nand from the whole log\n%+v", got, want)
	}
	for _, row := range want.rows {
		bodies := in.store.Bodies([]model.Message{row.Message})
		for ; len(bodies) == 0; bodies = in.store.Bodies([]model.Message{row.Message}) {
			if in.store.hasMissingPages() {
				m.checkpoint(t, in)
				continue
			}
			in.held.runNext(t, in.store)
		}
		if b := bodies[0]; b.Lost || b.Header != "header" || string(b.Data) != bodyOf(row.Seq) {
			t.Fatalf("#%d has the body %+v", row.Seq, b)
		}
	}
}

type state struct {
	head    model.SnapshotHead
	rows    []model.Row
	history []model.FinalState
	holds   []model.Hold
	bytes   int64
}

func stateOf(t *tracker.Partition) state {
	return state{t.Head(), slices.Collect(t.Rows(0, t.Applied())), slices.Collect(t.FinalStates(0)), t.Holds(), t.EstimatedBytes()}
}

func TestACheckpointAndItsTailGiveTheStateOfTheWholeLog(t *testing.T) {
	js := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{fixture: newFixture(t, js, 1), whole: tracker.NewPartition(model.TrackerConfig{}), clock: 100}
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
func (m *machine) Check(*rapid.T) {}

func someMerging(t *rapid.T) Merging {
	return rapid.SampledFrom([]Merging{MergeUsual, MergeUsual, MergeForRoom, MergeNothing}).Draw(t, "merging")
}
