package main

import (
	"testing"
	"time"
)

// A due time that is an hour off is a little less than that by the time it is shown.
func TestADurationThatRoundsUpTakesTheLargerUnit(t *testing.T) {
	for want, d := range map[string]time.Duration{"1s": time.Second, "1m": time.Minute, "1h": time.Hour, "59m59s": time.Hour - time.Second, "3d": 72 * time.Hour} {
		if got := brief(d - 100*time.Microsecond); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
