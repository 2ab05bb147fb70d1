package tracker

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// retry stores one of a few retries, so that many are repeats. Some follow a message that is in flight.
func (p *pair) retry(t *rapid.T) {
	failure := &header.Failure{
		Attempt: rapid.Uint32Range(1, 3).Draw(t, "attempt"),
		Digest:  rapid.Uint32Range(0, 2).Draw(t, "digest"),
		Body:    rapid.Uint32Range(1, 2).Draw(t, "body"),
		Due:     rapid.SampledFrom([]int64{0, int64(origin)}).Draw(t, "failed due"),
	}
	e := model.Entry{
		Subject: someSubject.Draw(t, "subject"),
		Due:     p.clock + tick*rapid.Int64Range(0, 20).Draw(t, "due"),
		Beside:  !rarely(t, "replaces"),
		Content: &model.Content{ID: p.someName(t), Tags: someTags.Draw(t, "tags"), RetryOf: failure},
	}
	if inFlight := p.plain.rowsInFlight(); len(inFlight) > 0 && rapid.Bool().Draw(t, "in flight") {
		row := inFlight[0]
		e.Subject = row.Subject
		e.Content.ID = row.RunID()
		*failure = header.Failure{Attempt: row.Attempt(), Due: row.FirstDue()}
	}
	if rarely(t, "exhausted") {
		e.Fault = &model.Fault{Code: problem.AttemptsExhausted}
	}
	p.entry(t, e)
}

func TestAnIDTakesALimitedNumberOfRetries(t *testing.T) {
	p := NewPartition(testConfig)
	retry := func(n int) *model.Fault {
		entry, _ := p.Admit(&model.RawEntry{Seq: p.Applied() + 1, Time: int64(origin), Target: "a", Header: map[string][]string{
			header.ID:    {"same"},
			header.Retry: {"1h"},
			header.Due:   {fmt.Sprintf("2029-01-01T00:00:00.%09dZ", n)},
		}})
		p.Apply(&entry)
		return entry.Fault
	}
	for n := range maxRetriesPerID {
		if fault := retry(n); fault != nil {
			t.Fatalf("retry %d is refused: %s", n, fault.Text())
		}
	}
	if fault := retry(0); fault != nil {
		t.Errorf("a repeat is refused: %s", fault.Text())
	}
	if fault := retry(maxRetriesPerID); fault == nil || fault.Code != problem.TooManyPending {
		t.Errorf("a retry past the limit has the fault %v", fault)
	}
}
