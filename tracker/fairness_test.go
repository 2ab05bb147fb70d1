package tracker

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// roundLimit is the size of the rounds in these tests.
const roundLimit = 128

// scheduleMany schedules count messages of a size on each of so many subjects under a first token.
func (s *script) scheduleMany(token string, subjects, count, size int, dueOf func(subject int) time.Duration) {
	for range count {
		for i := range subjects {
			subject := fmt.Sprint(token, ".", i)
			s.entry(model.Entry{Subject: subject, Due: int64(dueOf(i)), Content: &model.Content{Size: size}})
		}
	}
}

func allAt(due time.Duration) func(int) time.Duration { return func(int) time.Duration { return due } }

func countOn(messages []model.Message, subject string) int {
	return len(slices.DeleteFunc(slices.Clone(messages), func(m model.Message) bool { return m.Subject != subject }))
}

func TestLightTrafficLeavesInTheNextRoundWhateverElseIsDue(t *testing.T) {
	const second = time.Second
	for name, c := range map[string]struct {
		load      func(*script)
		lightSize int
	}{
		"a subject for each message": {load: func(s *script) { s.scheduleMany("load", 2000, 1, 0, allAt(second)) }},
		"the same first token":       {load: func(s *script) { s.scheduleMany("light", 2000, 1, 0, allAt(second)) }},
		"many backlogs":              {load: func(s *script) { s.scheduleMany("load", 500, 40, 0, allAt(second)) }},
		"large bodies":               {load: func(s *script) { s.scheduleMany("load", 100, 1, 1<<20, allAt(second)) }},
		"a large light message": {
			load:      func(s *script) { s.scheduleMany("load", 2000, 1, 0, allAt(second)) },
			lightSize: 1 << 20,
		},
		"a burst that comes due just after it": {load: func(s *script) {
			s.scheduleMany("load", 2000, 1, 0, allAt(second))
			s.scheduleMany("load", 4000, 1, 0, allAt(3*second))
		}},
		"a flood that goes on": {load: func(s *script) {
			s.scheduleMany("load", 6000, 1, 0, func(i int) time.Duration { return time.Duration(i) * time.Millisecond / 2 })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(longLived)
			c.load(s)
			count := 1
			if c.lightSize == 0 {
				count = 5
			}
			s.round(2*second, roundLimit, model.Accepted)
			for range count {
				due := int64(3*second - 100*time.Millisecond)
				s.entry(model.Entry{Subject: "light.x", Due: due, Content: &model.Content{Size: c.lightSize}})
			}
			if got := countOn(s.round(3*second, roundLimit, model.Accepted), "light.x"); got != count {
				t.Fatalf("the round has %d of %d light messages", got, count)
			}
		})
	}
}

func TestASubjectThatKeepsUpIsNotTakenForOneOfTheCrowdThatItWasServedWith(t *testing.T) {
	s := newScript(longLived)
	s.scheduleMany("load", 2000, 2, 0, allAt(time.Second))
	s.schedule("light", 2*time.Second-time.Millisecond)
	// This one comes due between the choice of the round and its record.
	s.schedule("light", 2*time.Second+time.Millisecond)
	var release model.Record
	for _, batch := range s.DueBatches(int64(2*time.Second), roundLimit, 1<<20, allQueues) {
		release.Releases = append(release.Releases, model.Release{Seq: batch.Messages[0].Seq})
	}
	s.record(2*time.Second+5*time.Millisecond, release)

	batches := s.LightBatches(int64(3*time.Second), roundLimit, 1<<20, allQueues)
	if len(batches) != 1 || batches[0].Subject != "light" {
		t.Fatalf("the light traffic is %+v", batches)
	}
}

