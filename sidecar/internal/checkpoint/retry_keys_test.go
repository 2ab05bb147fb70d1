package checkpoint

import (
	"strconv"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

func TestAfterAStartOnlyARepeatedRetryWaitsForTheHistory(t *testing.T) {
	retry := func(n int, attempt uint32) *model.Entry {
		failure := &header.Failure{Attempt: attempt, Due: int64(attempt)}
		return &model.Entry{Subject: "a", Beside: true, Content: &model.Content{ID: strconv.Itoa(n), RetryOf: failure}}
	}
	const ended = 120 // They fill two pages.
	s := newScript(t)
	for n := range ended {
		s.cancel(s.apply(*retry(n, 1)))
	}
	s.apply(*retry(ended, 1))
	s.checkpoint()
	s.pruneAll()
	s.restart()

	if !s.tracker.AwaitsHistory() {
		t.Fatal("the start has read the history")
	}
	for n := range ended + 2 {
		if got, want := s.tracker.NeedsHistory(retry(n, 1)), n < ended; got != want {
			t.Errorf("retry %d needs the history: %t, want %t", n, got, want)
		}
		if s.tracker.NeedsHistory(retry(n, 2)) {
			t.Errorf("the next attempt of retry %d needs the history", n)
		}
	}

	// The history decides how long a retry that ends after the start is remembered.
	cancelling := retry(ended, 1)
	cancelling.CancelIDs = []string{cancelling.Content.ID}
	if !s.tracker.NeedsHistory(cancelling) {
		t.Error("a repeat that cancels its first copy does not need the history")
	}
	s.apply(model.Entry{CancelIDs: cancelling.CancelIDs})
	if !s.tracker.NeedsHistory(retry(ended, 1)) {
		t.Error("the repeat of a retry that has just ended does not need the history")
	}
}
