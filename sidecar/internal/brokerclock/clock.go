// Package brokerclock estimates the broker's time, so that an instance knows when to wake up.
//
// The estimate only sets alarms. Whether a message is due is decided by the log's own timestamps. So a
// wrong estimate can make a message late or a round empty, but it never makes a message early.
package brokerclock

import (
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/timewarp"
)

// Clock is the local clock plus an offset that is learned from the broker's timestamps. All times are
// in Unix nanoseconds. It is safe for concurrent use.
type Clock struct {
	// start has a monotonic reading, so a step of the local clock changes nothing.
	start  time.Time
	offset atomic.Int64
	// warp is nil, except under delayertest.
	warp *timewarp.Warp
}

// New returns a clock that agrees with the local one until it observes the broker's.
func New(warp *timewarp.Warp) *Clock { return &Clock{start: time.Now(), warp: warp} }

// Now returns the estimate of the broker's time.
func (c *Clock) Now() int64 {
	if c.warp != nil {
		return c.warp.Shift(time.Now().UnixNano())
	}
	return c.local(time.Now()) + c.offset.Load()
}

// Shift converts a timestamp from the broker to this clock's time. The two differ only after a test
// has moved the clock.
func (c *Clock) Shift(timestamp int64) int64 { return c.warp.Shift(timestamp) }

func (c *Clock) local(t time.Time) int64 { return c.start.UnixNano() + int64(t.Sub(c.start)) }

// Observe takes a timestamp that the broker made between sent and now, and returns how far the
// estimate moved. It moves only as far as the timestamp proves it wrong, so a slow round trip does not
// disturb a good estimate.
func (c *Clock) Observe(sent time.Time, brokerTime int64) (moved time.Duration) {
	lowest := brokerTime - c.local(time.Now())
	highest := brokerTime - c.local(sent)
	old := c.offset.Load()
	offset := min(max(old, lowest), highest)
	c.offset.Store(offset)
	return time.Duration(offset - old)
}
