package cancel

import (
	"context"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// It is a storm if cancel records arrive at a rate of stormRecords in each stormWindow, or
	// faster.
	stormWindow  = 20 * time.Millisecond
	stormRecords = 40
	// maxHoldBack is the longest that a storm can delay a cancel record.
	maxHoldBack = 5 * time.Second

	// maxQueueBytes bounds the estimated memory of the queue.
	maxQueueBytes = 32 << 20
	// recordOverheadBytes is the estimated memory of a queued cancel record, without its subject
	// and ID.
	recordOverheadBytes = 128

	// maxBatchRecords is how many cancel records are written at a time.
	maxBatchRecords = 512
)

// recordQueue holds the cancel records that have not been written yet.
//
// Storing a cancel record costs the server more than the cancel itself. So during a storm of
// cancels the queue holds its cancel records back. It does so until the storm is over, the oldest
// cancel record has waited for maxHoldBack, the queue is half full, or somebody calls flush.
//
// Any goroutine may call add, flush and heldBack. The recorder's goroutine calls next, writes the
// batch, and then calls remove.
type recordQueue struct {
	// wake tells the recorder's goroutine to look at the queue again.
	wake wait.Signal

	mu     sync.Mutex
	queued []queuedRecord
	// bytes is the estimated memory of queued.
	bytes int

	// added and written count the cancel records since the start.
	added   uint64
	written uint64
	// flushUpTo is the count that written must reach for the latest call of flush to return.
	flushUpTo uint64
	// progress is closed and replaced each time that a batch has been written.
	progress chan struct{}

	// storm says whether the last window that was measured had a storm.
	storm bool
	// windowStart is when the current window began, and windowCount counts its cancel records.
	windowStart time.Time
	windowCount int
}

// queuedRecord is a cancel record in the queue. partition and logTime are as in Bucket.QueueRecord.
type queuedRecord struct {
	record    Record
	partition int
	logTime   int64
	queuedAt  time.Time
}

func (r *queuedRecord) estimatedBytes() int {
	return recordOverheadBytes + len(r.record.Subject) + len(r.record.ID)
}

func newRecordQueue() *recordQueue {
	return &recordQueue{wake: wait.NewSignal(), progress: make(chan struct{})}
}

// add queues a cancel record. It waits while the queue is full, and gives up if the context ends.
func (q *recordQueue) add(ctx context.Context, r queuedRecord) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.bytes >= maxQueueBytes {
		if ctx.Err() != nil {
			return
		}
		q.waitForProgress(ctx)
	}

	r.queuedAt = time.Now()
	q.queued = append(q.queued, r)
	q.bytes += r.estimatedBytes()
	q.added++
	q.windowCount++
	if len(q.queued) == 1 {
		q.wake.Raise()
	}
}

// flush has the cancel records that are queued written even during a storm, and waits until they
// are.
func (q *recordQueue) flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	goal := q.added
	q.flushUpTo = goal
	q.wake.Raise()
	for q.written < goal {
		if err := ctx.Err(); err != nil {
			return err
		}
		q.waitForProgress(ctx)
	}
	return nil
}

// waitForProgress waits until a batch has been written or the context ends. The caller holds q.mu,
// which is unlocked during the wait.
func (q *recordQueue) waitForProgress(ctx context.Context) {
	progress := q.progress
	q.mu.Unlock()
	defer q.mu.Lock()
	select {
	case <-progress:
	case <-ctx.Done():
	}
}

func (q *recordQueue) heldBack() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.storm && len(q.queued) > 0
}

// next waits for a batch that should be written now, and reports whether a flush is waiting for it.
// The batch stays in the queue until remove is called. next returns nil if the context ends while
// it waits.
func (q *recordQueue) next(ctx context.Context) (batch []queuedRecord, flushing bool) {
	for {
		batch, flushing, heldBack := q.peek()
		if batch != nil {
			return batch, flushing
		}
		// Nothing signals the end of a storm, so look again after the next window.
		var windowEnd <-chan time.Time
		if heldBack {
			windowEnd = time.After(stormWindow)
		}
		select {
		case <-q.wake:
		case <-windowEnd:
		case <-ctx.Done():
			return nil, false
		}
	}
}

// peek is like next, but does not wait. If it returns no batch, the queue is either empty or held
// back.
func (q *recordQueue) peek() (batch []queuedRecord, flushing, heldBack bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.measureStorm()
	if len(q.queued) == 0 {
		return nil, false, false
	}

	flushing = q.written < q.flushUpTo
	canWait := !flushing && q.bytes < maxQueueBytes/2 && time.Since(q.queued[0].queuedAt) < maxHoldBack
	if q.storm && canWait {
		return nil, false, true
	}
	return q.queued[:min(len(q.queued), maxBatchRecords)], flushing, false
}

// measureStorm decides whether there is a storm and starts a new window, if the current window is
// over. The caller holds q.mu.
func (q *recordQueue) measureStorm() {
	elapsed := time.Since(q.windowStart)
	if elapsed < stormWindow {
		return
	}
	// This compares the rates windowCount/elapsed and stormRecords/stormWindow without dividing.
	q.storm = q.windowCount*int(stormWindow) >= stormRecords*int(elapsed)
	q.windowStart = time.Now()
	q.windowCount = 0
}

// remove takes a batch that has been written off the queue, and wakes whoever waits in add or flush.
func (q *recordQueue) remove(batch []queuedRecord) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range batch {
		q.bytes -= batch[i].estimatedBytes()
	}
	q.queued = q.queued[len(batch):]
	if len(q.queued) == 0 {
		// Free the array, which a storm may have made large.
		q.queued = nil
	}
	q.written += uint64(len(batch))
	close(q.progress)
	q.progress = make(chan struct{})
}
