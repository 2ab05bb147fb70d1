package checkpoint

import (
	"errors"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// script drives one shelf by hand. Its log has only the messages that checkpoints stand on.
type script struct {
	*fixture
	*Shelf
	t     *testing.T
	aside []Work
}

func newScript(t *testing.T) *script {
	s := &script{fixture: newFixture(t, connect(t), 1), t: t}
	s.restart()
	return s
}

func (s *script) restart() {
	s.Shelf = s.fixture.load(s.t, func(work Work) { s.aside = append(s.aside, work) })
	s.sizes = sizes{recent: 1 << 20, segment: 1 << 20, page: 4 << 10, merged: 16 << 10, merging: 1 << 20, stretch: 50}
}

func (s *script) apply(e tracker.Entry) uint64 {
	var stamp int64
	e.Seq, stamp = s.publish(s.t, false)
	e.Subject = "a"
	effects := s.tracker.Apply(&e)
	if effects.Kept {
		s.Keep("", make([]byte, e.Content.Size))
	}
	s.Note(stamp, effects)
	return e.Seq
}

func (s *script) schedule(count, size int) (first uint64) {
	for range count {
		first = s.apply(tracker.Entry{Content: &tracker.Content{Size: size}})
	}
	return first - uint64(count-1)
}

func (s *script) cancel(seq uint64) {
	s.apply(tracker.Entry{CancelIDs: []string{(&tracker.Message{Seq: seq}).Name()}})
}

func (s *script) checkpoint() {
	c, err := s.Draft(true, -1).Sync(s.ctx)
	must(s.t, err)
	s.Adopt(c)
}

func (s *script) retireAll() {
	_, err := Retire(s.ctx, s.log, 0, false, func(int64) bool { return true })
	must(s.t, err)
}

func (s *script) stream(name string) natsjs.StreamState {
	stream, err := s.js.Stream(s.ctx, name)
	must(s.t, err)
	return stream.CachedInfo().State
}

func TestACheckpointCostsWhatChanged(t *testing.T) {
	s := newScript(t)
	for range 10 {
		s.schedule(200, 100)
		s.checkpoint()
	}
	bodies, index := s.stream(s.names.PagesStream()), s.stream(s.names.IndexStream())
	s.cancel(5)
	s.apply(tracker.Entry{Move: "#1500", Due: 7})
	s.checkpoint()
	if written := s.stream(s.names.PagesStream()).LastSeq - bodies.LastSeq; written != 0 {
		t.Errorf("a cancel and a move wrote %d pages of bodies", written)
	}
	if written := s.stream(s.names.IndexStream()).Bytes - index.Bytes; written > 2000 {
		t.Errorf("a cancel and a move among 2,000 pending wrote %d bytes", written)
	}
}

func TestTinyAndSparseSegmentsAreMerged(t *testing.T) {
	s := newScript(t)
	for range 100 {
		s.schedule(1, 10)
		s.checkpoint()
	}
	if len(s.segments) > 3 {
		t.Fatalf("100 small checkpoints left %d segments", len(s.segments))
	}

	first := s.schedule(300, 1000)
	s.checkpoint()
	for seq := first + 3; seq < first+300; seq++ {
		s.cancel(seq)
	}
	s.checkpoint()
	s.retireAll()
	if pages := s.stream(s.names.PagesStream()).Msgs; pages > 6 || s.Untidy() {
		t.Fatalf("%d pages are left", pages)
	}
}

func TestThePagesInMemoryStayWithinTheBudget(t *testing.T) {
	s := newScript(t)
	s.schedule(400, 1000)
	s.checkpoint()
	s.Budget.shared = 50 << 10
	all := s.tracker.Upcoming(0, 400)
	for row := range s.tracker.Rows(0, 400) {
		for s.Prefetch(all[row.Seq-1:]); len(s.aside) > 0; s.aside = s.aside[1:] {
			s.aside[0](s.ctx)()
		}
		if bodies := s.Bodies([]tracker.Message{row.Message}); len(bodies) != 1 {
			t.Fatalf("#%d was not fetched ahead", row.Seq)
		}
		if used := s.Budget.used.Load(); used > 50<<10 {
			t.Fatalf("the cache holds %d bytes", used)
		}
	}
}

func TestTheCutWaitsForACheckpointToAgeAndForEveryReader(t *testing.T) {
	s := newScript(t)
	s.schedule(5, 1)
	s.checkpoint()
	left := func(wantErr error) uint64 {
		if err := Cut(s.ctx, s.log); !errors.Is(err, wantErr) {
			t.Fatalf("got %v, want %v", err, wantErr)
		}
		return s.stream(s.log.Name()).Msgs
	}
	if got := left(nil); got != 5 {
		t.Fatalf("%d messages are left before any checkpoint was retired", got)
	}
	s.retireAll()
	_, err := s.js.CreateConsumer(s.ctx, s.log.Name(), natsjs.ConsumerConfig{Name: "slow", Description: follow.Description})
	must(t, err)
	if got := left(jetstream.ErrReaderBehind); got != 5 {
		t.Fatalf("%d messages are left for a reader that has read none", got)
	}
	must(t, s.js.DeleteConsumer(s.ctx, s.log.Name(), "slow"))
	if got := left(nil); got != 1 {
		t.Fatalf("%d messages are left, not just the checkpoint's last", got)
	}
}

// One instance goes back past a checkpoint with a lost page, while another retires up to that one.
func TestGoingBackNeverStandsOnRetiredFiles(t *testing.T) {
	for _, retiredFirst := range []bool{true, false} {
		s := newScript(t)
		s.schedule(3, 10)
		s.checkpoint()
		s.schedule(3, 10)
		s.checkpoint()
		must(t, s.store.Bodies.Delete(s.ctx, s.segments[0].File))
		back, err := Load(s.ctx, Config{Log: s.log, OnDamage: func(string) {}})
		must(t, err)
		if position, _ := back.Position(); position != 3 {
			t.Fatalf("went back to %d", position)
		}
		if retiredFirst {
			s.retireAll()
		}
		_, err = back.Draft(false, -1).Sync(s.ctx)
		if retiredFirst {
			if !errors.Is(err, ErrReload) {
				t.Fatalf("a checkpoint on retired files gave %v", err)
			}
			continue
		}
		must(t, err)
		aged := 3
		_, err = Retire(s.ctx, s.log, 0, false, func(int64) bool { aged--; return aged >= 0 })
		must(t, err)
		s.restart()
	}
}

func TestOnlyOneManifestCanFollowAnother(t *testing.T) {
	s := newScript(t)
	s.schedule(1, 1)
	before := s.base.seen
	s.checkpoint()
	if _, err := s.Look().commit(s.ctx, before, &s.base.Manifest); err == nil {
		t.Fatal("a second writer's manifest was stored")
	}
}

func TestNoCutTakesTheRecordThatTheFenceNeeds(t *testing.T) {
	s := newScript(t)
	requireLast := func(record uint64) {
		s.retireAll()
		must(t, errors.Join(Cut(s.ctx, s.log), MakeRoom(s.ctx, s.log, 0)))
		if stored, err := follow.Get(s.ctx, s.js, s.log.Name(), follow.Which{Seq: record}); stored.Seq != record {
			t.Fatalf("the record at %d is gone (%v)", record, err)
		}
	}
	s.schedule(3, 1)
	s.checkpoint()
	record, stamp := s.publish(t, true)
	requireLast(record)

	s.Note(stamp, s.tracker.ApplyRecord(record, 0, &tracker.Record{}))
	s.schedule(3, 1)
	s.checkpoint()
	requireLast(record)
}

func TestAPageThatAnotherInstanceHasRetiredIsNotTakenForLost(t *testing.T) {
	s := newScript(t)
	s.schedule(3, 10)
	s.checkpoint()
	other := &script{fixture: s.fixture, t: t}
	other.restart()
	s.schedule(3, 10)
	s.checkpoint()
	s.retireAll()

	bodies := other.Bodies([]tracker.Message{{Seq: 1}})
	other.aside[0](s.ctx)()
	if bodies = append(bodies, other.Bodies([]tracker.Message{{Seq: 1}})...); len(bodies) > 0 || !other.Doubtful() {
		t.Fatalf("got %+v", bodies)
	}
}

func TestNoPageOfAFileIsStoredBeforeItsFirst(t *testing.T) {
	s := newScript(t)
	pages, err := s.js.Conn().SubscribeSync(s.names.InPartition(0, "*.*.*.0"))
	must(t, err)
	for range 30 {
		s.schedule(4, 3<<10)
		s.checkpoint()
	}
	must(t, s.js.Conn().Flush())
	count, _, err := pages.Pending()
	must(t, err)
	begun := map[string]bool{}
	for range count {
		msg, err := pages.NextMsg(0)
		must(t, err)
		tokens := strings.Split(msg.Subject, ".")
		file := tokens[2] + tokens[3]
		if begun[file] = begun[file] || tokens[4] == "0"; !begun[file] {
			t.Fatalf("%s came before the first page", msg.Subject)
		}
	}
	if len(begun) < 60 {
		t.Fatalf("only %d files were seen", len(begun))
	}
}

func TestAPageWithFewerEndingsThanItShouldHaveIsNamed(t *testing.T) {
	s := newScript(t)
	first := s.schedule(2, 10)
	s.cancel(first)
	s.cancel(first + 1)
	s.checkpoint()
	page := jetstream.Page{File: s.history[0].File}
	must(t, s.store.Index.Put(s.ctx, page, codec.EncodeEndings([]tracker.Ending{{Subject: "a", Seq: first, State: tracker.Cancelled}})))

	s.restart()
	var findings []string
	s.OnDamage = func(finding string) { findings = append(findings, finding) }
	_, err := s.ReadPast()(s.ctx)
	if must(t, err); len(findings) != 1 || !strings.HasPrefix(findings[0], s.store.Index.Describe(page)+" is corrupt") {
		t.Fatalf("the findings are %q", findings)
	}
}

func TestAPurgeOfTheLogIsToldFromACut(t *testing.T) {
	s := newScript(t)
	findings := func() (all []string) {
		must(t, Begin(s.ctx, s.log, func(finding string) { all = append(all, finding) }))
		return all
	}
	s.schedule(3, 10)
	must(t, s.log.Cut(s.ctx, 2))
	if got := findings(); len(got) != 1 || !strings.Contains(got[0], "purged before its first checkpoint") {
		t.Fatalf("with no checkpoint, the findings are %q", got)
	}
	if s.checkpoint(); findings() != nil {
		t.Fatal("a log that a checkpoint covers was taken for purged")
	}
}
