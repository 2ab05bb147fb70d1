package cancel

import (
	"context"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// A record costs the server more than the cancel itself. So in a storm of cancels the records wait:
// until it is over, for maxDelay, or until they take half of their memory.
const (
	stormWindow  = 20 * time.Millisecond
	stormRecords = 40
	maxDelay     = 5 * time.Second

	maxBacklogBytes = 32 << 20
	recordBytes     = 128 // besides its subject and ID
)

// backlog is the records that are yet to be written.
type backlog struct {
	mu    sync.Mutex
	jobs  []job
	bytes int
	// added and written count jobs. Those up to hurried are waited for.
	added, written, hurried uint64
	// progress is closed and replaced each time some are written.
	progress chan struct{}
	arrived  wait.Signal

	storm    bool
	counting time.Time
	counted  int
}

type job struct {
	Record
	at     Position
	queued time.Time
}

func (j *job) bytes() int { return recordBytes + len(j.Subject) + len(j.ID) }

func newBacklog() *backlog { return &backlog{progress: make(chan struct{}), arrived: wait.NewSignal()} }

// Record queues one. It waits while the queue is full.
func (b *Bucket) Record(ctx context.Context, at Position, record Record) {
	q := b.backlog
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.await(ctx, func() bool { return q.bytes < maxBacklogBytes }) != nil {
		return
	}
	next := job{Record: record, at: at, queued: time.Now()}
	q.jobs, q.bytes, q.added, q.counted = append(q.jobs, next), q.bytes+next.bytes(), q.added+1, q.counted+1
	if len(q.jobs) == 1 {
		q.arrived.Raise()
	}
}

// Flush has all that was queued written at once, and waits for that.
func (b *Bucket) Flush(ctx context.Context) error {
	q := b.backlog
	q.mu.Lock()
	defer q.mu.Unlock()
	all := q.added
	q.hurried = all
	q.arrived.Raise()
	return q.await(ctx, func() bool { return q.written >= all })
}

// InStorm reports whether records are being held back.
func (b *Bucket) InStorm() bool {
	q := b.backlog
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.storm && len(q.jobs) > 0
}

// await is called with the lock held.
func (q *backlog) await(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		progress := q.progress
		q.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		q.mu.Lock()
	}
	return nil
}

// next waits for a batch that should be written now. It returns nil once the context has ended.
func (q *backlog) next(ctx context.Context) (batch []job, hurried bool) {
	for {
		batch, hurried, heldBack := q.peek()
		if batch != nil {
			return batch, hurried
		}
		var again <-chan time.Time
		if heldBack {
			again = time.After(stormWindow)
		}
		select {
		case <-q.arrived:
		case <-again:
		case <-ctx.Done():
			return nil, false
		}
	}
}

func (q *backlog) peek() (batch []job, hurried, heldBack bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if elapsed := time.Since(q.counting); elapsed >= stormWindow {
		q.storm, q.counting, q.counted = q.counted*int(stormWindow) >= stormRecords*int(elapsed), time.Now(), 0
	}
	if len(q.jobs) == 0 {
		return nil, false, false
	}
	hurried = q.written < q.hurried
	if q.storm && !hurried && q.bytes < maxBacklogBytes/2 && time.Since(q.jobs[0].queued) < maxDelay {
		return nil, false, true
	}
	return q.jobs[:min(len(q.jobs), recordBatch)], hurried, false
}

func (q *backlog) done(batch []job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range batch {
		q.bytes -= batch[i].bytes()
	}
	if q.jobs, q.written = q.jobs[len(batch):], q.written+uint64(len(batch)); len(q.jobs) == 0 {
		q.jobs = nil
	}
	close(q.progress)
	q.progress = make(chan struct{})
}
