package cancel

import (
	"sync"
	"time"
)

const (
	// minRecordsInFlight and maxRecordsInFlight bound a recordWindow.
	minRecordsInFlight = 8
	maxRecordsInFlight = 512
	// maxQueueing is how long cancel records may queue in the server. A barrier shares their connection
	// and their stream, so it waits about as long.
	maxQueueing = 20 * time.Millisecond
)

// recordWindow decides how many cancel records an instance may have on their way. It grows while the
// server keeps up, and shrinks when the records queue there. It is safe for concurrent use, and its zero
// value is the smallest window.
type recordWindow struct {
	mu sync.Mutex
	// extra is how far the window is above minRecordsInFlight.
	extra int
	// fastest is about how long a write takes when nothing is ahead of it.
	fastest time.Duration
}

func (w *recordWindow) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return minRecordsInFlight + w.extra
}

// observe takes the time in which the server answered a batch of records.
func (w *recordWindow) observe(records int, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// The smallest window starts the measurement again, because the server may have moved further away.
	if took < w.fastest || w.extra == 0 {
		w.fastest = took
	}
	if took > w.fastest+maxQueueing {
		w.extra /= 2
	} else {
		w.extra = min(w.extra+records/4, maxRecordsInFlight-minRecordsInFlight)
	}
}
