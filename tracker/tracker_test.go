package tracker

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// script writes a log by hand, for the rules that the reference leaves out.
type script struct {
	*Tracker
	seq uint64
}

func newScript(settings Settings) *script {
	s := &script{Tracker: New()}
	s.record(0, Record{Claim: &Claim{Settings: settings}})
	return s
}

func (s *script) schedule(subject string, due time.Duration) uint64 {
	s.entry(Entry{Subject: subject, Due: int64(due), Content: &Content{}})
	return s.seq
}

func (s *script) entry(e Entry) {
	s.seq++
	e.Seq = s.seq
	s.Apply(&e)
}

func (s *script) record(at time.Duration, r Record) *Effects {
	s.seq++
	r.Epoch, r.Barrier = 1, int64(at)
	return s.ApplyRecord(s.seq, int64(at), &r)
}

// round releases what is due, gives all of it one outcome, and returns what was released.
func (s *script) round(at time.Duration, limit int, outcome Outcome) []Message {
	var release, settle Record
	for _, run := range s.Due(int64(at), limit, 1<<20, idle) {
		for _, m := range run.Messages {
			release.Releases = append(release.Releases, Release{Seq: m.Seq})
		}
	}
	released := slices.Clone(s.record(at, release).Released)
	for _, m := range released {
		settle.Settles = append(settle.Settles, Settle{Seq: m.Seq, Outcome: outcome, Fault: &Fault{Text: "full"}})
	}
	s.record(at, settle)
	return released
}

func (s *script) get(subject string, seq uint64) Message {
	m, _ := s.Get(subject, "#"+strconv.FormatUint(seq, 10))
	return m
}

var (
	idle       Pick
	everything = Selector{Subject: func(string) bool { return true }}
)

func TestABacklogDoesNotHoldUpALaterSubject(t *testing.T) {
	s := newScript(longLived)
	for i := range 1000 {
		s.schedule("burst."+strconv.Itoa(i%10), time.Second)
	}
	quiet := s.schedule("quiet", 2*time.Second)
	s.round(3*time.Second, 10, Accepted)
	s.round(4*time.Second, 10, Accepted)
	if got := s.get("quiet", quiet).State; got != Delivered {
		t.Fatalf("after each busy subject had one turn, the quiet one's message is %v", got)
	}
}

func TestARefusingTargetIsProbedWithOneMessageAndBackoff(t *testing.T) {
	s := newScript(longLived)
	for range 20 {
		s.schedule("a", 0)
	}
	s.round(time.Second, 100, Refused)
	var pauses []time.Duration
	for last := time.Second; len(pauses) < 50; {
		next := time.Duration(s.NextTurn(idle))
		if early := s.Due(int64(next)-1, 100, 1<<20, idle); len(early) > 0 {
			t.Fatal("a parked lane was proposed")
		}
		if sent := s.round(next, 100, Refused); len(sent) != 1 {
			t.Fatalf("a probe has %d messages", len(sent))
		}
		pauses, last = append(pauses, next-last), next
	}
	if !slices.IsSorted(pauses) || pauses[0] != 10*time.Millisecond || pauses[len(pauses)-1] != 30*time.Second {
		t.Fatalf("pauses are %v", pauses)
	}
	var sizes []int
	for s.NextTurn(idle) != Never {
		sizes = append(sizes, len(s.round(time.Duration(s.NextTurn(idle)), 100, Accepted)))
	}
	if want := []int{1, 2, 4, 8, 5}; !slices.Equal(sizes, want) {
		t.Fatalf("the recovery went in batches of %v, want %v", sizes, want)
	}
}

func TestEachMessageGetsItsWholeRetryTime(t *testing.T) {
	s := newScript(Settings{History: int64(time.Hour), HistoryLimit: 1 << 20, RetryFor: int64(time.Minute)})
	first, second, later := s.schedule("a", 0), s.schedule("a", 0), s.schedule("a", 50*time.Second)
	s.round(time.Second, 100, Refused)
	s.round(55*time.Second, 100, Refused)
	if got := s.get("a", first).State; got != Pending {
		t.Fatalf("before the retry time is over the message is %v", got)
	}
	s.round(70*time.Second, 100, Refused)
	s.round(70*time.Second, 100, Refused)
	for _, seq := range []uint64{first, second} {
		if m := s.get("a", seq); m.State != Dead || !strings.Contains(m.Fault.Text, "full") {
			t.Errorf("#%d is %v with %+v, want it dead with the target's reason", seq, m.State, m.Fault)
		}
	}
	if got := s.get("a", later).State; got != Pending {
		t.Errorf("the message that came due later is %v", got)
	}
}

func TestHistoryEndsByTimeAndByWeight(t *testing.T) {
	s := newScript(Settings{History: int64(time.Minute), HistoryLimit: 2 * endingWeight(len("a"))})
	seqs := []uint64{s.schedule("a", 0), s.schedule("a", 0), s.schedule("a", 0)}
	s.round(time.Second, 100, Accepted)
	states := func(at time.Duration) (got []State) {
		s.record(at, Record{})
		for _, seq := range seqs {
			got = append(got, s.get("a", seq).State)
		}
		return got
	}
	if got := states(time.Minute); !slices.Equal(got, []State{0, Delivered, Delivered}) {
		t.Errorf("with room for two, the history has %v", got)
	}
	if got := states(2 * time.Minute); !slices.Equal(got, []State{0, 0, 0}) {
		t.Errorf("after its time the history has %v", got)
	}
}

