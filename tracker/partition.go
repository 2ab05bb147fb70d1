package tracker

import (
	"cmp"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
	"github.com/nats-delayer/delayer/tracker/internal/history"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
	"github.com/nats-delayer/delayer/tracker/internal/rows"
)

const btreeDegree = 32

// Partition is the state machine of one partition of a deployment. It is for the sidecar, and is not
// part of the public API. It belongs to the partition's goroutine, and is not safe for concurrent use.
//
// Create it with [NewPartition], or from a checkpoint with a [Restorer]. Then give it each message of
// the log, in order: an entry through Admit and Apply, and a record through ApplyRecord. Only those
// calls change its state. Between them, the partition's owner calls NextReady and DueBatches to learn
// what to release in its next record.
type Partition struct {
	config model.TrackerConfig

	// now is the log time: the latest timestamp so far, even if a later message has an earlier one.
	now int64
	// applied is the sequence of the last entry or record, and lastRecord that of the last record.
	applied    uint64
	lastRecord uint64

	epoch     uint64
	claim     model.Claim
	claimedAt int64
	sources   model.Sources

	// table has every row, and lookup finds the pending ones by ID and by tag.
	table  rows.Table
	lookup *rows.Lookup
	// queues puts the rows in the order in which they leave.
	queues *queue.Set
	// inFlight has the rows that are released and not yet settled. They are in the table too.
	inFlight map[uint64]*liveRow
	// unresolved has the sequences of the rows whose due times wait for a resolve.
	unresolved compact.Map[uint64, struct{}]
	// supersededRuns finds, by the run's ID, each series that was replaced while a run was leaving.
	supersededRuns map[compact.Name]uint64

	// cancelled describes the rows that are left of large cancels by tag.
	cancelled cancelledRows
	tagSteps  tagSteps

	holds      holds
	history    *history.History
	timetables timetables
	// spent has the rate limits whose keys have spent turns, in the order of their IDs.
	spent []*spentLimit

	// lookupsWait is set while a lookup waits for the history. heldCancels has the cancel results since then.
	lookupsWait bool
	heldCancels []model.CancelResult

	// pending counts the pending and the cancelled rows, and ended counts the final states by State.
	pending int
	ended   model.StateCounts
	// postponedActions counts the actions that wait for a settle.
	postponedActions int
	// rowBytes is the estimated memory of the rows.
	rowBytes int64

	// applying is set while an entry or a record is being applied.
	applying bool
	// settling is the sequence of the row whose postponed actions are being applied, or zero.
	settling uint64
	// effects collects the results of the entry or record that is being applied.
	effects model.Effects
	// batchScratch is where a batch is collected, so that it can be allocated once, at its true size.
	batchScratch []model.Message
}

// settingsBeforeFirstClaim apply to the entries that precede the first claim in a log.
var settingsBeforeFirstClaim = model.Settings{
	History:      int64(time.Hour),
	HistoryLimit: 4 << 20,
	IndexLimit:   1 << 62,
}

// NewPartition returns the state of an empty log. It is for the sidecar, and is not part of the
// public API.
func NewPartition(config model.TrackerConfig) *Partition {
	return newPartition(config, compact.NewHasher())
}

func newPartition(config model.TrackerConfig, hasher compact.Hasher) *Partition {
	if config.LoadZone == nil {
		config.LoadZone = header.NoZones
	}
	return &Partition{
		config:         config,
		claim:          model.Claim{Level: cmp.Or(config.StartLevel, level.Current), Settings: settingsBeforeFirstClaim},
		lookup:         rows.NewLookup(hasher),
		queues:         queue.NewSet(),
		inFlight:       map[uint64]*liveRow{},
		supersededRuns: map[compact.Name]uint64{},
		tagSteps:       usualTagSteps,
		holds:          newHolds(),
		history:        history.New(hasher),
		timetables:     newTimetables(config.LoadZone),
	}
}

// Now returns the log time, which is the latest timestamp of the entries and records so far.
func (p *Partition) Now() int64 { return p.now }

// Applied returns the sequence of the last entry or record that was applied.
func (p *Partition) Applied() uint64 { return p.applied }

// LastRecord returns the sequence of the last record. The owner publishes its next record on the
// condition that this one is still the last, which fences off any other owner.
func (p *Partition) LastRecord() uint64 { return p.lastRecord }

// Owner returns the claim in force, its epoch, and when it was made.
func (p *Partition) Owner() (claim model.Claim, epoch uint64, since int64) {
	return p.claim, p.epoch, p.claimedAt
}

// Level returns the format level in force, by which the next entry is read.
func (p *Partition) Level() level.Level { return p.claim.Level }

// Empty reports whether there is nothing left to send, to a target or to the dead-letter stream.
func (p *Partition) Empty() bool { return p.table.Empty() }

// Counts returns the number of messages that have not ended, and the numbers that have ended in each
// State. Unlike StepStats, it does not scan.
func (p *Partition) Counts() (pending int, ended model.StateCounts) {
	ended = p.ended
	ended[model.Cancelled] += uint64(p.cancelled.count)
	return p.pending - p.cancelled.count, ended
}

// EstimatedBytes returns about how much memory the rows, the queues and the holds take. The result
// is the same on every instance, and is what --index-limit limits.
func (p *Partition) EstimatedBytes() int64 {
	return p.rowBytes + p.queues.EstimatedBytes() + p.holds.estimatedBytes
}

// beginApply moves to the next position in the log, and drops whatever has expired by then.
func (p *Partition) beginApply(seq uint64, timestamp int64) {
	p.applied = seq
	p.now = max(p.now, timestamp)
	p.holds.expire(p.now)
	p.history.Forget(p.now-p.claim.History, p.claim.HistoryLimit)
	p.applying = true
	p.resetEffects()
}

func (p *Partition) resetEffects() {
	effects := &p.effects
	effects.Released = compact.Reuse(effects.Released)
	effects.Answers = compact.Reuse(effects.Answers)
	effects.Cancels = compact.Reuse(effects.Cancels)
	effects.NoLongerAside = compact.Reuse(effects.NoLongerAside)
	effects.Spent = nil
	effects.Kept = false
	effects.Changed = compact.Reuse(effects.Changed)
	effects.Gone = compact.Reuse(effects.Gone)
}

// finishApply puts the queues back in order, and returns the effects of the entry or record.
func (p *Partition) finishApply() *model.Effects {
	p.queues.Reorder(p.now)
	p.holdCancelsBack()
	p.applying = false
	return &p.effects
}
