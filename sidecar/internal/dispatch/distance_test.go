package dispatch

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

func TestARoundGrowsOnlyFarFromTheServerAndAfterALargeRelease(t *testing.T) {
	const far, near = 50 * time.Millisecond, 300 * time.Microsecond
	for name, c := range map[string]struct {
		barriers []time.Duration
		released int
		idle     time.Duration
		want     int
	}{
		"far":                {barriers: []time.Duration{far}, released: RoundMessages, want: 2 * RoundMessages},
		"up to the window":   {barriers: []time.Duration{far}, released: windowCredits, want: windowCredits},
		"near":               {barriers: []time.Duration{near}, released: windowCredits, want: RoundMessages},
		"near, but busy":     {barriers: []time.Duration{far, near, far}, released: windowCredits, want: RoundMessages},
		"a slow processor":   {barriers: []time.Duration{far}, released: 1, want: RoundMessages},
		"long after a burst": {barriers: []time.Duration{far}, released: windowCredits, idle: time.Minute, want: RoundMessages},
	} {
		var sizer roundSizer
		now := time.Now()
		for _, took := range c.barriers {
			sizer.onBarrier(now.Add(-took), now)
		}
		sizer.onReleased(c.released, now)
		if got := sizer.limit(now.Add(c.idle)); got != c.want {
			t.Errorf("%s: a round may have %d messages, want %d", name, got, c.want)
		}
	}
}

func TestALargeRoundTakesOnlyWhatIsFreeInTheWindowAndGivesItBack(t *testing.T) {
	for used, want := range map[int]int{0: windowCredits, 2000: windowCredits - 2000, windowCredits - 1: RoundMessages} {
		window := &Window{used: used}
		share := &windowShare{window: window, wake: wait.NewSignal()}
		share.request()
		if got := share.enlarge(windowCredits); got != want {
			t.Errorf("with %d credits in use, a round may have %d messages, want %d", used, got, want)
		}
		share.returnAllowance()
		if window.used != used {
			t.Errorf("%d credits are never given back", window.used-used)
		}
	}
}

func TestASubjectWithNearlyAWholeWindowUnansweredIsLeftOutOfRounds(t *testing.T) {
	subjects := subjectStates{}
	state := subjects.of("silent")
	for !subjects.heldUp("silent", state.lastAnswer) && state.credits < maxSendingCredits {
		state.credits += RoundMessages
	}
	if state.credits >= maxSendingCredits {
		t.Errorf("one subject has taken %d credits, and holds up its partition", state.credits)
	}
}