func TestAResolveOverridesTheLocalTimeZoneDatabase(t *testing.T) {
	s := newScript(longLived)
	s.entry(Entry{Subject: "a", Due: int64(time.Hour), Zoned: true, Content: &Content{ID: "x"}})
	resolves := s.Unpinned(10)
	resolves[0].Due = int64(2 * time.Hour) // as an owner with other rules would have written it
	s.record(0, Record{Resolves: resolves})
	if m, _ := s.Get("a", "x"); m.Due != int64(2*time.Hour) || len(s.Unpinned(10)) != 0 {
		t.Fatalf("due at %s, with %v unpinned", time.Duration(m.Due), s.Unpinned(10))
	}

	s.entry(Entry{Subject: "a", Move: "x", Due: int64(3 * time.Hour), Zoned: true})
	stale := s.Unpinned(10)
	s.entry(Entry{Subject: "a", Move: "x", Due: int64(4 * time.Hour)})
	s.record(0, Record{Resolves: stale})
	if m, _ := s.Get("a", "x"); m.Due != int64(4*time.Hour) {
		t.Fatalf("a resolve undid a later move: due at %s", time.Duration(m.Due))
	}
}

func TestABatchStopsAtItsBytes(t *testing.T) {
	s := newScript(longLived)
	for range 10 {
		s.entry(Entry{Subject: "a", Content: &Content{Size: 1000}})
	}
	if runs := s.Due(0, 100, 2500, idle); len(runs) != 1 || len(runs[0].Messages) != 3 {
		t.Fatalf("got %+v, want one run of 3", runs)
	}
}

func TestADeferralDoesNotStartTheRetryTimeAgain(t *testing.T) {
	s := newScript(Settings{History: int64(time.Hour), HistoryLimit: 1 << 20, RetryFor: int64(time.Minute)})
	seq := s.schedule("a", time.Second)
	for at := time.Second; at < 2*time.Minute; at += 20 * time.Second {
		s.record(at, Record{Releases: []Release{{Seq: seq, Verdict: Defer, Until: int64(at + time.Second)}}})
		s.record(at+time.Second, Record{Releases: []Release{{Seq: seq, Verdict: Retry, Fault: &Fault{}}}})
	}
	if m := s.get("a", seq); m.State != Dead {
		t.Fatalf("it is %+v", m)
	}
}

func TestEndingsThatComeLateAreForgottenAsIfTheyHadBeenThere(t *testing.T) {
	s := newScript(Settings{History: int64(time.Minute), HistoryLimit: 1 << 20})
	seq := s.schedule("a", 0)
	s.round(time.Second, 1, Accepted)
	head, endings := s.Head(), slices.Collect(s.Endings(0))
	s.Tracker = NewBuilder(&head, 0).Tracker()
	past := s.NewPast()
	past.Add(0, &endings[0])
	s.record(time.Hour, Record{})
	if s.TakePast(past); s.get("a", seq).State != 0 {
		t.Fatal("an ending outlived the history")
	}
}

func TestADeferredMessageExpiresFromItsFirstDueTime(t *testing.T) {
	s := newScript(longLived)
	s.entry(Entry{Subject: "a", Due: int64(time.Second), Content: &Content{Expires: int64(time.Minute)}})
	seq := s.seq
	s.record(time.Second, Record{Releases: []Release{{Seq: seq, Verdict: Defer, Until: int64(time.Hour)}}})
	if s.round(time.Hour, 10, Accepted); s.get("a", seq).State != Expired {
		t.Fatalf("it is %+v", s.get("a", seq))
	}
}

func TestAProcessorsFaultIsRetriedWithBackoffForTheWholeRetryTime(t *testing.T) {
	s := newScript(longLived)
	seq, behind := s.schedule("a", time.Second), s.schedule("a", time.Second)
	fail := func(at time.Duration) {
		s.record(at, Record{Releases: []Release{{Seq: seq, Verdict: Retry, Fault: &Fault{Text: "away"}}}})
	}
	const first = 48 * time.Hour // long after it came due
	fail(first)
	if sent := s.round(first, 10, Accepted); len(sent) != 1 || sent[0].Seq != behind {
		t.Fatalf("sent %+v", sent)
	}
	var pauses []time.Duration
	for last := first; s.get("a", seq).State == Pending; {
		next := time.Duration(s.NextTurn(idle))
		fail(next)
		pauses, last = append(pauses, next-last), next
	}
	if failed := time.Duration(s.Now()) - first; !slices.IsSorted(pauses) || pauses[len(pauses)-1] != time.Minute || failed < time.Hour || failed > time.Hour+time.Minute {
		t.Fatalf("it was dead after %s, with the pauses %v", failed, pauses)
	}
}
