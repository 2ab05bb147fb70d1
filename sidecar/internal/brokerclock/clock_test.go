package brokerclock

import (
	"testing"
	"time"
)

func TestTheClockFollowsTheBrokersEitherWay(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		c := New(nil)
		sent := time.Now()
		stamp := c.local(time.Now()) + int64(skew)
		c.Observe(sent, stamp)
		if off, roundTrip := time.Duration(c.offset.Load())-skew, time.Since(sent); off.Abs() > roundTrip || skew == 0 && off != 0 {
			t.Errorf("with a skew of %s the estimate is off by %s, after a round trip of %s", skew, off, roundTrip)
		}
	}
}
