package tracker

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// replica is a partition with all that it has reported.
type replica struct {
	*Partition
	answers  map[string]model.Answer
	cancels  []model.CancelResult
	released []uint64
	// loader is set while the partition has not been given the history that it was restored without.
	loader *HistoryLoader
}

func newReplica(steps tagSteps) *replica {
	r := &replica{Partition: NewPartition(testConfig), answers: map[string]model.Answer{}}
	r.tagSteps = steps
	return r
}

func (r *replica) note(effects *model.Effects) {
	for _, answer := range effects.Answers {
		r.answers[answer.Ask] = answer
	}
	r.cancels = append(r.cancels, effects.Cancels...)
	for _, message := range effects.Released {
		r.released = append(r.released, message.Seq)
	}
}

// restart restores the partition from its snapshot, with hashes that collide, and without its history.
func (r *replica) restart() {
	r.attach()
	old := r.Partition
	head := old.Head()
	restorer := newRestorer(old.config, compact.NewCollidingHasher(), &head, 1)
	for row := range old.Rows(0, head.Applied) {
		restorer.AddRow(&row)
	}
	for _, hold := range old.Holds() {
		restorer.AddHold(hold)
	}
	restorer.SetRetryKeys([][]model.RetryKey{model.RetryKeys(slices.Collect(old.FinalStates(0)))})
	r.Partition = restorer.Finish()
	r.tagSteps = old.tagSteps
	if !r.AwaitsHistory() {
		return
	}
	r.loader = r.NewHistoryLoader()
	for i, final := range slices.Collect(old.FinalStates(0)) {
		r.loader.Add(head.Forgotten+uint64(i), &final)
	}
}

func (r *replica) attach() {
	if r.loader != nil {
		r.note(r.AttachHistory(r.loader))
		r.loader = nil
	}
}

// pair applies one random log to two replicas. Its exported methods are the steps that rapid chooses from.
type pair struct {
	plain, tested *replica
	// settings are those that a claim chooses from.
	settings []model.Settings
	seq      uint64
	epoch    uint64
	clock    int64
}

func (p *pair) advance(t *rapid.T) {
	p.seq++
	p.clock += tick * rapid.Int64Range(0, 3).Draw(t, "elapsed")
}

func (p *pair) entry(t *rapid.T, e model.Entry) {
	p.advance(t)
	e.Seq, e.Time, e.Ask = p.seq, p.clock, strconv.FormatUint(p.seq, 10)
	for _, r := range []*replica{p.plain, p.tested} {
		if r.NeedsHistory(&e) {
			r.attach()
		}
		r.note(r.Apply(&e))
	}
}

func (p *pair) record(t *rapid.T, record model.Record) {
	p.advance(t)
	record.Epoch, record.Barrier = p.epoch, p.clock
	for _, r := range []*replica{p.plain, p.tested} {
		r.note(r.ApplyRecord(p.seq, p.clock, &record))
	}
}

func (p *pair) someName(t *rapid.T) string {
	if rarely(t, "by sequence") {
		return model.DefaultID(rapid.Uint64Range(1, p.seq).Draw(t, "seq"))
	}
	return rapid.SampledFrom([]string{"u", "v", "w", "x", "y", "z"}).Draw(t, "id")
}

func (p *pair) Schedule(t *rapid.T) {
	for range rapid.IntRange(1, 5).Draw(t, "count") {
		e := model.Entry{
			Subject:  someSubject.Draw(t, "subject"),
			Due:      p.clock + tick*rapid.Int64Range(0, 20).Draw(t, "due"),
			Keep:     rarely(t, "keep"),
			Imported: rarely(t, "imported") && rarely(t, "really"),
			Content:  &model.Content{Tags: someTags.Draw(t, "tags")},
		}
		if id := p.someName(t); id[0] != '#' {
			e.Content.ID = id
		}
		if e.Content.ID != "" && rapid.Bool().Draw(t, "debounces") {
			e.Content.Debounce = &model.Debounce{MaxWait: tick * rapid.Int64Range(1, 5).Draw(t, "max wait")}
		}
		if rarely(t, "refused") {
			e.Fault = &model.Fault{Code: "bad"}
		}
		if rarely(t, "cancels too") {
			e.CancelIDs = []string{p.someName(t)}
		}
		p.entry(t, e)
	}
}

func (p *pair) Recur(t *rapid.T) {
	series := &model.Series{Cron: "@every 1s", Tick: p.clock}
	content := &model.Content{ID: someID.Draw(t, "id"), Tags: someTags.Draw(t, "tags"), Series: series}
	p.entry(t, model.Entry{Subject: someSubject.Draw(t, "subject"), Due: series.Tick, Content: content})
}

