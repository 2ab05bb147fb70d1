package tracker

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The reference's logs are too short to fill a chunk of rows or a block of endings.

const manyRows = 20 * chunkSlots

func TestAQuestionAboutManyGoesInShortStepsAndSeesEachThatStays(t *testing.T) {
	s, random := newScript(Settings{History: int64(time.Hour), HistoryLimit: 1 << 30}), rand.New(rand.NewPCG(1, 2))
	for i := range manyRows {
		s.entry(Entry{Subject: strconv.Itoa(i), Due: 1 + random.Int64N(1000), Content: &Content{ID: "x", Tags: []string{"red"}}})
	}
	looked := 0
	listing := Listing{Limit: manyRows, Selector: Selector{Tag: "red", Subject: func(string) bool { looked++; return true }}}
	doomed := slices.DeleteFunc(random.Perm(manyRows), func(i int) bool { return i%4 == 0 })
	for !listing.Step(s.Tracker) {
		if looked > scanChunks*chunkSlots {
			t.Fatalf("one step looked at %d messages", looked)
		}
		count := min(len(doomed), manyRows/4)
		for _, i := range doomed[:count] {
			s.entry(Entry{Subject: strconv.Itoa(i), CancelIDs: []string{"x"}})
		}
		looked, doomed = 0, doomed[count:]
	}
	seen := map[string]int{}
	for _, m := range listing.Messages {
		seen[m.Subject]++
	}
	for i := range manyRows {
		subject := strconv.Itoa(i)
		if m, _ := s.Get(subject, "x"); (m.State == Pending) != (i%4 == 0) || m.Seq != uint64(i+2) || seen[subject] > 1 || i%4 == 0 && seen[subject] == 0 {
			t.Fatalf("message %d is %+v, and was listed %d times", i, m, seen[subject])
		}
	}
	if stats := census(s.Tracker, 1000); stats.Overdue != manyRows/4 {
		t.Fatalf("%d are overdue", stats.Overdue)
	}
}

func TestAPageOfAListKeepsNoMoreThanTwiceItsLength(t *testing.T) {
	s := newScript(longLived)
	for i := range manyRows {
		s.schedule("a", time.Duration(manyRows-i))
	}
	page := list(s.Tracker, Listing{Limit: 10, Selector: everything})
	if len(page) != 10 || page[0].Due != 1 || cap(page) > 40 {
		t.Fatalf("got %d messages, in room for %d, from %+v", len(page), cap(page), page[0])
	}
}

func TestOnlyASubjectWithNoBacklogIsFresh(t *testing.T) {
	s := newScript(longLived)
	for range 200 {
		s.schedule("burst", time.Second)
	}
	for range 10 {
		s.schedule("quiet", time.Second)
	}
	s.round(2*time.Second, 10, Accepted)
	if runs := s.Due(int64(3*time.Second), 100, 1<<20, Pick{Fresh: true}); len(runs) != 1 || runs[0].Lane != "quiet" {
		t.Fatalf("got %+v", runs)
	}
}
