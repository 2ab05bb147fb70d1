package checkpoint

import (
	"errors"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// script drives one body store by hand. Its log has only the messages that checkpoints refer to.
type script struct {
	*fixture
	*BodyStore
	t    *testing.T
	held heldFetches
}

func newScript(t *testing.T) *script {
	s := &script{fixture: newFixture(t, connect(t), 1), t: t}
	s.restart()
	return s
}

func (s *script) restart() {
	s.BodyStore = s.fixture.load(s.t, &s.held)
	s.sizes = sizes{recent: 1 << 20, segment: 1 << 20, page: 4 << 10, merged: 16 << 10, mergeBudget: 1 << 20, historyPage: 50}
}

func (s *script) apply(e model.Entry) uint64 {
	var timestamp int64
	e.Seq, timestamp = s.publish(s.t, false)
	e.Subject = "a"
	effects := s.tracker.Apply(&e)
	if effects.Kept {
		s.AddBody("", make([]byte, e.Content.Size))
	}
	s.ApplyEffects(timestamp, effects)
	return e.Seq
}

func (s *script) schedule(count, size int) (first uint64) {
	for range count {
		first = s.apply(model.Entry{Content: &model.Content{Size: size}})
	}
	return first - uint64(count-1)
}

func (s *script) cancel(seq uint64) {
	s.apply(model.Entry{CancelIDs: []string{(&model.Message{Seq: seq}).Name()}})
}

func (s *script) checkpoint() {
	c, err := s.Snapshot(MergeUsual, -1).Sync(s.ctx)
	must(s.t, err)
	s.Adopt(c)
}

func (s *script) pruneAll() {
	_, err := s.streams.prune(s.ctx, 0, false, func(int64) bool { return true })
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
	s.apply(model.Entry{Move: "#1500", Due: 7})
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
	s.pruneAll()
	if pages := s.stream(s.names.PagesStream()).Msgs; pages > 6 || s.needsMerge() {
		t.Fatalf("%d pages are left", pages)
	}
}

func TestThePagesInMemoryStayWithinTheBudget(t *testing.T) {
	s := newScript(t)
	s.schedule(400, 1000)
	s.checkpoint()
	s.cache.budget.shared = 50 << 10
	all := s.tracker.Upcoming(0, 400)
	for row := range s.tracker.Rows(0, 400) {
		s.Prefetch(all[row.Seq-1:], false)
		for len(s.held) > 0 {
			s.held.runNext(t, s.BodyStore)
		}
		if bodies := s.Bodies([]model.Message{row.Message}); len(bodies) != 1 {
			t.Fatalf("#%d was not fetched ahead", row.Seq)
		}
		if used := s.cache.budget.used.Load(); used > 50<<10 {
			t.Fatalf("the cache holds %d bytes", used)
		}
	}
}

func TestTruncationWaitsForACheckpointToAgeAndForEveryReader(t *testing.T) {
	s := newScript(t)
	s.schedule(5, 1)
	s.checkpoint()
	left := func(wantErr error) uint64 {
		if err := s.streams.truncate(s.ctx, nil); !errors.Is(err, wantErr) {
			t.Fatalf("got %v, want %v", err, wantErr)
		}
		return s.stream(s.log.Name()).Msgs
	}
	if got := left(nil); got != 5 {
		t.Fatalf("%d messages are left before any checkpoint was pruned", got)
	}
	s.pruneAll()
	_, err := s.js.CreateConsumer(s.ctx, s.log.Name(), natsjs.ConsumerConfig{Name: "slow", Description: follow.ConsumerDescription})
	must(t, err)
	if got := left(streams.ErrReaderBehind); got != 5 {
		t.Fatalf("%d messages are left for a reader that has read none", got)
	}
	must(t, s.js.DeleteConsumer(s.ctx, s.log.Name(), "slow"))
	if got := left(nil); got != 1 {
		t.Fatalf("%d messages are left, not just the checkpoint's last", got)
	}
}

// One instance falls back past a checkpoint with a lost page, while another prunes up to that checkpoint.
func TestFallingBackNeverUsesPrunedFiles(t *testing.T) {
	for _, prunedFirst := range []bool{true, false} {
		s := newScript(t)
		s.schedule(3, 10)
		s.checkpoint()
		s.schedule(3, 10)
		s.checkpoint()
		must(t, s.reader.bodies.Delete(s.ctx, s.segments[0].File))
		back, err := Load(s.ctx, StoreConfig{Streams: s.streams, OnDamage: func(string) {}, Budget: NewCacheBudget(1)})
		must(t, err)
		if position, _ := back.Position(); position != 3 {
			t.Fatalf("fell back to %d", position)
		}
		if prunedFirst {
			s.pruneAll()
		}
		_, err = back.Snapshot(MergeNothing, -1).Sync(s.ctx)
		if prunedFirst {
			if !errors.Is(err, ErrReload) {
				t.Fatalf("a checkpoint on pruned files gave %v", err)
			}
			continue
		}
		must(t, err)
		aged := 3
		_, err = s.streams.prune(s.ctx, 0, false, func(int64) bool { aged--; return aged >= 0 })
		must(t, err)
		s.restart()
	}
}

func TestOnlyOneManifestCanFollowAnother(t *testing.T) {
	s := newScript(t)
	s.schedule(1, 1)
	before := s.base.newestSeen
	s.checkpoint()
	if _, err := s.reader.commit(s.ctx, before, &s.base.Manifest); err == nil {
		t.Fatal("a second writer's manifest was stored")
	}
}

func TestNoTruncationTakesTheRecordThatTheFenceNeeds(t *testing.T) {
	s := newScript(t)
	requireLast := func(record uint64) {
		s.pruneAll()
		must(t, s.streams.truncate(s.ctx, nil))
		_, err := s.streams.truncatePartition(s.ctx, 0, nil)
		must(t, err)
		if stored, err := follow.Get(s.ctx, s.js, s.log.Name(), follow.Query{Seq: record}); stored.Seq != record {
			t.Fatalf("the record at %d is gone (%v)", record, err)
		}
	}
	s.schedule(3, 1)
	s.checkpoint()
	record, timestamp := s.publish(t, true)
	requireLast(record)

	s.ApplyEffects(timestamp, s.tracker.ApplyRecord(record, 0, &model.Record{}))
	s.schedule(3, 1)
	s.checkpoint()
	requireLast(record)
}

func TestAPageThatAnotherInstanceHasPrunedIsNotTakenForLost(t *testing.T) {
	s := newScript(t)
	s.schedule(3, 10)
	s.checkpoint()
	other := &script{fixture: s.fixture, t: t}
	other.restart()
	s.schedule(3, 10)
	s.checkpoint()
	s.pruneAll()
	must(t, s.streams.truncate(s.ctx, nil))

	bodies := other.Bodies([]model.Message{{Seq: 1}})
	other.held.runNext(t, other.BodyStore)
	bodies = append(bodies, other.Bodies([]model.Message{{Seq: 1}})...)
	if len(bodies) > 0 || !other.hasMissingPages() {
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
		begun[file] = begun[file] || tokens[4] == "0"
		if !begun[file] {
			t.Fatalf("%s came before the first page", msg.Subject)
		}
	}
	if len(begun) < 60 {
		t.Fatalf("only %d files were seen", len(begun))
	}
}

func TestAPageWithFewerFinalStatesThanItShouldHaveIsNamed(t *testing.T) {
	s := newScript(t)
	first := s.schedule(2, 10)
	s.cancel(first)
	s.cancel(first + 1)
	s.checkpoint()
	page := streams.PageID{File: s.history[0].File}
	must(t, s.reader.index.Put(s.ctx, page, codec.EncodeHistory([]model.FinalState{{Subject: "a", Seq: first, State: model.Cancelled}})))

	s.restart()
	var findings []string
	s.reader.onDamage = func(finding string) { findings = append(findings, finding) }
	must(t, s.loadHistory(s.ctx))
	if len(findings) != 1 || !strings.HasPrefix(findings[0], s.reader.index.Describe(page)+" is corrupt") {
		t.Fatalf("the findings are %q", findings)
	}
}

func TestAPurgeOfTheLogIsToldFromATruncation(t *testing.T) {
	s := newScript(t)
	findings := func() (all []string) {
		must(t, s.streams.Initialize(s.ctx, func(finding string) { all = append(all, finding) }))
		return all
	}
	s.schedule(3, 10)
	must(t, s.log.Truncate(s.ctx, 2))
	if got := findings(); len(got) != 1 || !strings.Contains(got[0], "purged before its first checkpoint") {
		t.Fatalf("with no checkpoint, the findings are %q", got)
	}
	s.checkpoint()
	if findings() != nil {
		t.Fatal("a log that a checkpoint covers was taken for purged")
	}
}
