package turns

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// run has a round for each offer, until the given time has passed.
func (b *bench) run(s *Share, length time.Duration) {
	for end := b.now + int64(length); b.now < end; {
		offers, wake := s.Poll()
		for _, seq := range slices.Compact(offers) {
			b.round(s, seq)
		}
		if len(offers) == 0 {
			b.now = min(wake, end)
		}
	}
}

func TestAMessageThatNeedsTwoBusyKeysDoesNotStarve(t *testing.T) {
	for name, intervals := range map[string][]time.Duration{
		"the first is slower":  {time.Minute, 3 * time.Second},
		"the second is slower": {3 * time.Second, time.Minute},
		"they are alike":       {time.Minute, time.Minute},
	} {
		b := every(intervals...)
		s := b.join()
		// The turns of the two keys never come at the same time.
		b.round(s, b.add("a", 0, 1))
		b.sleep(time.Second)
		b.round(s, b.add("a", 1, 0))
		both := b.add("a", 0, 0)
		b.round(s, both)
		for other := range uint64(100) {
			b.round(s, b.add("a", 0, 2+other), b.add("a", 2+other, 0))
		}
		b.run(s, 2*time.Minute+10*time.Second)
		if !slices.Contains(b.sent, both) {
			t.Errorf("%s: %d later messages have overtaken it", name, len(b.sent)-2)
		}
		b.drain(s)
		if len(b.sent) != len(b.keys) {
			t.Errorf("%s: %d of %d were sent", name, len(b.sent), len(b.keys))
		}
	}
}

func TestAMessageThatWaitsForASlowKeyKeepsNoTurnOfAFastOne(t *testing.T) {
	b := every(time.Second, time.Hour)
	s := b.join()
	b.round(s, b.add("a", 0, 0), b.add("a", 0, 0))
	other := b.add("a", 0, 1)
	b.round(s, other)
	b.run(s, 2*time.Second)
	if !slices.Equal(b.sent, []uint64{1, other}) {
		t.Errorf("sent %v", b.sent)
	}
}

func TestASubjectThatIsAlwaysLateHoldsEachTurnOnlyBriefly(t *testing.T) {
	b := every(time.Second)
	s := b.join()
	for range 20 {
		b.round(s, b.add("slow", 0))
	}
	for range 10 {
		b.sleep(time.Second)
		offers, lapse := s.Poll()
		if held := time.Duration(lapse - b.now); held > 2*time.Duration(minPatience) {
			t.Fatalf("it holds the turn for %s", held)
		}
		b.now = lapse
		expectOffers(t, s)
		b.round(s, offers...)
	}
}

func TestAMessageKeepsItsPlaceIfItsBatchIsPutBack(t *testing.T) {
	b := every(time.Minute)
	s := b.join()
	b.round(s, b.add("a", 0), b.add("a", 0))
	b.round(s, b.add("b", 0))
	b.sleep(time.Minute)
	expectOffers(t, s, 2)
	pass, _ := b.process(s, 2)
	pass.End(setAside)
	expectOffers(t, s, 2)
}

func TestAMessageThatIsMovedAsItJoinsALaneIsOfferedAgain(t *testing.T) {
	b := every(time.Minute)
	s := b.join()
	b.round(s, b.add("a", 0))
	pass, _ := b.process(s, b.add("a", 0), b.add("a", 0), b.add("a", 0))
	// Message 2 was set aside before, so its move is reported. Both it and message 3 are then set aside.
	s.Forget([]uint64{2})
	strays := pass.End(func(seq uint64, _ int64) bool { return seq == 4 })
	if !slices.Equal(strays, []uint64{2, 3}) {
		t.Errorf("%v are offered again", strays)
	}
}

func TestAKeyGivesNoTurnUntilEveryPartitionHasRegrouped(t *testing.T) {
	b := every(time.Minute)
	earlier, later := b.add("a", 0), b.add("b", 0)
	claimed := b.limiter.ExpectClaim()
	quick := b.join()
	b.round(quick, later)
	slow := b.limiter.Join(wait.NewSignal())
	claimed()
	b.round(slow, earlier)
	expectOffers(t, slow)
	slow.Regrouped(1)
	expectOffers(t, quick)
	expectOffers(t, slow, earlier)
}

func TestAPartitionThatDoesNotRegroupHoldsUpOnlyKeyedLimitsAndOnlyForAWhile(t *testing.T) {
	b := every(time.Minute, time.Minute)
	b.limiter.Join(wait.NewSignal())
	s := b.join()
	b.round(s, b.add("a", 0))
	pass, _ := b.process(s, b.add("b"))
	if hasTurn, _ := pass.Ticket(0).Take(b.rates[1], 0, true); !hasTurn {
		t.Error("a subject has to wait for its own turn")
	}
	expectOffers(t, s)
	b.now += maxRegroupWait
	expectOffers(t, s, 1)
}

func TestClosingAShareWithABacklogGivesUpTheLockOnTheWay(t *testing.T) {
	b := every(time.Minute)
	leaving, staying := b.join(), b.join()
	for range 3 * maxRemovalsAtOnce {
		b.round(leaving, b.add("a", 0))
	}
	last := b.add("b", 0)
	b.round(staying, last)

	// The clock is read each time that the lock is taken.
	locks := 0
	b.limiter.clock = func() int64 {
		locks++
		return b.now
	}
	leaving.Close()
	if locks < 3 {
		t.Errorf("the lock was taken %d times", locks)
	}
	b.sleep(time.Minute)
	expectOffers(t, staying, last)
}
