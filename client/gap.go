package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// maxGap is how long calls keep trying while nothing takes their requests.
	maxGap = 2 * time.Second
	// gapPause is the time between those tries.
	gapPause = 50 * time.Millisecond
	// gapMemory is how long a gap is remembered. After that, the sidecars may have come and gone again.
	gapMemory = time.Minute
)

// gap lets calls wait out a short time in which no sidecar takes requests, as at a restart or an
// upgrade. All calls share it, so that in a long outage they fail at once. It is safe for concurrent use.
type gap struct {
	// began is when the first request was turned away, or nil if one has been answered since.
	began atomic.Pointer[time.Time]
}

// pause is called when a request was turned away. It waits a moment and reports true if the request
// should be sent again.
func (g *gap) pause(ctx context.Context) bool {
	began := g.began.Load()
	if began == nil || time.Since(*began) > gapMemory {
		began = new(time.Now())
		g.began.Store(began)
	}
	// A try that met the deadline would report a timeout, which says less than the last error.
	return time.Since(*began) < maxGap && timeLeft(ctx) > 2*gapPause && wait.Sleep(ctx, gapPause)
}

// end is called when a request was not turned away.
func (g *gap) end() { g.began.Store(nil) }

// timeLeft returns the time until the deadline of a context, which must have one.
func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline)
}
