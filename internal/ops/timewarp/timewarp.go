// Package timewarp lets delayertest move a sidecar's time. It is internal and travels in a context,
// so no flag and no exported name can reach it.
//
// The embedded server stamps messages with this process's clock. A Warp shifts each such stamp by
// the jumps made before it, which is a pure function of the stamp: a replay sees the same times.
package timewarp

import (
	"context"
	"sort"
	"sync"
	"time"
)

// Quiesce returns once the sidecar has done all that is due, with the next due time.
type Quiesce func(ctx context.Context) (nextDue int64, err error)

// Warp is a list of jumps. A nil Warp has none.
type Warp struct {
	mu      sync.RWMutex
	jumps   []jump
	quiesce Quiesce
}

type jump struct{ at, total int64 }

type contextKey struct{}

// With returns a context that carries w.
func With(ctx context.Context, w *Warp) context.Context {
	return context.WithValue(ctx, contextKey{}, w)
}

// From returns the context's Warp, or nil.
func From(ctx context.Context) *Warp {
	w, _ := ctx.Value(contextKey{}).(*Warp)
	return w
}

// Shift maps a real time, in Unix nanoseconds, to the warped one.
func (w *Warp) Shift(stamp int64) int64 {
	if w == nil {
		return stamp
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	return stamp + w.totalAt(stamp)
}

func (w *Warp) totalAt(stamp int64) int64 {
	if n := sort.Search(len(w.jumps), func(i int) bool { return w.jumps[i].at > stamp }); n > 0 {
		return w.jumps[n-1].total
	}
	return 0
}

// Jump moves the time forward.
func (w *Warp) Jump(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Read under the lock, so that no stamp from after the jump has been shifted without it.
	now := time.Now().UnixNano()
	w.jumps = append(w.jumps, jump{at: now, total: w.totalAt(now) + int64(d)})
}

// Attach is called by the sidecar each time it starts to read the log.
func (w *Warp) Attach(quiesce Quiesce) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.quiesce = quiesce
}

// Quiesce calls what the sidecar attached.
func (w *Warp) Quiesce(ctx context.Context) (nextDue int64, err error) {
	w.mu.RLock()
	quiesce := w.quiesce
	w.mu.RUnlock()
	return quiesce(ctx)
}
