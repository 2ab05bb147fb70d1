package display

import (
	"testing"
	"time"
)

// A due time that is an hour away is a little less than an hour away by the time it is shown.
func TestADurationThatRoundsUpTakesTheLargerUnit(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"1s":     time.Second,
		"1m":     time.Minute,
		"1h":     time.Hour,
		"59m59s": time.Hour - time.Second,
		"3d":     72 * time.Hour,
	} {
		if got := Duration(d - 100*time.Microsecond); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
