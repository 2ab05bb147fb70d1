package swap

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// timeoutShare is the part of a step's timeout that overlapping calls may make a message wait: one in timeoutShare.
	timeoutShare = 5
	// reservedShare is the part of a step's slots that overlapping calls leave free: one in reservedShare. Otherwise
	// one subject whose calls hang would take every slot, and hold up all the others.
	reservedShare = 4
)

// overlap decides how many calls a step that waits for the network has under way. Each subject may have one call,
// up to the step's concurrency. A subject may start further calls while the step has fewer than its limit.
//
// The limit follows the service. A service that answers one request at a time makes each call wait for all the
// earlier calls, so a fixed limit would turn its backlog into timeouts.
//
// Call begin before a call, endCall when the processor returns, and finish when its result has been used. It is safe
// for concurrent use.
type overlap struct {
	// maxLimit is the concurrency without the reserved slots.
	maxLimit int
	// target is the longest that a message should wait for its result.
	target time.Duration
	slots  *semaphore.Weighted

	// mu guards the fields below.
	mu       sync.Mutex
	underWay int
	limit    int
}

func newOverlap(concurrency int, timeout time.Duration) *overlap {
	reserved := (concurrency + reservedShare - 1) / reservedShare
	return &overlap{
		maxLimit: concurrency - reserved,
		target:   timeout / timeoutShare,
		slots:    semaphore.NewWeighted(int64(concurrency)),
		limit:    1,
	}
}

// begin waits for a free slot. It returns the number of calls that are under way, with the new call.
func (o *overlap) begin(ctx context.Context) (underWay int, err error) {
	if err := o.slots.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.underWay++
	return o.underWay, nil
}

// endCall frees a slot.
func (o *overlap) endCall() { o.slots.Release(1) }

// hasRoom reports whether a subject that has a call under way may start another.
func (o *overlap) hasRoom() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.underWay < o.limit
}

// finish adjusts the limit by how long a message waited for its result. underWay is what begin returned.
func (o *overlap) finish(underWay int, waited time.Duration) {
	// This many calls would have met the target, if the service answers one at a time.
	affordable := time.Duration(underWay) * o.target / max(waited, 1)
	proven := int(max(min(affordable, time.Duration(min(2*underWay, o.maxLimit))), 1))

	o.mu.Lock()
	defer o.mu.Unlock()
	o.underWay--
	if waited > o.target {
		o.limit = min(o.limit, proven)
	} else {
		o.limit = max(o.limit, proven)
	}
}

// discard is instead of finish, for a call whose result is not needed because its subject was told to wait. The
// call will be made again, so the limit starts over.
func (o *overlap) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.underWay--
	o.limit = 1
}
