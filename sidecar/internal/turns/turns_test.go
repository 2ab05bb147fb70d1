package turns

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// bench plays the dispatchers of a limiter, on a clock of its own.
type bench struct {
	now     int64
	rates   []model.Rate
	limiter *Limiter
	// keys has each message's key at each limit.
	keys     map[uint64][]uint64
	subjects map[uint64]string
	// sent lists the messages that have left, and processed counts all passages through the limits.
	sent      []uint64
	processed int
}

func every(intervals ...time.Duration) *bench {
	b := &bench{now: int64(time.Hour), keys: map[uint64][]uint64{}, subjects: map[uint64]string{}}
	for i, interval := range intervals {
		b.rates = append(b.rates, model.Rate{Limit: uint64(i), Interval: int64(interval), Burst: 1})
	}
	b.limiter = NewLimiter(func() int64 { return b.now }, func() (uint64, []model.Rate) { return 1, b.rates })
	return b
}

func (b *bench) join() *Share {
	s := b.limiter.Join(wait.NewSignal())
	s.Regrouped(1)
	return s
}

func (b *bench) sleep(d time.Duration) { b.now += int64(d) }

// add returns a new message.
func (b *bench) add(subject string, keys ...uint64) uint64 {
	seq := uint64(len(b.keys) + 1)
	b.keys[seq] = keys
	b.subjects[seq] = subject
	return seq
}

// process takes one subject's messages through the limits. The release that it returns sends those that have passed.
func (b *bench) process(s *Share, seqs ...uint64) (pass *Pass, release func()) {
	messages := make([]model.Message, len(seqs))
	for i, seq := range seqs {
		messages[i].Seq = seq
	}
	pass = s.Begin(b.subjects[seqs[0]], messages)
	var passed []*Ticket
	for i, seq := range seqs {
		b.processed++
		hasTurn := true
		for limit, key := range b.keys[seq] {
			if hasTurn {
				hasTurn, _ = pass.Ticket(i).Take(b.rates[limit], key, false)
			}
		}
		if hasTurn {
			passed = append(passed, pass.Ticket(i))
		}
	}
	return pass, func() {
		s.Propose(passed)
		s.Spend(b.now, always)
		pass.End(setAside)
		for _, t := range passed {
			b.sent = append(b.sent, t.order.seq)
		}
	}
}

func always(uint64) bool { return true }

func setAside(uint64, int64) bool { return true }

func (b *bench) round(s *Share, seqs ...uint64) {
	_, release := b.process(s, seqs...)
	release()
}

// drain has a round for each offer, until nothing waits.
func (b *bench) drain(s *Share) {
	for {
		offers, wake := s.Poll()
		for _, seq := range slices.Compact(offers) {
			b.round(s, seq)
		}
		if len(offers) == 0 && wake == model.Never {
			return
		}
		if len(offers) == 0 {
			b.now = wake
		}
	}
}

func expectOffers(t *testing.T, s *Share, want ...uint64) {
	t.Helper()
	if got, _ := s.Poll(); !slices.Equal(slices.Compact(got), want) {
		t.Fatalf("offered %v, want %v", got, want)
	}
}

