package sidecar

import (
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/timewarp"
)

// clock guesses the broker's time. It only sets alarms: a wrong guess makes a message late or a
// round empty, never a message early.
type clock struct {
	start  time.Time // monotonic, so that a step of the local clock changes nothing
	offset atomic.Int64
	warp   *timewarp.Warp
}

func newClock(warp *timewarp.Warp) *clock { return &clock{start: time.Now(), warp: warp} }

func (c *clock) now() int64 {
	if c.warp != nil {
		return c.warp.Shift(time.Now().UnixNano())
	}
	return c.local(time.Now()) + c.offset.Load()
}

func (c *clock) local(t time.Time) int64 { return c.start.UnixNano() + int64(t.Sub(c.start)) }

// observe takes a broker's timestamp made between sent and now. The guess moves only as far as
// that proves it wrong, so a slow round trip does not disturb a good guess.
func (c *clock) observe(sent time.Time, brokerTime int64) (moved time.Duration) {
	old := c.offset.Load()
	offset := min(max(old, brokerTime-c.local(time.Now())), brokerTime-c.local(sent))
	c.offset.Store(offset)
	return time.Duration(offset - old)
}