// ActOnRun cancels or moves a run that is in flight.
func (p *pair) ActOnRun(t *rapid.T) {
	for _, row := range p.plain.rowsInFlight() {
		switch {
		case row.Series == nil:
		case rapid.Bool().Draw(t, "moves"):
			p.entry(t, model.Entry{Subject: row.Subject, Move: row.ID, Due: p.clock})
		default:
			p.entry(t, model.Entry{Subject: row.Subject, CancelIDs: []string{row.RunID()}})
		}
	}
}

func (p *pair) Cancel(t *rapid.T) {
	e := model.Entry{Subject: someSubject.Draw(t, "subject")}
	for range rapid.IntRange(1, 3).Draw(t, "count") {
		e.CancelIDs = append(e.CancelIDs, p.someName(t))
	}
	p.entry(t, e)
}

func (p *pair) CancelTags(t *rapid.T) {
	subject := rapid.SampledFrom([]string{"", "", "a"}).Draw(t, "subject")
	p.entry(t, model.Entry{Subject: subject, CancelTags: someTags.Draw(t, "tags")})
}

func (p *pair) Move(t *rapid.T) {
	if rarely(t, "in bulk") {
		seqs := []uint64{rapid.Uint64Range(1, p.seq).Draw(t, "seq")}
		p.entry(t, model.Entry{Admin: &model.AdminCommand{Kind: model.MoveEach, Seqs: seqs, Due: p.clock}})
		return
	}
	p.entry(t, model.Entry{Subject: someSubject.Draw(t, "subject"), Move: p.someName(t), Due: p.clock})
}

func (p *pair) Claim(t *rapid.T) {
	p.epoch++
	p.record(t, model.Record{Claim: &model.Claim{Level: level.Current, Settings: rapid.SampledFrom(p.settings).Draw(t, "settings")}})
}

// Release releases what the tested replica proposes, which includes its cancelled rows.
func (p *pair) Release(t *rapid.T) {
	record := model.Record{RemovesCancelled: rapid.Bool().Draw(t, "removes")}
	for _, batch := range p.tested.DueBatches(p.clock, 6, 1<<20, allQueues) {
		for _, message := range batch.Messages {
			record.Releases = append(record.Releases, model.Release{Seq: message.Seq})
		}
	}
	p.record(t, record)
}

func (p *pair) Settle(t *rapid.T) {
	var record model.Record
	for _, row := range p.plain.rowsInFlight() {
		outcome := someOutcome.Draw(t, "outcome")
		record.Settles = append(record.Settles, model.Settle{Seq: row.Seq, Outcome: outcome, Fault: &model.Fault{}})
	}
	p.record(t, record)
}

func (p *pair) Restart(*rapid.T) { p.tested.restart() }

func (p *pair) Check(t *rapid.T) { same(t, "released", p.tested.released, p.plain.released) }

func same[T any](t *rapid.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

var smallTagSteps = tagSteps{atOnce: 1, perStep: 1, visits: 3}

func TestAHistoryThatComesLateChangesNoResult(t *testing.T) {
	short := model.Settings{History: 30 * tick, HistoryLimit: 1 << 20, IndexLimit: 1 << 20, RetryFor: int64(time.Hour)}
	small := longLived
	small.HistoryLimit = 300
	rapid.Check(t, func(t *rapid.T) {
		p := &pair{plain: newReplica(smallTagSteps), tested: newReplica(smallTagSteps), clock: int64(origin)}
		p.settings = []model.Settings{longLived, short, small}
		p.Claim(t)
		actions := rapid.StateMachineActions(p)
		actions["Retry"] = p.retry
		t.Repeat(actions)
		p.tested.attach()

		same(t, "answers", p.tested.answers, p.plain.answers)
		same(t, "cancel results", p.tested.cancels, p.plain.cancels)
		same(t, "head", p.tested.Head(), p.plain.Head())
		same(t, "history", slices.Collect(p.tested.FinalStates(0)), slices.Collect(p.plain.FinalStates(0)))
	})
}

// outward returns what a user can see of a partition.
func outward(r *replica, seq uint64) (seen []string) {
	for _, subject := range []string{"a", "b", "c"} {
		ids := []string{"u", "v", "w", "x", "y", "z"}
		for i := range seq {
			ids = append(ids, model.DefaultID(i+1))
		}
		for _, id := range ids {
			message, _ := r.Get(subject, id)
			_, exportable := r.Exportable(message.Seq)
			known := r.KnownState(&model.Message{Subject: subject, Content: model.Content{ID: id}}, 0) != 0
			seen = append(seen, fmt.Sprint(subject, id, message.Seq, message.State, exportable, known && id[0] != '#'))
		}
	}
	for _, tag := range []string{"", "red"} {
		page := model.Listing{Selector: model.Selector{Subject: everything.Subject, Tag: tag}, Limit: 1000}
		listed, _ := json.Marshal(list(r.Partition, page)) // Unlike fmt, this shows a series and not its address.
		seen = append(seen, string(listed))
	}
	counts := stats(r.Partition, model.Never-1)
	seen = append(seen, fmt.Sprint(counts.Pending, counts.Overdue, counts.Ended))
	for i := range seq {
		answer, given := r.answers[strconv.FormatUint(i+1, 10)]
		seen = append(seen, fmt.Sprint(i+1, given, answer.Done, answer.TooLate))
	}
	return seen
}

func (p *pair) seemTheSame(t *rapid.T, what string) {
	t.Helper()
	want := outward(p.plain, p.seq)
	for i, got := range outward(p.tested, p.seq) {
		same(t, what, got, want[i])
	}
}

func TestATagThatIsCancelledInStepsSeemsCancelledAtOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := &pair{plain: newReplica(usualTagSteps), tested: newReplica(smallTagSteps), clock: int64(origin)}
		p.settings = []model.Settings{longLived}
		p.Claim(t)
		t.Repeat(rapid.StateMachineActions(p))
		p.tested.attach()
		p.seemTheSame(t, "what users see")

		for records := 0; p.tested.HasCancelledRows(); records++ {
			if records > 10_000 {
				t.Fatal("the cancelled rows are never removed")
			}
			p.record(t, model.Record{RemovesCancelled: true})
		}
		p.seemTheSame(t, "what users see in the end")
		same(t, "the number of cancel results", len(p.tested.cancels), len(p.plain.cancels))
		same(t, "estimated bytes", p.tested.rowBytes, p.plain.rowBytes)
	})
}