func TestWhatAnOutageHasLeftIsNotLightTraffic(t *testing.T) {
	s := newScript(longLived)
	s.scheduleMany("user", 2000, 1, 0, func(i int) time.Duration { return time.Duration(i+1) * time.Millisecond })
	s.schedule("user.light", time.Minute)
	batches := s.LightBatches(int64(time.Minute), roundLimit, 1<<20, allQueues)
	if len(batches) != 1 || batches[0].Subject != "user.light" {
		t.Fatalf("%d subjects are light traffic", len(batches))
	}
}

func TestAHotSubjectHasWhatLightTrafficLeavesOfARound(t *testing.T) {
	s := newScript(longLived)
	s.scheduleMany("light", 2*fewSubjects, 1, 0, func(i int) time.Duration { return time.Duration(i + 1) })
	s.scheduleMany("hot", 1, 1000, 0, allAt(time.Second))
	if got := len(s.round(time.Second, roundLimit, model.Accepted)); got != roundLimit {
		t.Fatalf("the round has %d messages", got)
	}
}

// Every round serves the subject that has waited longest. So a subject's wait is bounded by the number of
// subjects that were ready before it, whatever comes due later.
func TestNoSubjectStarvesHoweverMuchComesDueAfterIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScript(longLived)
		sizes := rapid.SampledFrom([]int{0, 1000, 100_000, 1 << 20})
		subjects := rapid.IntRange(1, 40).Draw(t, "subjects")
		s.scheduleMany("old", subjects, 1, sizes.Draw(t, "size"), allAt(time.Second))
		limit := rapid.IntRange(1, 32).Draw(t, "limit")

		served := 0
		for round := 0; served < subjects; round++ {
			now := time.Duration(round+2) * time.Second
			dueOf := func(i int) time.Duration { return now - time.Duration(i) }
			flood := rapid.IntRange(0, 40).Draw(t, "flood")
			s.scheduleMany(fmt.Sprint("new", round%3), flood, rapid.IntRange(1, 3).Draw(t, "each"), sizes.Draw(t, "size"), dueOf)

			released := s.round(now, limit, model.Accepted)
			if len(released) > limit || countOn(released, fmt.Sprint("old.", served)) != 1 {
				t.Fatalf("a round of %d has %d messages, and should have that of old.%d", limit, len(released), served)
			}
			for served < subjects && s.queues.Find(fmt.Sprint("old.", served)) == nil {
				served++
			}
		}
	})
}

func TestRefusingSubjectsAreTriedInTurnAndTheLatestSoonest(t *testing.T) {
	const crowd, perRound = 200, 8
	s := newScript(longLived)
	s.scheduleMany("gone", crowd, 1, 0, allAt(time.Second))
	s.round(time.Second, 2*crowd, model.Refused)
	s.schedule("gone.late", 2*time.Second)
	s.release(2*time.Second, model.Release{Seq: s.seq})
	s.record(2*time.Second, model.Record{Settles: []model.Settle{{Seq: s.seq - 1, Outcome: model.Refused}}})
	if due := s.DueBatches(int64(time.Minute), crowd, 1<<20, model.QueueFilter{SkipRefusing: true}); len(due) > 0 {
		t.Fatalf("%d refusing subjects are proposed with the others", len(due))
	}

	tried := map[string]bool{}
	for round := range crowd/(perRound-perRound/recentShare) + 1 {
		now := time.Duration(round+1) * time.Minute
		batches := s.RetryBatches(int64(now), perRound, roundLimit, 1<<20, allQueues)
		var release, settle model.Record
		for _, batch := range batches {
			tried[batch.Subject] = true
			release.Releases = append(release.Releases, model.Release{Seq: batch.Messages[0].Seq})
			settle.Settles = append(settle.Settles, model.Settle{Seq: batch.Messages[0].Seq, Outcome: model.Refused})
		}
		if len(batches) != perRound || !tried["gone.late"] {
			t.Fatalf("round %d has %d subjects, and these have been tried: %v", round, len(batches), tried)
		}
		s.record(now, release)
		s.record(now, settle)
	}
	if len(tried) != crowd+1 {
		t.Fatalf("%d of %d subjects were tried", len(tried), crowd+1)
	}
}