func TestABacklogIsProcessedAFewTimesForEachDelivery(t *testing.T) {
	const count = 500
	for name, test := range map[string]struct {
		keys  func(i uint64) []uint64
		times int
	}{
		"one key":                     {func(uint64) []uint64 { return []uint64{0} }, 2},
		"many keys":                   {func(i uint64) []uint64 { return []uint64{i / 2} }, 2},
		"one key at two limits":       {func(uint64) []uint64 { return []uint64{0, 0} }, 3},
		"own keys, then a shared one": {func(i uint64) []uint64 { return []uint64{i % 7, 0} }, 3},
		"a shared key, then own ones": {func(i uint64) []uint64 { return []uint64{0, i % 7} }, 3},
	} {
		b := every(3*time.Second, 4100*time.Millisecond)
		s := b.join()
		for i := range uint64(count) {
			b.round(s, b.add("a", test.keys(i)...))
		}
		b.drain(s)
		if len(b.sent) != count || b.processed > test.times*count {
			t.Errorf("%s: %d were sent, and %d processed", name, len(b.sent), b.processed)
		}
		last := map[string]uint64{}
		for _, seq := range b.sent {
			keys := fmt.Sprint(b.keys[seq])
			if seq < last[keys] {
				t.Fatalf("%s: %d has overtaken %d", name, last[keys], seq)
			}
			last[keys] = seq
		}
		if left := len(s.lanes) + len(s.waiters) + s.alarms.Len() + b.limiter.lines.Len(); left > 0 {
			t.Errorf("%s: %d things are left", name, left)
		}
	}
}

func TestAHighRateIsReachedEvenIfEveryRoundIsLate(t *testing.T) {
	b := every(time.Millisecond)
	s := b.join()
	for range 1200 {
		b.round(s, b.add("a", 0))
	}
	for start := b.now; b.now-start < int64(time.Second); {
		offers, _ := s.Poll()
		release := func() {}
		if len(offers) > 0 {
			_, release = b.process(s, offers...)
		}
		b.sleep(7 * time.Millisecond)
		release()
		if allowed := 1 + int((b.now-start)/int64(time.Millisecond)); len(b.sent) > allowed {
			t.Fatalf("%d messages left in %s", len(b.sent), time.Duration(b.now-start))
		}
	}
	if len(b.sent) < 990 {
		t.Errorf("only %d messages left in a second", len(b.sent))
	}
}

func TestATurnThatIsNotSpentGoesToTheNextInLine(t *testing.T) {
	ways := []string{"dropped by a processor", "batch put back", "cancelled late", "owner stops", "refused"}
	for _, how := range ways {
		t.Run(strings.ReplaceAll(how, " ", "_"), func(t *testing.T) {
			b := every(time.Hour)
			first, second := b.join(), b.join()
			pass, release := b.process(first, b.add("a", 0))
			waiting := b.add("b", 0)
			b.round(second, waiting)
			expectOffers(t, second)

			switch how {
			case "dropped by a processor":
				pass.Ticket(0).GiveBack()
			case "batch put back":
				pass.End(setAside)
			case "cancelled late":
				first.Propose([]*Ticket{pass.Ticket(0)})
				first.Spend(b.now, func(uint64) bool { return false })
				pass.End(setAside)
			case "owner stops":
				first.Close()
			case "refused":
				release()
				expectOffers(t, second)
				b.limiter.Refund(pass.Ticket(0).Refunds())
			}
			expectOffers(t, second, waiting)
		})
	}
}

func TestASubjectThatDoesNotComeForItsTurnHoldsUpNoOther(t *testing.T) {
	b := every(time.Minute)
	s := b.join()
	b.round(s, b.add("stuck", 0), b.add("stuck", 0), b.add("stuck", 0))
	b.round(s, b.add("paused", 0))
	b.round(s, b.add("other", 0), b.add("other", 0))
	b.sleep(time.Minute)
	expectOffers(t, s, 2)
	b.now += minPatience
	expectOffers(t, s, 4)
	s.Decline("paused")
	expectOffers(t, s, 5)
	b.round(s, 5)

	// The subject is first again when it comes, and is given more time.
	b.round(s, 2)
	b.sleep(time.Minute)
	expectOffers(t, s, 2)
	b.now += minPatience
	expectOffers(t, s)
}

func TestAMessageDoesNotPassAnEarlierOneThatHasJustBeenOffered(t *testing.T) {
	b := every(time.Second)
	b.rates[0].Burst = 2
	s := b.join()
	b.round(s, b.add("a", 0), b.add("a", 0), b.add("a", 0))
	b.sleep(time.Minute)
	expectOffers(t, s, 3)
	b.round(s, b.add("a", 0)) // This batch was selected before the offer.
	b.round(s, 3)
	b.drain(s)
	if !slices.Equal(b.sent, []uint64{1, 2, 3, 4}) {
		t.Errorf("sent %v", b.sent)
	}
}

