package processor_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/processor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func appending(text string, keep bool) processor.Step {
	return processor.Step{Name: text, Processor: processor.Func(func(_ context.Context, m *processor.Message) (bool, error) {
		m.Body = append(m.Body, text...)
		return keep, nil
	})}
}

func chainOf(t *testing.T, steps ...processor.Step) *processor.Chain {
	t.Helper()
	var registry processor.Registry
	if err := registry.Swap(steps...); err != nil {
		t.Fatal(err)
	}
	return registry.Acquire()
}

func TestAChainThatWasReadOutlivesASwap(t *testing.T) {
	var registry processor.Registry
	_ = registry.Swap(appending("a", true), appending("b", true))
	read := registry.Acquire()
	if err := registry.Swap(appending("c", true)); err != nil {
		t.Fatal(err)
	}
	var m processor.Message
	if outcome := read.Run(t.Context(), &m, processor.Rules{}); outcome.Verdict != processor.Kept || string(m.Body) != "ab" {
		t.Fatalf("it made %q (%+v)", m.Body, outcome)
	}
}

func TestABadChainLeavesTheRunningOne(t *testing.T) {
	var registry processor.Registry
	good := appending("a", true)
	for _, steps := range [][]processor.Step{
		{{Name: "empty"}}, {appending("", true)}, {good, good},
		{{Name: "a", Processor: good.Processor, Subjects: []string{"a..b"}}}, {{Name: "a", Processor: good.Processor, OnError: "ignore"}},
	} {
		if err := registry.Swap(steps...); err == nil || registry.Acquire() != nil {
			t.Errorf("%+v was swapped in", steps)
		}
	}
}

func TestNoStepDropsOrPutsOffACommittedMessage(t *testing.T) {
	deferring := processor.Step{Name: "later", Processor: processor.Func(func(context.Context, *processor.Message) (bool, error) {
		return false, processor.Defer(time.Now().Add(time.Hour))
	})}
	for _, first := range []processor.Step{appending("", false), deferring} {
		first.Name = "first"
		for _, committed := range []bool{false, true} {
			var m processor.Message
			outcome := chainOf(t, first, appending("b", true)).Run(t.Context(), &m, processor.Rules{Committed: committed})
			if (outcome.Verdict == processor.Kept) != committed || (string(m.Body) == "b") != committed {
				t.Errorf("committed %v: %+v as %q", committed, outcome, m.Body)
			}
		}
	}
}

func TestAnErrorAPanicOrATimeoutIsUndoneAndGoesByOnError(t *testing.T) {
	over := make(chan struct{})
	defer close(over)
	for says, fail := range map[string]func() error{
		"two lines":                  func() error { return errors.New("two\r\nlines") },
		"panic: boom":                func() error { panic("boom") },
		"within its timeout of 50ms": func() error { <-over; return nil },
	} {
		for onError, want := range map[processor.OnError]processor.Verdict{"": processor.Killed, processor.Retry: processor.Retrying, processor.Pass: processor.Kept} {
			step := processor.Step{Name: "fragile", OnError: onError, Processor: processor.Func(func(_ context.Context, m *processor.Message) (bool, error) {
				m.Body[0], m.Subject = 'X', "elsewhere"
				m.Header.Set("Half", "done")
				return true, fail()
			})}
			if strings.Contains(says, "timeout") {
				step.Timeout = 50 * time.Millisecond
			}
			m := processor.Message{Subject: "a", Body: []byte("body")}
			outcome := chainOf(t, step).Run(t.Context(), &m, processor.Rules{})
			if outcome.Verdict != want || string(m.Body)+m.Subject != "bodya" || len(m.Header) > 0 {
				t.Errorf("%s, on_error %q: %+v, and the message is %+v", says, onError, outcome, m)
			}
			if want != processor.Kept && !strings.HasPrefix(outcome.Failure.Text, `processor "fragile"`) || want != processor.Kept && !strings.Contains(outcome.Failure.Text, says) {
				t.Errorf("%q lacks %q", outcome.Failure.Text, says)
			}
		}
	}
}
