package tracker

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/rows"
)

// The model test's logs are too short to fill a chunk of rows or a page of the history. These are longer.

const manyRows = 5 * rows.ScanRows

func TestAQueryTakesShortStepsAndSeesEachMessageThatStays(t *testing.T) {
	s := newScript(model.Settings{History: int64(time.Hour), HistoryLimit: 1 << 30})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range manyRows {
		content := &model.Content{ID: "x", Tags: []string{"red"}}
		s.entry(model.Entry{Subject: strconv.Itoa(i), Due: 1 + random.Int64N(1000), Content: content})
	}
	looked := 0
	countLooks := func(string) bool {
		looked++
		return true
	}
	listing := model.Listing{Limit: manyRows, Selector: model.Selector{Tag: "red", Subject: countLooks}}
	toCancel := slices.DeleteFunc(random.Perm(manyRows), func(i int) bool { return i%4 == 0 })
	for !s.StepListing(&listing) {
		if looked > rows.ScanRows {
			t.Fatalf("one step looked at %d messages", looked)
		}
		count := min(len(toCancel), manyRows/4)
		for _, i := range toCancel[:count] {
			s.entry(model.Entry{Subject: strconv.Itoa(i), CancelIDs: []string{"x"}})
		}
		looked = 0
		toCancel = toCancel[count:]
	}
	seen := map[string]int{}
	for _, m := range listing.Messages {
		seen[m.Subject]++
	}
	for i := range manyRows {
		subject := strconv.Itoa(i)
		m, _ := s.Get(subject, "x")
		stays := i%4 == 0
		listedWrongly := seen[subject] > 1 || stays && seen[subject] == 0
		if (m.State == model.Pending) != stays || m.Seq != uint64(i+2) || listedWrongly {
			t.Fatalf("message %d is %+v, and was listed %d times", i, m, seen[subject])
		}
	}
	if got := stats(s.Partition, 1000); got.Overdue != manyRows/4 {
		t.Fatalf("%d are overdue", got.Overdue)
	}
}

func TestAPageOfAListKeepsNoMoreThanTwiceItsLength(t *testing.T) {
	s := newScript(longLived)
	for i := range manyRows {
		s.schedule("a", time.Duration(manyRows-i))
	}
	page := list(s.Partition, model.Listing{Limit: 10, Selector: everything})
	if len(page) != 10 || page[0].Due != 1 || cap(page) > 40 {
		t.Fatalf("got %d messages, in room for %d, from %+v", len(page), cap(page), page[0])
	}
}

func TestTheFilterSkipsASubjectWithABacklog(t *testing.T) {
	s := newScript(longLived)
	for range 200 {
		s.schedule("burst", time.Second)
	}
	for range 10 {
		s.schedule("quiet", time.Second)
	}
	s.round(2*time.Second, 10, model.Accepted)
	batches := s.LightBatches(int64(3*time.Second), 100, 1<<20, allQueues)
	if len(batches) != 1 || batches[0].Subject != "quiet" {
		t.Fatalf("got %+v", batches)
	}
}
