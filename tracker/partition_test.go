package tracker

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/tracker/internal/history"
)

// testConfig is that of partition 0 of a deployment with the default names.
var testConfig = model.TrackerConfig{Names: defaultNames(), LoadZone: header.LoadZone}

func defaultNames() names.Deployment {
	deployment, err := names.New("", "")
	if err != nil {
		panic(err)
	}
	return deployment
}

// script is a partition whose log a test writes by hand. It is for the rules that the model test leaves
// out, and that take too many steps for a scenario file.
type script struct {
	*Partition
	seq uint64
}

func newScript(settings model.Settings) *script {
	s := &script{Partition: NewPartition(testConfig)}
	s.record(0, model.Record{Claim: &model.Claim{Settings: settings}})
	return s
}

func (s *script) schedule(subject string, due time.Duration) uint64 {
	s.entry(model.Entry{Subject: subject, Due: int64(due), Content: &model.Content{}})
	return s.seq
}

func (s *script) entry(e model.Entry) {
	s.seq++
	e.Seq = s.seq
	s.Apply(&e)
}

func (s *script) record(at time.Duration, r model.Record) *model.Effects {
	s.seq++
	r.Epoch = 1
	r.Barrier = int64(at)
	return s.ApplyRecord(s.seq, int64(at), &r)
}

// round releases what is due, settles all of it with the same outcome, and returns what was released.
func (s *script) round(at time.Duration, limit int, outcome model.Outcome) []model.Message {
	var release, settle model.Record
	for _, batch := range s.DueBatches(int64(at), limit, 1<<20, allQueues) {
		for _, m := range batch.Messages {
			release.Releases = append(release.Releases, model.Release{Seq: m.Seq})
		}
	}
	released := slices.Clone(s.record(at, release).Released)
	for _, m := range released {
		fault := model.NewFault("", "full")
		settle.Settles = append(settle.Settles, model.Settle{Seq: m.Seq, Outcome: outcome, Fault: fault})
	}
	s.record(at, settle)
	return released
}

// release writes a record with a single release.
func (s *script) release(at time.Duration, release model.Release) {
	s.record(at, model.Record{Releases: []model.Release{release}})
}

func (s *script) get(subject string, seq uint64) model.Message {
	m, _ := s.Get(subject, model.DefaultID(seq))
	return m
}

var (
	allQueues  model.QueueFilter
	everything = model.Selector{Subject: func(string) bool { return true }}
)

func TestABacklogDoesNotHoldUpALaterSubject(t *testing.T) {
	s := newScript(longLived)
	for i := range 1000 {
		s.schedule("burst."+strconv.Itoa(i%10), time.Second)
	}
	quiet := s.schedule("quiet", 2*time.Second)
	s.round(3*time.Second, 10, model.Accepted)
	s.round(4*time.Second, 10, model.Accepted)
	if got := s.get("quiet", quiet).State; got != model.Delivered {
		t.Fatalf("after each busy subject was served once, the quiet subject's message is %v", got)
	}
}

func TestARefusingTargetIsProbedWithOneMessageAndBackoff(t *testing.T) {
	s := newScript(longLived)
	for range 20 {
		s.schedule("a", 0)
	}
	s.round(time.Second, 100, model.Refused)
	var delays []time.Duration
	for last := time.Second; len(delays) < 90; {
		next := time.Duration(s.NextReady(allQueues))
		if early := s.DueBatches(int64(next)-1, 100, 1<<20, allQueues); len(early) > 0 {
			t.Fatal("a queue was proposed during its backoff")
		}
		if sent := s.round(next, 100, model.Refused); len(sent) != 1 {
			t.Fatalf("a probe has %d messages", len(sent))
		}
		delays = append(delays, next-last)
		last = next
	}
	if !slices.IsSorted(delays) || delays[0] != 10*time.Millisecond || delays[len(delays)-1] != 30*time.Second {
		t.Fatalf("delays are %v", delays)
	}
	// An election lasts up to 9 s, and the queue must not be waiting long when it ends.
	var refusingFor time.Duration
	for _, delay := range delays {
		if refusingFor < 10*time.Second && delay > 250*time.Millisecond {
			t.Fatalf("after %v of refusals, the delay is %v", refusingFor, delay)
		}
		refusingFor += delay
	}
	var sizes []int
	for s.NextReady(allQueues) != model.Never {
		sizes = append(sizes, len(s.round(time.Duration(s.NextReady(allQueues)), 100, model.Accepted)))
	}
	if want := []int{1, 2, 4, 8, 5}; !slices.Equal(sizes, want) {
		t.Fatalf("the recovery went in batches of %v, want %v", sizes, want)
	}
}

