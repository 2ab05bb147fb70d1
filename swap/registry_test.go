package swap_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/swap"
)

func appending(text string, keep bool) swap.Step {
	return swap.Step{Name: text, Processor: swap.ProcessorFunc(func(_ context.Context, m *swap.Message) (bool, error) {
		m.Body = append(m.Body, text...)
		return keep, nil
	})}
}

func TestAChainThatWasReadOutlivesASwap(t *testing.T) {
	var registry swap.Registry
	_, _ = registry.Swap(appending("a", true), appending("b", true))
	read := registry.Chain()
	if version, err := registry.Swap(appending("c", true)); version != 2 || err != nil {
		t.Fatalf("version %d (%v)", version, err)
	}
	var m swap.Message
	if keep, err := read.Run(t.Context(), &m, false); !keep || err != nil || string(m.Body) != "ab" || read.Version() != 1 {
		t.Fatalf("version %d made %q (%v, %v)", read.Version(), m.Body, keep, err)
	}
}

func TestABadChainLeavesTheRunningOne(t *testing.T) {
	var registry swap.Registry
	for _, steps := range [][]swap.Step{{{Name: "empty"}}, {appending("", true)}, {appending("a", true), appending("a", true)}} {
		if _, err := registry.Swap(steps...); err == nil || registry.Chain().Version() != 0 {
			t.Errorf("%+v was swapped in", steps)
		}
	}
}

func TestNoStepDropsACommittedMessage(t *testing.T) {
	var registry swap.Registry
	_, _ = registry.Swap(appending("a", false), appending("b", true))
	for committed, want := range map[bool]string{false: "a", true: "ab"} {
		var m swap.Message
		if keep, _ := registry.Chain().Run(t.Context(), &m, committed); keep != committed || string(m.Body) != want {
			t.Errorf("committed %v: kept %v as %q", committed, keep, m.Body)
		}
	}
}

func TestAPanicIsAnErrorThatNamesTheStep(t *testing.T) {
	var registry swap.Registry
	_, _ = registry.Swap(swap.Step{Name: "fragile", Processor: swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { panic("boom") })})
	if _, err := registry.Chain().Run(t.Context(), &swap.Message{}, false); err == nil || !strings.Contains(err.Error(), `"fragile": panic: boom`) {
		t.Fatalf("got %v", err)
	}
}
