package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker"
)

// thoroughPruneEvery says how often a prune lists every page, and not only the first page of each file.
const thoroughPruneEvery = 256

// Job is background work of a Checkpointer. It uses nothing that the partition's goroutine changes.
type Job interface {
	// Run does the work, on any goroutine. Give the result to the checkpointer's OnJobDone.
	Run(ctx context.Context) JobResult
}

// JobResult is what came of a Job.
type JobResult struct {
	job Job
	err error
	// checkpoint is the result of a syncJob.
	checkpoint *Checkpoint
	// firstTooNew is the result of a pruneJob.
	firstTooNew int64
	// missing has the files whose missing pages kept a makeRoomJob from truncating the log.
	missing []string
}

func (c *Checkpointer) start(j Job) {
	c.jobRunning = true
	c.startJob(j)
}

// OnJobDone takes the result of a job. logFull is as in Situation. It returns an error only if the
// partition cannot go on. A job that failed in any other way is tried again later.
func (c *Checkpointer) OnJobDone(ctx context.Context, result JobResult, logFull bool) error {
	c.jobRunning = false
	if errors.Is(result.err, ErrReload) || errors.Is(result.err, provision.ErrUnusable) {
		return result.err
	}
	if wait.Closed(ctx.Done()) {
		return nil
	}

	switch j := result.job.(type) {
	case syncJob:
		c.noteJob(ctx, "cannot write or read a checkpoint, so the log keeps growing", result.err)
		c.onSynced(result.checkpoint, result.err)
		c.dropCancelsForRoom()
		if err := c.changeStepSize(logFull); err != nil {
			return err
		}
	case pruneJob:
		c.noteJob(ctx, "cannot delete old checkpoints, so the storage keeps growing", result.err)
		c.onPruned(result.firstTooNew, result.err)
	case makeRoomJob:
		c.noteJob(ctx, "cannot truncate a partition of the log", result.err)
		c.store.markDamaged(result.missing...)
		c.onRoomMade(j, result.err, logFull)
	}
	if result.err != nil {
		c.shared.Logger.Debug("a checkpoint job failed; trying again", "partition", c.partition, "error", result.err)
	}
	return nil
}

// noteJob notes a job's result as work that may stall. Full storage has a problem of its own.
func (c *Checkpointer) noteJob(ctx context.Context, failure string, err error) {
	if !api.IsFull(err) {
		stall.Work{Failure: failure, Partition: c.partition}.NoteRefusal(ctx, err)
	}
}

// History returns the history that the job has read, or nil. Give it to the store's AttachHistory.
func (r JobResult) History() *tracker.HistoryLoader {
	if j, isHistory := r.job.(historyJob); isHistory && r.err == nil {
		return j.load.loader
	}
	return nil
}

// Adopted reports whether the job ended with the store on the newest checkpoint. Bodies that could
// not be found before may be available then.
func (r JobResult) Adopted() bool { return r.checkpoint != nil && r.err == nil }

func (c *Checkpointer) reportProblem(what string, cause error, fix string) {
	previous := c.problem.Set(fmt.Sprintf("%s: %v; %s", what, cause, fix))
	if previous == "" {
		c.shared.Warnings.Warn(what, "partition", c.partition, "error", cause)
	}
}

// historyJob reads the history.
type historyJob struct {
	load historyLoad
	// forLookups is set if the history is about to be searched.
	forLookups bool
}

func (j historyJob) Run(ctx context.Context) JobResult {
	err := j.load.run(ctx)
	if err == nil && j.forLookups {
		j.load.loader.PrepareLookups()
	}
	return JobResult{job: j, err: err}
}

// syncJob writes a snapshot as a checkpoint, or reads the checkpoint of another instance.
type syncJob struct {
	shared   *Shared
	snapshot *PendingSnapshot
}

func (c *Checkpointer) startSync(snapshot *PendingSnapshot) {
	c.start(syncJob{shared: c.shared, snapshot: snapshot})
}

func (j syncJob) Run(ctx context.Context) JobResult {
	checkpoint, err := j.sync(ctx)
	return JobResult{job: j, checkpoint: checkpoint, err: err}
}

func (j syncJob) sync(ctx context.Context) (*Checkpoint, error) {
	if j.snapshot.writes() {
		share := j.shareOfWriting()
		if err := j.shared.Writers.Acquire(ctx, share); err != nil {
			return nil, err
		}
		defer j.shared.Writers.Release(share)
	}
	return j.snapshot.Sync(ctx)
}

// shareOfWriting returns how much of Shared.Writers the checkpoint takes.
func (j syncJob) shareOfWriting() int64 {
	highest := maxWriteBytes
	if j.snapshot.hurried {
		highest /= 2
	}
	if j.shared.Usage.currentPressure() == StorageLow {
		// There may be room for only one large checkpoint. Two would both fail.
		highest = writingBytes
	}
	return int64(min(max(j.snapshot.estimatedBytes(), minWriteBytes), highest))
}

