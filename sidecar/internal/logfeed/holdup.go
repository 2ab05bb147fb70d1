package logfeed

import (
	"sync"
	"time"
)

const (
	// A feed is slow once its reader has waited for it for maxHoldUp. A quarter of the time that passes is
	// forgiven, so the short waits of a busy partition do not add up.
	maxHoldUp    = 60 * time.Millisecond
	forgivenPart = 4
	// staysSlow is how long a feed counts as slow after the last such wait.
	staysSlow = time.Second
)

// holdUp measures how long a feed keeps its readers waiting. It is safe for concurrent use.
type holdUp struct {
	mu sync.Mutex
	// total is the waiting that had not been forgiven at the time countedAt.
	total     time.Duration
	countedAt time.Time
	// waitingSince is zero unless a reader is waiting.
	waitingSince time.Time
	slowUntil    time.Time
}

// begin notes that a reader starts to wait. It returns how long that wait can last before the feed is slow.
func (h *holdUp) begin(now time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total = max(h.total-now.Sub(h.countedAt)/forgivenPart, 0)
	h.waitingSince = now
	return maxHoldUp - h.total
}

// end notes that the wait is over.
func (h *holdUp) end(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total = min(h.total+now.Sub(h.waitingSince), maxHoldUp)
	if h.total == maxHoldUp {
		h.slowUntil = now.Add(staysSlow)
	}
	h.countedAt = now
	h.waitingSince = time.Time{}
}

// isSlow reports whether the feed is slow. A feed that is still full after a long wait stays slow, even if its
// reader now waits for another feed.
func (h *holdUp) isSlow(now time.Time, isFull bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Before(h.slowUntil) || isFull && h.total == maxHoldUp {
		return true
	}
	return !h.waitingSince.IsZero() && h.total+now.Sub(h.waitingSince) >= maxHoldUp
}
