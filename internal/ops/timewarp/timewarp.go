// Package timewarp is the test clock, with which delayertest moves a sidecar's time forward. No flag
// and no public name can reach it.
//
// An embedded server stamps messages with this process's real clock. A Warp shifts each timestamp by
// the jumps that were made before it. The result depends only on the timestamp, so a replay of the
// log sees the same times.
package timewarp

import (
	"context"
	"sort"
	"sync"
	"time"
)

// Quiesce waits until the sidecar has done all that is due, and returns the next due time.
type Quiesce func(ctx context.Context) (nextDue int64, err error)

// Warp is a list of jumps in time. A nil Warp has none. It is safe for concurrent use.
type Warp struct {
	mu      sync.RWMutex
	jumps   []jump
	quiesce Quiesce
}

type jump struct {
	// at is the real time of the jump.
	at int64
	// total is the sum of this jump and all earlier ones.
	total int64
}

// Shift converts a real time, in Unix nanoseconds, to the warped time.
func (w *Warp) Shift(timestamp int64) int64 {
	if w == nil {
		return timestamp
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	return timestamp + w.totalAt(timestamp)
}

func (w *Warp) totalAt(timestamp int64) int64 {
	earlier := sort.Search(len(w.jumps), func(i int) bool { return w.jumps[i].at > timestamp })
	if earlier == 0 {
		return 0
	}
	return w.jumps[earlier-1].total
}

// Jump moves the time forward.
func (w *Warp) Jump(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// The clock is read under the lock. Otherwise a timestamp from after the jump could be shifted
	// without it.
	now := time.Now().UnixNano()
	w.jumps = append(w.jumps, jump{at: now, total: w.totalAt(now) + int64(d)})
}

// Attach sets the function that Quiesce calls. The sidecar attaches one at the start of each session.
func (w *Warp) Attach(quiesce Quiesce) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.quiesce = quiesce
}

// Quiesce waits until the sidecar has done all that is due, and returns the next due time.
func (w *Warp) Quiesce(ctx context.Context) (nextDue int64, err error) {
	w.mu.RLock()
	quiesce := w.quiesce
	w.mu.RUnlock()
	return quiesce(ctx)
}