func scheduleTagged(s *script, count int) {
	for i := range count {
		content := &model.Content{ID: "order-" + strconv.Itoa(i), Tags: []string{"red"}}
		s.entry(model.Entry{Subject: "orders." + strconv.Itoa(i%64), Due: int64(time.Hour), Content: content})
	}
}

func TestALargeCancelByTagIsAnsweredAtOnceAndHoldsUpNoRelease(t *testing.T) {
	const count = 5000
	s := newScript(benchSettings)
	scheduleTagged(s, count)
	other := s.schedule("other", time.Second)
	s.seq++
	effects := s.Apply(&model.Entry{Seq: s.seq, CancelTags: []string{"red"}, Ask: "who"})
	if len(effects.Answers) != 1 || effects.Answers[0].Done != count || len(effects.Gone) != 0 {
		t.Fatalf("the cancel removed %d rows, and answered %+v", len(effects.Gone), effects.Answers)
	}

	effects = s.record(time.Second, model.Record{Releases: []model.Release{{Seq: other}}, RemovesCancelled: true})
	if len(effects.Released) != 1 || len(effects.Gone) != usualTagSteps.perStep {
		t.Fatalf("the next record released %d messages, and removed %d rows", len(effects.Released), len(effects.Gone))
	}
	for _, batch := range s.DueBatches(int64(time.Hour), 100, 1<<20, allQueues) {
		if !batch.Expired {
			t.Fatalf("cancelled messages of %s would go through the processors", batch.Subject)
		}
	}
	if released := s.round(time.Hour, count, model.Accepted); len(released) > 0 {
		t.Fatalf("%d cancelled messages were released", len(released))
	}
}

func TestALargeCancelByTagMakesRoomInAFullIndexAtOnce(t *testing.T) {
	const count = 3000
	s := newScript(benchSettings)
	scheduleTagged(s, count)
	before := s.EstimatedBytes()
	s.claim.IndexLimit = before / 2
	s.entry(model.Entry{CancelTags: []string{"red"}})
	for i := range count / 4 {
		s.seq++
		entry, _ := s.Admit(&model.RawEntry{Seq: s.seq, Target: "a", Header: map[string][]string{header.In: {"1h"}}})
		s.Apply(&entry)
		if entry.Fault != nil || s.EstimatedBytes() > before {
			t.Fatalf("message %d has the fault %v, with %d of %d bytes", i, entry.Fault, s.EstimatedBytes(), before)
		}
	}
}

func TestAtLevelOneACancelByTagRemovesAllItsRows(t *testing.T) {
	s := &script{Partition: NewPartition(model.TrackerConfig{StartLevel: level.One})}
	scheduleTagged(s, 2*usualTagSteps.atOnce)
	s.entry(model.Entry{CancelTags: []string{"red"}})
	if !s.Empty() {
		t.Fatal("rows are left")
	}
}

// BenchmarkCancelTag measures a cancel by tag, for each message. It also reports what the records then take.
func BenchmarkCancelTag(b *testing.B) {
	s := newScript(benchSettings)
	scheduleTagged(s, b.N)
	b.ResetTimer()
	s.entry(model.Entry{CancelTags: []string{"red"}})
	b.StopTimer()
	started := time.Now()
	for s.HasCancelledRows() {
		s.record(0, model.Record{RemovesCancelled: true})
	}
	b.ReportMetric(float64(time.Since(started))/float64(b.N), "removal-ns/op")
}
