package wait

import (
	"context"
	"errors"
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
// concurrent use.
type grownTimeouts struct {
	lastError func() error

	mu     sync.Mutex
	byWork map[string]grownTimeout
}

type grownTimeout struct {
	timeout time.Duration
	setAt   time.Time
}

// RememberTimeouts returns a context under which Timeout remembers what has expired. A sidecar calls it once,
// so the memory outlasts its sessions and the parts that retry.
//
// lastError is the connection's. A request that the login may not make is never answered, and neither is one
// that a broken connection has lost. Waiting longer cannot help then, so a timeout does not grow if there was
// a new error during the try.
func RememberTimeouts(ctx context.Context, lastError func() error) context.Context {
	return context.WithValue(ctx, grownKey{}, &grownTimeouts{lastError: lastError, byWork: map[string]grownTimeout{}})
}

// Timeout is like context.WithTimeout, for work that takes longer as the data grows or the server is further
// away. With a fixed timeout, such work would fail at every try. So each time that this timeout expires, the next
// try at the same work gets twice as long. It gets the usual time again once a try has needed no more than that.
//
// work names the work. Work of very different sizes must have different names. Call stop once, when the try has
// ended. Without RememberTimeouts, the timeout is always the usual one.
func Timeout(ctx context.Context, work string, usual time.Duration) (_ context.Context, stop func()) {
	grown, remembers := ctx.Value(grownKey{}).(*grownTimeouts)
	if !remembers {
		return context.WithTimeout(ctx, usual)
	}
	errorBefore := grown.lastError()
	timeout := max(usual, grown.get(work))
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() {
		took := time.Since(started)
		switch {
		case took >= timeout && errors.Is(grown.lastError(), errorBefore):
			grown.set(work, min(2*timeout, MaxTimeout))
		case took < usual && ctx.Err() == nil:
			grown.forget(work)
		}
		cancel()
	}
}

func (g *grownTimeouts) get(work string) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byWork[work].timeout
}

func (g *grownTimeouts) set(work string, timeout time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.byWork, func(_ string, old grownTimeout) bool { return time.Since(old.setAt) > forgetAfter })
	if _, known := g.byWork[work]; known || len(g.byWork) < maxGrown {
		g.byWork[work] = grownTimeout{timeout: timeout, setAt: time.Now()}
	}
}

func (g *grownTimeouts) forget(work string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.byWork, work)
}
