package wait

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// MaxTimeout is as far as a timeout grows. It bounds the wait for a request that was lost in a long outage.
	MaxTimeout = 10 * time.Minute
	// forgetAfter is how long a grown timeout is kept for work that nobody tries again.
	forgetAfter = 2 * MaxTimeout
	// maxGrown bounds the timeouts that are remembered.
	maxGrown = 4096
)

// grownKey is the key of the grownTimeouts in a context.
type grownKey struct{}

// grownTimeouts has the timeout of each piece of work that has outlasted its usual one. It is safe for
// concurrent use. A nil value remembers nothing.
type grownTimeouts struct {
	mu     sync.Mutex
	byWork map[string]grownTimeout
}

type grownTimeout struct {
	timeout time.Duration
	setAt   time.Time
}

// RememberTimeouts returns a context under which Timeout remembers what has expired. A sidecar calls it once,
// so the memory outlasts its sessions and the parts that retry.
func RememberTimeouts(ctx context.Context) context.Context {
	return context.WithValue(ctx, grownKey{}, &grownTimeouts{byWork: map[string]grownTimeout{}})
}

// Timeout is like context.WithTimeout, for work that takes longer as the data grows or the server is further
// away. With a fixed timeout, such work would fail at every try. So each time that this timeout expires, the next
// try at the same work gets twice as long. It gets the usual time again once a try has needed no more than that.
//
// work names the work. Work of very different sizes must have different names. Call stop when the try has ended.
func Timeout(ctx context.Context, work string, usual time.Duration) (_ context.Context, stop func()) {
	grown, _ := ctx.Value(grownKey{}).(*grownTimeouts)
	timeout := max(usual, grown.get(work))
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() {
		took := time.Since(started)
		switch {
		case took >= timeout:
			grown.set(work, min(2*timeout, MaxTimeout))
		case took < usual && ctx.Err() == nil:
			grown.forget(work)
		}
		cancel()
	}
}

func (g *grownTimeouts) get(work string) time.Duration {
	if g == nil {
		return 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byWork[work].timeout
}

func (g *grownTimeouts) set(work string, timeout time.Duration) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.byWork, func(_ string, old grownTimeout) bool { return time.Since(old.setAt) > forgetAfter })
	if _, known := g.byWork[work]; known || len(g.byWork) < maxGrown {
		g.byWork[work] = grownTimeout{timeout: timeout, setAt: time.Now()}
	}
}

func (g *grownTimeouts) forget(work string) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.byWork, work)
}
