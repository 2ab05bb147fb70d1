package tracker

import (
	"hash/maphash"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

const btreeDegree = 32

// Tracker holds one partition. Create it with New, or with a Builder.
type Partition struct {
	config     model.TrackerConfig
	now        int64 // log time: the running maximum of the timestamps
	applied    uint64
	lastRecord uint64
	epoch      uint64
	claim      Claim
	claimedAt  int64

	table table
	index index
	// out keeps the released items unpacked, with what waits for their settles.
	out map[uint64]*item
	// unpinned has the rows with Unpinned set.
	unpinned shrinking[uint64, struct{}]

	queue   queue
	holds   holds
	history history
	awaited *awaited
	sources []Source

	timetables map[name]*timetable
	// lastRuns has the series that were replaced while a run was leaving, by that run's ID.
	lastRuns map[name]uint64

	deferred int // actions that wait for a settle
	pending  int
	weight   int64 // of the rows
	ended    [Dead + 1]uint64
	effects  Effects
	// scratch lets a run be allocated once, at its true size.
	scratch []Message
}

// New returns the state of an empty log.
func NewPartition(config model.TrackerConfig) *Partition {
	h := hasher{seed: maphash.MakeSeed()}
	return &Partition{
		config:  config,
		claim:   Claim{Settings: settingsBeforeFirstClaim},
		index:   newIndex(h),
		out:     map[uint64]*item{},
		queue:   newQueue(),
		holds:   newHolds(),
		history: history{hasher: h},

		timetables: map[name]*timetable{},
		lastRuns:   map[name]uint64{},
	}
}

// Now is the log time.
func (t *Partition) Now() int64 { return t.now }

// Applied is the sequence of the last entry or record applied.
func (t *Partition) Applied() uint64 { return t.applied }

// LastRecord is the sequence that the next record must expect: the fence.
func (t *Partition) LastRecord() uint64 { return t.lastRecord }

// Owner returns the claim in force, its epoch and when it was made.
func (t *Partition) Owner() (claim Claim, epoch uint64, since int64) {
	return t.claim, t.epoch, t.claimedAt
}

// begin moves to the next position of the log.
func (t *Partition) begin(seq uint64, timestamp int64) {
	t.applied, t.now = seq, max(t.now, timestamp)
	t.holds.forget(t.now)
	t.forgetEndings()
	reset(&t.effects)
}

func (t *Partition) finish() *Effects {
	t.queue.reseat(t.now)
	return &t.effects
}

// item returns the message with a sequence, or nil if it has nowhere left to go.
func (t *Partition) item(seq uint64) *item {
	if it := t.out[seq]; it != nil {
		return it
	}
	c, s := t.table.find(seq)
	if s == nil {
		return nil
	}
	return &item{Row: t.unpack(c, s), lane: t.queue.byID[s.lane]}
}

func (t *Partition) unpack(c *chunk, s *slot) (r Row) {
	r.Seq, r.Due, r.Subject = s.seq, s.due, t.queue.byID[s.lane].subject
	c.unpacker(s).row(&r, c.near)
	return r
}

// save keeps a change to an item's row.
func (t *Partition) save(it *item) {
	t.table.update(it)
	t.notePin(it)
	t.noteLastRun(it)
	t.effects.Changed = append(t.effects.Changed, it.Seq)
}

func (t *Partition) notePin(it *item) {
	if it.Unpinned != 0 {
		t.unpinned.set(it.Seq, struct{}{})
	} else {
		t.unpinned.delete(it.Seq)
	}
}

// admit takes a new row: a pending message, or a dead letter.
func (t *Partition) admit(it *item) {
	t.queue.add(it)
	t.table.add(it)
	t.notePin(it)
	t.noteLastRun(it)
	if t.weight += rowWeight(&it.Row); it.State == Pending {
		t.pending++
		t.index.add(it)
	}
}