func TestEachMessageGetsItsWholeRetryTime(t *testing.T) {
	s := newScript(model.Settings{History: int64(time.Hour), HistoryLimit: 1 << 20, RetryFor: int64(time.Minute)})
	first, second, later := s.schedule("a", 0), s.schedule("a", 0), s.schedule("a", 50*time.Second)
	s.round(time.Second, 100, model.Refused)
	s.round(55*time.Second, 100, model.Refused)
	if got := s.get("a", first).State; got != model.Pending {
		t.Fatalf("before the retry time is over the message is %v", got)
	}
	s.round(70*time.Second, 100, model.Refused)
	s.round(70*time.Second, 100, model.Refused)
	for _, seq := range []uint64{first, second} {
		if m := s.get("a", seq); m.State != model.Dead || !strings.Contains(m.Fault.Text(), "full") {
			t.Errorf("#%d is %v with %+v, want it dead with the target's reason", seq, m.State, m.Fault)
		}
	}
	if got := s.get("a", later).State; got != model.Pending {
		t.Errorf("the message that came due later is %v", got)
	}
}

func TestHistoryEndsByTimeAndBySize(t *testing.T) {
	s := newScript(model.Settings{History: int64(time.Minute), HistoryLimit: 2 * history.Bytes(len("a"))})
	seqs := []uint64{s.schedule("a", 0), s.schedule("a", 0), s.schedule("a", 0)}
	s.round(time.Second, 100, model.Accepted)
	states := func(at time.Duration) (got []model.State) {
		s.record(at, model.Record{})
		for _, seq := range seqs {
			got = append(got, s.get("a", seq).State)
		}
		return got
	}
	if got := states(time.Minute); !slices.Equal(got, []model.State{0, model.Delivered, model.Delivered}) {
		t.Errorf("with room for two, the history has %v", got)
	}
	if got := states(2 * time.Minute); !slices.Equal(got, []model.State{0, 0, 0}) {
		t.Errorf("after its time the history has %v", got)
	}
}

func TestAResolveOverridesTheLocalTimeZoneDatabase(t *testing.T) {
	s := newScript(longLived)
	s.entry(model.Entry{Subject: "a", Due: int64(time.Hour), Zoned: true, Content: &model.Content{ID: "x"}})
	resolves := s.Resolves(10)
	resolves[0].Due = int64(2 * time.Hour) // as an owner with other rules would have written it
	s.record(0, model.Record{Resolves: resolves})
	if m, _ := s.Get("a", "x"); m.Due != int64(2*time.Hour) || len(s.Resolves(10)) != 0 {
		t.Fatalf("due at %s, with %v unresolved", time.Duration(m.Due), s.Resolves(10))
	}

	s.entry(model.Entry{Subject: "a", Move: "x", Due: int64(3 * time.Hour), Zoned: true})
	stale := s.Resolves(10)
	s.entry(model.Entry{Subject: "a", Move: "x", Due: int64(4 * time.Hour)})
	s.record(0, model.Record{Resolves: stale})
	if m, _ := s.Get("a", "x"); m.Due != int64(4*time.Hour) {
		t.Fatalf("a resolve undid a later move: due at %s", time.Duration(m.Due))
	}
}

