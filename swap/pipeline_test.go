package swap

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// remote is a processor that stands for one which waits for the network.
type remote struct {
	ProcessorFunc
	concurrency int
}

func (r remote) Concurrency() int { return r.concurrency }

func remoteStep(concurrency int, process ProcessorFunc) *step {
	return newStep(Step{Name: "remote", Processor: remote{process, concurrency}}, networkBuiltin)
}

func localStep(process ProcessorFunc) *step {
	return newStep(Step{Name: "local", Processor: process}, localBuiltin)
}

// pause waits on the clock of a synctest bubble.
func pause(ctx context.Context, d time.Duration) (keep bool, err error) {
	select {
	case <-time.After(d):
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func numberOf(msg *Message) int {
	n, _ := strconv.Atoi(msg.ID)
	return n
}

// pass gives a chain count messages on one subject, whose IDs are their numbers from 0.
func pass(ctx context.Context, chain *Chain, count int) (verdicts []processing.Verdict) {
	rules := processing.Rules{Allowed: func(string) *problem.Error { return nil }}
	pipeline := chain.NewPipeline(func(outcome processing.Outcome) { verdicts = append(verdicts, outcome.Verdict) })
	for n := range count {
		if !pipeline.Add(ctx, &Message{Subject: "a", ID: strconv.Itoa(n)}, rules) {
			break
		}
	}
	pipeline.Finish(ctx)
	return verdicts
}

func TestCallsForOneSubjectOverlapUpToThreeQuartersOfTheConcurrency(t *testing.T) {
	for concurrency, want := range map[int]int{1: 1, 8: 6, 64: 48} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var running, most int
			add := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				running += n
				most = max(most, running)
			}
			chain := newChain(0, "", nil, []*step{remoteStep(concurrency, func(ctx context.Context, _ *Message) (bool, error) {
				add(1)
				defer add(-1)
				return pause(ctx, 5*time.Millisecond)
			})})
			pass(t.Context(), chain, 500)
			if most != want {
				t.Errorf("%d calls ran at once, want %d", most, want)
			}
		})
	}
}

func TestAServiceThatAnswersOneAtATimeDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		worker := make(chan struct{}, 1)
		chain := newChain(0, "", nil, []*step{remoteStep(64, func(ctx context.Context, _ *Message) (bool, error) {
			worker <- struct{}{}
			defer func() { <-worker }()
			return pause(ctx, 300*time.Millisecond)
		})})
		// Light traffic is answered quickly, which says nothing about a burst.
		for range 100 {
			pass(t.Context(), chain, 1)
		}
		var subjects sync.WaitGroup
		for range 5 {
			subjects.Go(func() {
				if verdicts := pass(t.Context(), chain, 100); slices.Max(verdicts) != processing.Kept {
					t.Errorf("some calls failed: %v", verdicts)
				}
			})
		}
		subjects.Wait()
	})
}

func TestFewCallsAreWastedOnASubjectThatALaterStepHoldsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := make(chan struct{}, 10_000)
		limited := false
		chain := newChain(0, "", nil, []*step{
			remoteStep(64, func(ctx context.Context, _ *Message) (bool, error) {
				calls <- struct{}{}
				return pause(ctx, time.Millisecond)
			}),
			localStep(func(_ context.Context, msg *Message) (bool, error) {
				if limited && numberOf(msg) > 0 {
					return false, Wait(time.Now())
				}
				return true, nil
			}),
		})
		pass(t.Context(), chain, 500)
		limited = true
		pass(t.Context(), chain, 500)
		before := len(calls)
		pass(t.Context(), chain, 500)
		if made := len(calls) - before; made > 3 {
			t.Errorf("%d calls were made to let one message through", made)
		}
	})
}

// A chain of random steps must give the outcomes that it gives one message at a time, and each local step must see
// its messages in order.
func TestOverlappingCallsChangeNoOutcomeAndNoOrder(t *testing.T) {
	const count = 60
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var steps []*step
			for range 1 + random.IntN(5) {
				steps = append(steps, randomStep(t, random, count))
			}
			chain := newChain(0, "", nil, steps)
			got := pass(t.Context(), chain, count)

			var want []processing.Verdict
			rules := processing.Rules{Allowed: func(string) *problem.Error { return nil }}
			for n := 0; n < count && !slices.Contains(want, processing.Waiting); n++ {
				alone := &Message{Subject: "a", ID: strconv.Itoa(n), Tags: []string{"alone"}}
				want = append(want, chain.Process(t.Context(), alone, rules).Verdict)
			}
			if !slices.Equal(got, want) {
				t.Errorf("seed %d: got %v, want %v", seed, got, want)
			}
			for _, s := range steps {
				if s.overlap != nil && s.overlap.underWay != 0 {
					t.Errorf("seed %d: %d calls are still counted", seed, s.overlap.underWay)
				}
			}
		})
	}
}

// randomStep returns a step whose action and delay depend only on the message's number.
func randomStep(t *testing.T, random *rand.Rand, count int) *step {
	actions := random.Perm(3 * count)
	act := func(msg *Message) (bool, error) {
		switch action := actions[numberOf(msg)]; {
		case action == 0:
			return false, Wait(time.Now())
		case action < 10:
			return false, Defer(time.Now())
		case action < 20:
			return false, errors.New("failed")
		case action < 30:
			return false, nil
		case action < 70:
			msg.Subject = "b"
		}
		return true, nil
	}

	last := -1
	s := localStep(func(_ context.Context, msg *Message) (bool, error) {
		if len(msg.Tags) == 0 && numberOf(msg) <= last {
			t.Errorf("a step got message %s after %d", msg.ID, last)
		}
		last = numberOf(msg)
		return act(msg)
	})
	if random.IntN(2) == 0 {
		s = remoteStep(1+random.IntN(16), func(ctx context.Context, msg *Message) (bool, error) {
			if _, err := pause(ctx, time.Duration(actions[count+numberOf(msg)])*time.Millisecond); err != nil {
				return false, err
			}
			return act(msg)
		})
	}
	if random.IntN(2) == 0 {
		s.subjects = []string{"a"}
	}
	return s
}

func TestOneSubjectWhoseCallsHangHoldsUpNoOther(t *testing.T) {
	for _, concurrency := range []int{2, 3, 64} {
		synctest.Test(t, func(t *testing.T) {
			chain := newChain(0, "", nil, []*step{remoteStep(concurrency, func(ctx context.Context, msg *Message) (bool, error) {
				if msg.Subject == "a" && numberOf(msg) >= 500 {
					return pause(ctx, time.Hour)
				}
				return pause(ctx, time.Millisecond)
			})})
			var hanging sync.WaitGroup
			defer hanging.Wait()
			hanging.Go(func() { pass(t.Context(), chain, 600) })
			time.Sleep(time.Second) // This is the bubble's clock. The quick calls are over, and none has timed out.

			started := time.Now()
			chain.Process(t.Context(), &Message{Subject: "b"}, processing.Rules{})
			if waited := time.Since(started); waited != time.Millisecond {
				t.Errorf("with a concurrency of %d, the other subject took %s", concurrency, waited)
			}
		})
	}
}