func (c *Checkpointer) onSynced(checkpoint *Checkpoint, err error) {
	now := c.shared.Clock.Now()
	c.pagesFull = api.IsFull(err)
	if c.pagesFull {
		c.compactAt = now + int64(compactPause)
		c.refusedInARow++
	} else {
		c.refusedInARow = 0
	}
	if err != nil {
		c.syncAt = now + int64(c.syncBackoff.Next())
		if c.pagesFull || c.store.Full() {
			c.reportProblem("no checkpoint can be written, so reading the log stops once memory is full", err,
				"give the stream, the account or the server more room")
		}
		return
	}
	c.syncBackoff.Reset()
	c.problem.Clear()
	manifestBefore := c.store.base.newestSeen
	c.store.Adopt(checkpoint)
	if c.store.base.newestSeen != manifestBefore {
		c.makeRoomAt = now // The next checkpoint may need the room that this one can free.
	}
	c.pruneAt = min(c.pruneAt, now+int64(c.shared.TrimAfter))
}

// dropCancelsForRoom gives up a large backlog of cancel records, if checkpoints keep being refused for lack of
// room. The first refusal does not count, because it is what makes the sidecar free room.
func (c *Checkpointer) dropCancelsForRoom() {
	if c.refusedInARow > 1 && c.store.cancels.isLarge() {
		c.store.cancels.Written(c.store.tracker.Applied())
		c.shared.OnCancelsDropped()
	}
}

// errTooLarge has the partition loaded again. It then reads the log in small steps, each with a checkpoint that
// lets a little of the log be truncated.
var errTooLarge = fmt.Errorf("there is no room for a checkpoint of all that was read, as if %w", ErrReload)

// changeStepSize tries the other size of checkpoint, if this one keeps being refused. The first refusals do not
// count, because they are what makes the sidecar free room.
func (c *Checkpointer) changeStepSize(logFull bool) error {
	const refusalsThatFreeRoom = 3
	canDeliver := !c.store.Full() && !logFull
	if c.refusedInARow <= refusalsThatFreeRoom || canDeliver {
		return nil
	}
	c.refusedInARow = 0
	if c.store.cramped {
		// Not even a small checkpoint fits. With more memory, the partition may get to the end of the log without one.
		c.store.cramped = false
		return nil
	}
	if c.store.recentSize() <= 2*crampedRecent {
		return nil
	}
	c.shared.Usage.cramped.Store(true)
	return errTooLarge
}

// pruneJob frees what a checkpoint made needless at least TrimAfter ago.
type pruneJob struct {
	shared    *Shared
	partition int
	thorough  bool
}

func (c *Checkpointer) startPrune() {
	c.start(pruneJob{shared: c.shared, partition: c.partition, thorough: c.prunes%thoroughPruneEvery == 0})
	c.prunes++
}

func (j pruneJob) Run(ctx context.Context) JobResult {
	clock := j.shared.Clock
	storedBy := clock.Now() - int64(j.shared.TrimAfter)
	oldEnough := func(timestamp int64) bool { return clock.Shift(timestamp) <= storedBy }
	firstTooNew, err := j.shared.Streams.prune(ctx, j.partition, j.thorough, oldEnough)
	return JobResult{job: j, firstTooNew: firstTooNew, err: err}
}

func (c *Checkpointer) onPruned(firstTooNew int64, err error) {
	c.shared.Truncator.request()
	now := c.shared.Clock.Now()
	trimAfter := int64(c.shared.TrimAfter)
	switch {
	case err != nil:
		c.pruneAt = now + c.interval
	case firstTooNew == 0:
		c.pruneAt = model.Never // The next checkpoint sets it again.
	default:
		// The second bound makes one prune serve several checkpoints.
		c.pruneAt = max(c.shared.Clock.Shift(firstTooNew)+trimAfter, now+trimAfter/5)
	}
}

// makeRoomJob frees all that it can now. It does not wait for checkpoints to age, or for the other
// partitions to catch up.
type makeRoomJob struct {
	streams   Streams
	partition int
	// manifest is the sequence of the newest manifest that the store has seen.
	manifest   uint64
	pagesFull  bool
	emptyFiles []string
}

func (c *Checkpointer) startMakeRoom() {
	c.start(makeRoomJob{
		streams:    c.shared.Streams,
		partition:  c.partition,
		manifest:   c.store.base.newestSeen,
		pagesFull:  c.pagesFull,
		emptyFiles: c.store.emptyFiles(),
	})
}

func (j makeRoomJob) Run(ctx context.Context) JobResult {
	var reclaimErr error
	if j.pagesFull {
		reclaimErr = j.streams.reclaim(ctx, j.partition, j.emptyFiles)
	}
	anyAge := func(int64) bool { return true }
	if _, err := j.streams.prune(ctx, j.partition, j.pagesFull, anyAge); err != nil {
		return JobResult{job: j, err: err}
	}
	missing, err := j.streams.truncatePartition(ctx, j.partition, j.emptyFiles)
	return JobResult{job: j, missing: missing, err: errors.Join(reclaimErr, err)}
}

func (c *Checkpointer) onRoomMade(j makeRoomJob, err error, logFull bool) {
	c.shared.Truncator.request()
	c.makeRoomAt = c.shared.Clock.Now() + int64(jobPause)
	if j.pagesFull {
		// Making room once for each try at a checkpoint is enough.
		c.makeRoomAt = max(c.makeRoomAt, c.syncAt+int64(jobPause))
	}
	switch {
	case err == nil && !j.pagesFull:
		c.roomMadeUpTo = j.manifest
		c.problem.Clear()
	case logFull && errors.Is(err, streams.ErrReaderBehind):
		c.reportProblem("no room can be made in the log", err,
			"check that every instance is running, or stop the one that is stuck")
	}
}
