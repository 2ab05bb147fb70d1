package partition

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// makingRoomTakes is how long a full log may refuse a record before that is a problem. The first refusals are what
// makes the sidecar free room.
const makingRoomTakes = 2 * time.Second

// recordWriter writes a partition's records to the log, one at a time. It belongs to the partition's
// goroutine, except for problem.
//
// Each record names the record that it must follow, and the server refuses it otherwise. That is the
// fence, and it also makes it safe to write a record again. The first attempt asks for no
// acknowledgement, because reading the record back proves that it was stored. If that takes too long,
// another goroutine retries with acknowledgements until some record has taken the place.
type recordWriter struct {
	log       *jetstream.Log
	partition int
	// lastRecord returns the sequence of the last record that the tracker has applied.
	lastRecord func() uint64
	clock      *brokerclock.Clock
	warnings   *health.Warnings
	goroutines Goroutines
	events     *wait.Queue[event]

	// amendment, if set, is a claim with new settings, which goes into every record until it is in force.
	amendment *model.Claim
	// removesCancelled is set if the next record is to remove some cancelled rows.
	removesCancelled bool
	// pending is nil unless a record is on its way.
	pending *pendingRecord
	// logFull is set while the log refuses that record for lack of room.
	logFull bool
	problem health.Problem
}

type pendingRecord struct {
	// after is the sequence of the record that this one must follow.
	after   uint64
	encoded []byte
	// retryAt is when to stop trusting that the first attempt got through.
	retryAt int64
	// stopRetrying is set once the retries have started.
	stopRetrying context.CancelFunc
	// firstRefused is zero until a retry has failed.
	firstRefused time.Time
}

// MaxBytes implements dispatch.RecordWriter.
func (w *recordWriter) MaxBytes() int {
	if w.amendment == nil {
		return w.log.MaxRecordBytes()
	}
	return w.log.MaxRecordBytes() - len(codec.EncodeRecord(&model.Record{Claim: w.amendment}))
}

// Write starts to write a record. Do not call it while the writer is busy.
func (w *recordWriter) Write(record *model.Record) {
	if w.amendment != nil {
		record.Claim = w.amendment
	}
	record.RemovesCancelled = w.removesCancelled
	w.removesCancelled = false
	r := &pendingRecord{after: w.lastRecord(), encoded: codec.EncodeRecord(record)}
	now := w.clock.Now()
	timeout := w.log.AppendNoAck(w.partition, r.after, r.encoded)
	r.retryAt = now + int64(timeout)
	w.pending = r
}

func (w *recordWriter) busy() bool { return w.pending != nil }

// retryIfOverdue starts the retries of a record that is slow to come back. It returns when it must be
// called again.
func (w *recordWriter) retryIfOverdue(ctx context.Context) (wake int64) {
	r := w.pending
	if r == nil || r.stopRetrying != nil {
		return model.Never
	}
	if w.clock.Now() < r.retryAt {
		return r.retryAt
	}
	ctx, r.stopRetrying = context.WithCancel(ctx)
	onRefused := func(cause error) { w.events.Put(recordRefused{record: r, cause: stall.Explain(ctx, cause)}) }
	w.goroutines.Go(func() {
		if err := w.log.AppendWithAck(ctx, w.partition, r.after, r.encoded, onRefused); err != nil {
			w.events.Put(logChanged{cause: err})
		}
	})
	return model.Never
}

// onRefused takes the failure of one retry.
func (w *recordWriter) onRefused(r *pendingRecord, cause error) {
	if w.pending != r {
		return
	}
	w.logFull = api.IsFull(cause)
	if r.firstRefused.IsZero() {
		r.firstRefused = time.Now()
	}
	if w.logFull && time.Since(r.firstRefused) < makingRoomTakes {
		return
	}
	previous := w.problem.Set(fmt.Sprintf("deliveries are paused: cannot write to stream %s: %v", w.log.Name(), cause))
	if previous == "" {
		w.warnings.Warn("deliveries are paused: cannot write to the log; trying again", "partition", w.partition, "error", cause)
	}
}

// onRecordRead is called for every record in the log. Whoever wrote that record, it has taken the
// pending record's place.
func (w *recordWriter) onRecordRead() {
	if w.pending != nil && w.pending.stopRetrying != nil {
		w.pending.stopRetrying()
		w.problem.Clear()
	}
	w.pending = nil
	w.logFull = false
}
