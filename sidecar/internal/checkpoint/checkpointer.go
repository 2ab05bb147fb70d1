package checkpoint

import (
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/brokerclock"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

const (
	minInterval = 100 * time.Millisecond
	maxInterval = 10 * time.Second
	// jobPause follows a job that would otherwise be started again at once.
	jobPause = 200 * time.Millisecond
	// writingBytes is about how much all of an instance's checkpoints may be writing at once. A checkpoint
	// counts as at least minWriteBytes and at most maxWriteBytes. So two large ones are written at a time, four
	// that are hurried, or many small ones, which do little but wait for the server.
	writingBytes  = 2 * maxWriteBytes
	minWriteBytes = writingBytes / 128
	maxWriteBytes = 2 << 20
	// hurryLag is how far behind the log a partition must be for its checkpoint to be hurried.
	hurryLag = 20 * time.Millisecond
	// compactPause follows a checkpoint that had no room, so that a smaller one goes first.
	compactPause = time.Second
	// maxPruneDelay is how long pruning waits for a next owner to load. An owner that never arrives
	// must not keep the disk from being freed.
	maxPruneDelay = time.Minute
)

// Interval returns the time between a partition's checkpoints while little is happening.
func Interval(trimAfter time.Duration) time.Duration {
	return min(max(trimAfter/2, minInterval), maxInterval)
}

// Shared is what all of an instance's checkpointers use. Every field is safe for concurrent use.
type Shared struct {
	Streams Streams
	// TrimAfter is how long a checkpoint is kept once a later one exists.
	TrimAfter time.Duration
	Truncator *Truncator
	Usage     *StorageUsage
	Writers   *semaphore.Weighted
	// OnCancelsDropped is called when cancel records are given up, because a checkpoint has no room for them.
	OnCancelsDropped func()
	Clock            *brokerclock.Clock
	Logger           *slog.Logger
	Warnings         *health.Warnings
}

// NewWriters returns the semaphore for Shared.Writers.
func NewWriters() *semaphore.Weighted { return semaphore.NewWeighted(writingBytes) }

// Situation is what a Checkpointer needs to know about its partition at each step.
type Situation struct {
	// InCharge is set if this instance owns the partition, or if no instance does.
	InCharge bool
	Draining bool
	// Moving is set if the partition is to go to another instance.
	Moving bool
	// LogFull is set while the log refuses the partition's record for lack of room.
	LogFull bool
	// RecordRequested is set while the record that Tick asked for has not been read back.
	RecordRequested bool
}

// Checkpointer writes a partition's checkpoints, and frees the storage that they make needless. It runs
// one background job at a time. This file keeps the schedule, policy.go chooses the job, and jobs.go does it.
//
// It belongs to the partition's goroutine, which calls Tick and then Step whenever anything has
// happened, and OnJobDone with the result of each job. Only Problem may be called from elsewhere.
type Checkpointer struct {
	shared    *Shared
	partition int
	store     *BodyStore
	interval  int64
	// startJob must run the job on another goroutine, and bring its result to OnJobDone.
	startJob   func(Job)
	jobRunning bool

	// nextTick is when the next interval begins. checkpointDue is set from then until its checkpoint starts.
	nextTick      int64
	checkpointDue bool
	dueSince      int64
	// Each kind of job has its own earliest time, so that a job that keeps failing cannot block the others.
	syncAt      int64
	pruneAt     int64
	makeRoomAt  int64
	compactAt   int64
	syncBackoff wait.Backoff

	historyWanted bool
	// pagesFull is set while there is no room for a checkpoint.
	pagesFull bool
	// refusedInARow counts the checkpoints that had no room, since the last that was written.
	refusedInARow int
	// prunes counts the prunes that were started.
	prunes int
	// movingSince is when pruning first waited for a next owner, or zero.
	movingSince int64
	// roomMadeUpTo is the sequence of the newest manifest when room was last made.
	roomMadeUpTo uint64

	problem health.Problem
}

// NewCheckpointer returns the checkpointer of a partition whose store has been loaded.
func NewCheckpointer(shared *Shared, partition int, store *BodyStore, startJob func(Job)) *Checkpointer {
	store.cramped = shared.Usage.cramped.Load()
	return &Checkpointer{
		shared:      shared,
		partition:   partition,
		store:       store,
		interval:    int64(Interval(shared.TrimAfter)),
		startJob:    startJob,
		syncBackoff: wait.Backoff{Min: jobPause, Max: maxInterval / 2},
	}
}

// RequestHistory has the history read now. Otherwise it is read before the first checkpoint.
func (c *Checkpointer) RequestHistory() { c.historyWanted = true }

// RequestCheckpoint has a checkpoint written without waiting for the next interval.
func (c *Checkpointer) RequestCheckpoint() { c.checkpointDue = true }

// Problem says why no checkpoint can be written or no room can be made. It returns "" if all is well.
func (c *Checkpointer) Problem() string { return c.problem.Text() }

// Tick starts a new interval if it is time. It reports whether the owner should now write a record,
// even an empty one, for the interval's checkpoint to follow.
func (c *Checkpointer) Tick(now int64) (wantsRecord bool) {
	if now < c.nextTick {
		return false
	}
	partitions := c.shared.Streams.Log.Partitions()
	if c.nextTick == 0 {
		// The partitions' intervals are staggered, so that they do not all write at once.
		c.nextTick = now + c.interval*int64(c.partition+1)/int64(partitions)
		c.pruneAt = c.nextTick
		return false
	}
	c.nextTick = now + c.interval
	c.store.markDamaged(c.shared.Truncator.missing.take(c.partition)...)
	if !c.checkpointDue {
		c.checkpointDue = true
		c.dueSince = now
	}

	// The log cannot be truncated past a partition's last record, so an old record holds it back.
	lastRecord := c.store.tracker.LastRecord()
	behindOwnEntries := lastRecord < c.store.tracker.Applied()
	// The margin keeps idle partitions from making each other write empty records for ever.
	behindOthers := c.shared.Usage.lastSeq.Load() > lastRecord+2*uint64(partitions)
	// History and holds expire by log time, which passes only when something is written.
	somethingExpired := now > c.store.nextExpiry()
	return behindOwnEntries || behindOthers || somethingExpired
}

// Step starts the next job, if there is one. It returns when it must be called again at the latest.
func (c *Checkpointer) Step(now int64, situation Situation) (wake int64) {
	if c.jobRunning {
		return c.nextTick
	}
	c.trackMove(now, situation)
	c.store.cramped = c.store.cramped && c.shared.Usage.cramped.Load()
	s := c.status(now, situation)
	if s.idle() {
		return min(c.nextTick, c.pruneAt)
	}

	next := nextJob(s)
	switch next {
	case jobNone:
	case jobLoadHistory:
		c.start(historyJob{load: c.store.newHistoryLoad(), forLookups: c.store.tracker.WantsHistory()})
	case jobMakeRoom:
		c.startMakeRoom()
	case jobPrune:
		c.startPrune()
	case jobWriteUrgently:
		c.startSync(c.snapshot(now, MergeNothing))
	case jobFollowOwner:
		c.checkpointDue = false
		c.pruneAt = c.nextTick
		c.syncAt = now + int64(jobPause)
		c.startSync(c.store.emptySnapshot())
	case jobFindNewest:
		c.startSync(c.store.emptySnapshot())
	case jobWrite, jobWriteAndMerge, jobWriteAndCompact:
		switch {
		case next == jobWriteAndCompact:
			c.startSync(c.snapshot(now, MergeForRoom))
		case next == jobWriteAndMerge && (s.dirty || c.store.needsMerge()):
			c.startSync(c.snapshot(now, MergeUsual))
		case s.dirty:
			c.startSync(c.snapshot(now, MergeNothing))
		}
		c.checkpointDue = false
		if s.storageLow {
			c.syncAt = now + int64(jobPause)
		}
	}
	return min(c.nextTick, now+int64(jobPause))
}

// trackMove notes since when a prune has been waiting for the partition's next owner.
func (c *Checkpointer) trackMove(now int64, situation Situation) {
	switch {
	case now < c.pruneAt || !situation.InCharge || c.store.base.fellBack:
		// No prune could start anyway.
	case !situation.Moving:
		c.movingSince = 0
	case c.movingSince == 0:
		c.movingSince = now
	}
}

func (c *Checkpointer) status(now int64, situation Situation) status {
	pressure := c.shared.Usage.currentPressure()
	storageLow := situation.LogFull || c.pagesFull || pressure == StorageLow
	historyMissing := c.store.tracker.AwaitsHistory()
	return status{
		inCharge:          situation.InCharge,
		draining:          situation.Draining,
		historyMissing:    historyMissing,
		historyWanted:     (c.historyWanted || c.store.tracker.WantsHistory()) && historyMissing,
		dirty:             c.store.dirty(),
		memoryHigh:        c.store.needsCheckpoint(),
		memoryFull:        c.store.Full(),
		pagesMissing:      c.store.hasMissingPages(),
		repairDue:         situation.InCharge && c.store.needsRepair(),
		fellBack:          c.store.base.fellBack,
		checkpointDue:     c.checkpointDue,
		checkpointDelayed: c.checkpointDelayed(now, situation),
		syncPaused:        now < c.syncAt,
		pruneDue:          now >= c.pruneAt,
		nextOwnerLoading:  situation.Moving && now-c.movingSince < int64(maxPruneDelay),
		storageScarce:     storageLow || pressure == StorageScarce,
		storageLow:        storageLow,
		compactable:       storageLow && now >= c.compactAt && c.store.isCompactable(),
		roomToGain:        now >= c.makeRoomAt && (c.store.base.newestSeen != c.roomMadeUpTo || c.pagesFull),
	}
}

// checkpointDelayed reports whether the interval's checkpoint should wait for the record that Tick asked
// for. It never waits for more than one interval.
func (c *Checkpointer) checkpointDelayed(now int64, situation Situation) bool {
	return c.checkpointDue && now-c.dueSince <= c.interval && situation.RecordRequested
}

// snapshot keeps in memory the pages that a prefetch would soon ask for.
func (c *Checkpointer) snapshot(now int64, merging Merging) *PendingSnapshot {
	snapshot := c.store.Snapshot(merging, now+2*int64(PrefetchLead))
	isBehind := now-c.store.tracker.Now() > int64(hurryLag)
	snapshot.hurried = c.store.Full() || c.store.needsCheckpoint() && isBehind
	return snapshot
}
