package swap_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// appending returns a step that appends its own name to the body.
func appending(name string) swap.Step {
	process := func(_ context.Context, msg *swap.Message) (bool, error) {
		msg.Body = append(msg.Body, name...)
		return true, nil
	}
	return swap.Step{Name: name, Processor: swap.ProcessorFunc(process)}
}

func chainOf(t *testing.T, steps ...swap.Step) *swap.Chain {
	t.Helper()
	var registry swap.Registry
	if err := registry.Swap(steps...); err != nil {
		t.Fatal(err)
	}
	return registry.Acquire(private.Key{})
}

func TestAnAcquiredChainOutlivesASwap(t *testing.T) {
	var registry swap.Registry
	if err := registry.Swap(appending("a"), appending("b")); err != nil {
		t.Fatal(err)
	}
	acquired := registry.Acquire(private.Key{})
	if err := registry.Swap(appending("c")); err != nil {
		t.Fatal(err)
	}

	var msg swap.Message
	outcome := acquired.Process(t.Context(), &msg, processing.Rules{})
	if outcome.Verdict != processing.Kept || string(msg.Body) != "ab" {
		t.Fatalf("got the body %q and %+v, want the old steps to have kept it as \"ab\"", msg.Body, outcome)
	}
}

func TestSwapWithABadStepChangesNothing(t *testing.T) {
	var registry swap.Registry
	good := appending("a")
	for mistake, steps := range map[string][]swap.Step{
		"no processor":        {{Name: "empty"}},
		"no name":             {appending("")},
		"the same name twice": {good, good},
		"a bad pattern":       {{Name: "a", Processor: good.Processor, Subjects: []string{"a..b"}}},
		"an unknown OnError":  {{Name: "a", Processor: good.Processor, OnError: "ignore"}},
	} {
		err := registry.Swap(steps...)
		if err == nil || registry.Acquire(private.Key{}) != nil {
			t.Errorf("steps with %s were swapped in", mistake)
		}
	}
}

func TestNoStepFiltersOrDefersACommittedMessage(t *testing.T) {
	for name, process := range map[string]swap.ProcessorFunc{
		"filtering": func(context.Context, *swap.Message) (bool, error) {
			return false, nil
		},
		"deferring": func(context.Context, *swap.Message) (bool, error) {
			return false, swap.Defer(time.Now().Add(time.Hour))
		},
	} {
		chain := chainOf(t, swap.Step{Name: name, Processor: process}, appending("b"))
		for _, committed := range []bool{false, true} {
			var msg swap.Message
			outcome := chain.Process(t.Context(), &msg, processing.Rules{Committed: committed})
			kept := outcome.Verdict == processing.Kept
			reachedNextStep := string(msg.Body) == "b"
			if kept != committed || reachedNextStep != committed {
				t.Errorf("%s, committed %v: got %+v and the body %q", name, committed, outcome, msg.Body)
			}
		}
	}
}

func TestAFailedCallIsUndoneAndFollowsOnError(t *testing.T) {
	testEnded := make(chan struct{})
	defer close(testEnded)
	failures := []struct {
		wantText string
		timeout  time.Duration
		fail     func() error
	}{
		{wantText: "two lines", fail: func() error { return errors.New("two\r\nlines") }},
		{wantText: "panic: boom", fail: func() error { panic("boom") }},
		{wantText: "within its timeout of 50ms", timeout: 50 * time.Millisecond, fail: func() error {
			<-testEnded
			return nil
		}},
	}
	verdicts := map[swap.OnError]processing.Verdict{
		"":         processing.Dead,
		swap.Retry: processing.Retrying,
		swap.Pass:  processing.Kept,
	}

	for _, failure := range failures {
		changeThenFail := swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (bool, error) {
			msg.Subject = "elsewhere"
			msg.Body[0] = 'X'
			msg.Header.Set("Half", "done")
			return true, failure.fail()
		})
		for onError, want := range verdicts {
			step := swap.Step{Name: "fragile", Processor: changeThenFail, OnError: onError, Timeout: failure.timeout}
			msg := swap.Message{Subject: "a", Body: []byte("body")}
			outcome := chainOf(t, step).Process(t.Context(), &msg, processing.Rules{})

			unchanged := msg.Subject == "a" && string(msg.Body) == "body" && len(msg.Header) == 0
			if outcome.Verdict != want || !unchanged {
				t.Errorf("%s, OnError %q: got %+v, and the message is %+v", failure.wantText, onError, outcome, msg)
			}
			if want == processing.Kept {
				continue
			}
			text := outcome.Failure.Text
			if !strings.HasPrefix(text, `processor "fragile"`) || !strings.Contains(text, failure.wantText) {
				t.Errorf("got %q, want the step's name and %q", text, failure.wantText)
			}
		}
	}
}