func TestABatchStopsAtItsBytes(t *testing.T) {
	s := newScript(longLived)
	for range 10 {
		s.entry(model.Entry{Subject: "a", Content: &model.Content{Size: 1000}})
	}
	if batches := s.DueBatches(0, 100, 2500, allQueues); len(batches) != 1 || len(batches[0].Messages) != 3 {
		t.Fatalf("got %+v, want one batch of 3", batches)
	}
}

func TestADeferralDoesNotStartTheRetryTimeAgain(t *testing.T) {
	s := newScript(model.Settings{History: int64(time.Hour), HistoryLimit: 1 << 20, RetryFor: int64(time.Minute)})
	seq := s.schedule("a", time.Second)
	for at := time.Second; at < 2*time.Minute; at += 20 * time.Second {
		s.release(at, model.Release{Seq: seq, Verdict: model.Defer, Until: int64(at + time.Second)})
		s.release(at+time.Second, model.Release{Seq: seq, Verdict: model.Retry, Fault: &model.Fault{}})
	}
	if m := s.get("a", seq); m.State != model.Dead {
		t.Fatalf("it is %+v", m)
	}
}

func TestFinalStatesThatComeLateAreForgottenAsIfTheyHadBeenThere(t *testing.T) {
	s := newScript(model.Settings{History: int64(time.Minute), HistoryLimit: 1 << 20})
	seq := s.schedule("a", 0)
	s.round(time.Second, 1, model.Accepted)
	head := s.Head()
	finals := slices.Collect(s.FinalStates(0))
	s.Partition = NewRestorer(testConfig, &head, 0).Finish()
	loader := s.NewHistoryLoader()
	loader.Add(0, &finals[0])
	s.record(time.Hour, model.Record{})
	s.AttachHistory(loader)
	if s.get("a", seq).State != 0 {
		t.Fatal("a final state outlived the history")
	}
}

func TestADeferredMessageExpiresFromItsFirstDueTime(t *testing.T) {
	s := newScript(longLived)
	s.entry(model.Entry{Subject: "a", Due: int64(time.Second), Content: &model.Content{Expires: int64(time.Minute)}})
	seq := s.seq
	s.release(time.Second, model.Release{Seq: seq, Verdict: model.Defer, Until: int64(time.Hour)})
	s.round(time.Hour, 10, model.Accepted)
	if s.get("a", seq).State != model.Expired {
		t.Fatalf("it is %+v", s.get("a", seq))
	}
}

func TestAProcessorsFaultIsRetriedWithBackoffForTheWholeRetryTime(t *testing.T) {
	s := newScript(longLived)
	seq, behind := s.schedule("a", time.Second), s.schedule("a", time.Second)
	fail := func(at time.Duration) {
		s.release(at, model.Release{Seq: seq, Verdict: model.Retry, Fault: model.NewFault("", "away")})
	}
	const first = 48 * time.Hour // long after it came due
	fail(first)
	if sent := s.round(first, 10, model.Accepted); len(sent) != 1 || sent[0].Seq != behind {
		t.Fatalf("sent %+v", sent)
	}
	var delays []time.Duration
	for last := first; s.get("a", seq).State == model.Pending; {
		next := time.Duration(s.NextReady(allQueues))
		fail(next)
		delays = append(delays, next-last)
		last = next
	}
	failed := time.Duration(s.Now()) - first
	backedOff := slices.IsSorted(delays) && delays[len(delays)-1] == time.Minute
	if !backedOff || failed < time.Hour || failed > time.Hour+time.Minute {
		t.Fatalf("it was dead after %s, with the delays %v", failed, delays)
	}
}

func TestCheckpointsCanStoreEveryKindOfAction(t *testing.T) {
	if awaitSettle != model.MaxActionKind {
		t.Fatalf("the last kind of action is %d, but model.MaxActionKind is %d", awaitSettle, model.MaxActionKind)
	}
}
