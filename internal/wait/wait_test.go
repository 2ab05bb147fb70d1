package wait

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBackoffDoublesUpToItsMaximumWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backoff := Backoff{Min: time.Second, Max: 8 * time.Second}
		atMaximum := map[time.Duration]bool{}
		for _, seconds := range []time.Duration{1, 2, 4, 8, 8, 8, 8, 8} {
			longest := seconds * time.Second
			pause := backoff.Next()
			if pause > longest || pause < longest*3/4 {
				t.Errorf("got a pause of %v, want %v or up to a quarter less", pause, longest)
			}
			if longest == backoff.Max {
				atMaximum[pause] = true
			}
			time.Sleep(pause)
		}
		if len(atMaximum) < 2 {
			t.Errorf("every pause at the maximum was the same: %v", atMaximum)
		}

		backoff.Reset()
		if pause := backoff.Next(); pause > backoff.Min {
			t.Errorf("the first pause after Reset is %v", pause)
		}
	})
}