func TestAStartingInstanceGivesNoTurnUntilItHasReadItsPartitions(t *testing.T) {
	b := every(time.Minute)
	arrived := b.limiter.Expect()
	s := b.join()
	b.round(s, b.add("a", 1), b.add("a", 2))
	spent := model.Spent{At: b.now, Until: b.now + int64(time.Minute)}
	b.limiter.Learn([]model.SpentKeys{{Rate: b.rates[0], Keys: []model.SpentKey{{Key: 1, Spent: spent}}}})
	arrived()
	expectOffers(t, s, 2)

	// Once it is at work, a further partition stops nothing.
	b.limiter.Expect()
	b.round(s, 2, b.add("a", 3))
	if !slices.Equal(b.sent, []uint64{2, 3}) {
		t.Errorf("sent %v", b.sent)
	}
}

func TestAPartitionThatCannotBeReadHoldsUpTheTurnsOnlyForAWhile(t *testing.T) {
	b := every(time.Minute)
	b.limiter.Expect()
	s := b.join()
	b.round(s, b.add("a", 1))
	b.now += maxStartWait
	expectOffers(t, s, 1)
}

func TestOnlyIdleKeysAreForgotten(t *testing.T) {
	b := every(time.Second)
	s := b.join()
	b.round(s, b.add("a", 0), b.add("a", 0))
	for key := range uint64(5000) {
		b.sleep(10 * time.Millisecond)
		b.round(s, b.add("b", 1+key))
	}
	keys := b.limiter.limits[0].keys
	if len(keys) > 1300 || keys[0] == nil {
		t.Errorf("%d keys are kept, and the one that has a line is %v", len(keys), keys[0])
	}
}

func TestAMessageThatIsSentAgainDoesNotWaitButBeginsItsTurnAnew(t *testing.T) {
	b := every(time.Minute)
	s := b.join()
	b.round(s, b.add("a", 0), b.add("a", 0))
	b.sleep(30 * time.Second)
	pass := s.Begin("a", []model.Message{{Seq: 1, MaybeSent: true}})
	if hasTurn, _ := pass.Ticket(0).Take(b.rates[0], 0, false); !hasTurn || pass.CountInTime(1) != 1 {
		t.Fatal("it has to wait")
	}
	s.Propose([]*Ticket{pass.Ticket(0)})
	s.Spend(b.now, always)
	pass.End(setAside)
	if _, wake := s.Poll(); wake != b.now+int64(time.Minute) {
		t.Errorf("the next turn is in %s", time.Duration(wake-b.now))
	}
}

func TestAReplayedRefundDoesNotUndoALaterSpend(t *testing.T) {
	b := every(time.Minute)
	later := model.SpentKey{Spent: model.Spent{At: b.now, Until: b.now + int64(time.Minute)}}
	b.limiter.Learn([]model.SpentKeys{{Rate: b.rates[0], Keys: []model.SpentKey{later}}})
	b.limiter.LearnRefunds([]model.Refund{{At: b.now - 1}})
	b.sleep(time.Second)
	b.round(b.join(), b.add("a", 0))
	if len(b.sent) > 0 {
		t.Error("the message got a turn")
	}
}

func TestAReservedTurnIsNotReleasedIfTheClockProvesToHaveBeenAhead(t *testing.T) {
	b := every(time.Minute)
	s := b.join()
	b.round(s, b.add("a", 0))
	b.sleep(time.Minute)
	pass, _ := b.process(s, b.add("a", 1), b.add("a", 0))
	b.sleep(-time.Second)
	if count := pass.CountInTime(2); count != 1 {
		t.Errorf("%d are in time", count)
	}
}
