package partition

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
)

// This file brings the results of cancels to the bucket, one batch at a time. Only the instance in
// charge of a partition does so. A standby keeps the results until a checkpoint covers them, so none
// is lost when the owner dies.

const (
	// It is a storm if an instance decides stormCancels in each stormWindow, or more.
	stormWindow  = int64(20 * time.Millisecond)
	stormCancels = 40
	// maxHoldBack is the longest that a storm can delay a cancel record.
	maxHoldBack = int64(5 * time.Second)
	// progressInterval is the shortest time between two writes of a partition's progress key.
	progressInterval = int64(time.Second)
)

// cancelWriting is how far a partition has come with its cancel records.
type cancelWriting struct {
	// busy is set while a batch is being written.
	busy bool
	// hurried is set once the records are to be written even during a storm.
	hurried bool
	// recordedUpTo is the log time up to which earlier owners wrote cancel records. It is valid if
	// knowsProgress is set.
	recordedUpTo  int64
	knowsProgress bool
	// progressAt is when the progress key may be written again.
	progressAt int64
}

// writeCancelRecords starts to write the next batch, if there is one. It returns when it must be
// called again at the latest.
func (p *Partition) writeCancelRecords(now int64, inCharge bool) (wake int64) {
	w := &p.cancelWriting
	if !inCharge {
		w.knowsProgress = false
	}
	if !inCharge || w.busy || p.bodies.Cancels().Empty() {
		return model.Never
	}
	batch := p.bodies.NextCancels()
	if !w.hurried && now-batch.Since < maxHoldBack && p.shared.CancelStorm.isRaging(now) {
		return now + stormWindow
	}

	job := cancelJob{
		bucket:        p.shared.CancelRecords,
		partition:     p.number,
		batch:         batch,
		recordedUpTo:  w.recordedUpTo,
		knowsProgress: w.knowsProgress,
		notesProgress: now >= w.progressAt,
	}
	if job.notesProgress {
		w.progressAt = now + progressInterval
	}
	w.busy = true
	p.goroutines.Go(func() { p.events.Put(job.run(p.ctx)) })
	return model.Never
}

func (p *Partition) onCancelsWritten(e cancelsWritten) {
	if e.err != nil {
		if p.ctx.Err() == nil {
			p.fail(e.err)
		}
		return
	}
	w := &p.cancelWriting
	w.busy = false
	w.recordedUpTo = e.recordedUpTo
	w.knowsProgress = true
	p.bodies.Cancels().Written(e.position)
}

// flushCancelRecords waits until the partition has no cancel record left to write, or is lost.
func (p *Partition) flushCancelRecords(ctx context.Context) error {
	return p.await(ctx, func() bool {
		p.cancelWriting.hurried = true
		return p.bodies.Cancels().Empty() || !p.Owns()
	})
}

// cancelJob writes one batch of cancel records, on a goroutine of its own.
type cancelJob struct {
	bucket    *cancel.Bucket
	partition int
	batch     checkpoint.CancelBatch
	// These two are as in cancelWriting.
	recordedUpTo  int64
	knowsProgress bool
	// notesProgress is set if the progress key is to be written too.
	notesProgress bool
}

func (j *cancelJob) run(ctx context.Context) cancelsWritten {
	records, err := j.readWithRetries(ctx)
	if err == nil {
		err = j.bucket.WriteRecords(ctx, records)
	}
	if err == nil && j.notesProgress && len(records) > 0 {
		// The next result may have the same log time, so the records are complete only up to just before it.
		err = j.bucket.SetRecordedUpTo(ctx, j.partition, j.batch.Until-1)
	}
	return cancelsWritten{position: j.batch.Position, recordedUpTo: j.recordedUpTo, err: err}
}

func (j *cancelJob) readWithRetries(ctx context.Context) ([]cancel.Record, error) {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for {
		records, err := j.read(ctx)
		stall.Work{Failure: "cannot read which cancel records are left", Partition: j.partition}.NoteRefusal(ctx, err)
		if err == nil || errors.Is(err, provision.ErrUnusable) || !backoff.Sleep(ctx) {
			return records, err
		}
	}
}

var cancelResults = [...]string{model.NotFound: api.NotFound, model.Done: api.Cancelled, model.TooLate: api.TooLate}

// read returns those of the batch's cancel records that no earlier owner is known to have written.
func (j *cancelJob) read(ctx context.Context) (records []cancel.Record, err error) {
	if !j.knowsProgress {
		j.recordedUpTo, err = j.bucket.RecordedUpTo(ctx, j.partition)
	}
	if err != nil || j.batch.Until <= j.recordedUpTo {
		return nil, err
	}
	results, err := j.batch.Read(ctx)
	for _, result := range results {
		if result.At <= j.recordedUpTo {
			continue
		}
		records = append(records, cancel.Record{
			Subject: result.Subject,
			ID:      result.ID,
			Seq:     result.Seq,
			Result:  cancelResults[result.Result],
			By:      result.By,
			Time:    time.Unix(0, result.At).UTC(),
		})
	}
	return records, err
}

// CancelStorm measures how fast an instance's partitions decide cancels. A cancel record costs the
// server more than its cancel does, so the records wait for a storm to pass. The zero value is ready,
// and is safe for concurrent use.
type CancelStorm struct {
	mu sync.Mutex
	// raging says whether the last window that was measured had a storm.
	raging bool
	// windowStart is when the current window began, and count counts its cancels.
	windowStart int64
	count       int64
}

func (s *CancelStorm) add(cancels int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count += int64(cancels)
}

// isRaging reports whether there is a storm, and starts a new window if the current one is over.
func (s *CancelStorm) isRaging(now int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	elapsed := now - s.windowStart
	if elapsed >= stormWindow || elapsed < 0 {
		s.raging = elapsed > 0 && s.count >= elapsed/(stormWindow/stormCancels)
		s.windowStart = now
		s.count = 0
	}
	return s.raging
}
