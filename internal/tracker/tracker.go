package tracker

import (
	"hash/maphash"
	"strconv"
	"strings"
)

const btreeDegree = 32

// Tracker holds one partition. Create it with New, or with a Builder.
type Tracker struct {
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
func New() *Tracker {
	h := hasher{seed: maphash.MakeSeed()}
	return &Tracker{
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
func (t *Tracker) Now() int64 { return t.now }

// Applied is the sequence of the last entry or record applied.
func (t *Tracker) Applied() uint64 { return t.applied }

// LastRecord is the sequence that the next record must expect: the fence.
func (t *Tracker) LastRecord() uint64 { return t.lastRecord }

// Owner returns the claim in force, its epoch and when it was made.
func (t *Tracker) Owner() (claim Claim, epoch uint64, since int64) {
	return t.claim, t.epoch, t.claimedAt
}

// begin moves to the next position of the log.
func (t *Tracker) begin(seq uint64, timestamp int64) {
	t.applied, t.now = seq, max(t.now, timestamp)
	t.holds.forget(t.now)
	t.forgetEndings()
	t.effects.reset()
}

func (t *Tracker) finish() *Effects {
	t.queue.reseat(t.now)
	return &t.effects
}

// item returns the message with a sequence, or nil if it has nowhere left to go.
func (t *Tracker) item(seq uint64) *item {
	if it := t.out[seq]; it != nil {
		return it
	}
	c, s := t.table.find(seq)
	if s == nil {
		return nil
	}
	return &item{Row: t.unpack(c, s), lane: t.queue.byID[s.lane]}
}

func (t *Tracker) unpack(c *chunk, s *slot) (r Row) {
	r.Seq, r.Due, r.Subject = s.seq, s.due, t.queue.byID[s.lane].subject
	c.unpacker(s).row(&r, c.near)
	return r
}

// save keeps a change to an item's row.
func (t *Tracker) save(it *item) {
	t.table.update(it)
	t.notePin(it)
	t.noteLastRun(it)
	t.effects.Changed = append(t.effects.Changed, it.Seq)
}

func (t *Tracker) notePin(it *item) {
	if it.Unpinned != 0 {
		t.unpinned.set(it.Seq, struct{}{})
	} else {
		t.unpinned.delete(it.Seq)
	}
}

// find returns the live message that an ID names, or else the last ending under that ID.
func (t *Tracker) find(subject, id string) (*item, *Ending) {
	digits, isDefault := strings.CutPrefix(id, "#")
	if !isDefault {
		if it := t.named(subject, id); it != nil {
			return it, nil
		}
		past := t.history.recall(name{subject, id})
		if past != nil {
			past.ID = id // and not that of a series' last run
		}
		return nil, past
	}
	seq, _ := strconv.ParseUint(digits, 10, 64) // no message has sequence 0
	if it := t.item(seq); it != nil && it.State == Pending && it.Subject == subject {
		return it, nil
	}
	return nil, t.history.recall(seqKey(subject, seq))
}

// admit takes a new row: a pending message, or a dead letter.
func (t *Tracker) admit(it *item) {
	t.queue.add(it)
	t.table.add(it)
	t.notePin(it)
	t.noteLastRun(it)
	if t.weight += rowWeight(&it.Row); it.State == Pending {
		t.pending++
		t.index.add(it)
	}
}

// end gives a pending message its one ending.
func (t *Tracker) end(it *item, state State) {
	if state != Dead {
		t.setFault(it, nil)
	}
	t.finishPending(it, state)
	t.drop(it)
}

func (t *Tracker) finishPending(it *item, state State) {
	t.pending--
	t.index.remove(it)
	t.remember(it, state, it.holdsName())
}

// endOnArrival ends a message that never became pending. It leaves a live namesake its ID. A refused
// message was never scheduled, so it also leaves an ended namesake the answer that it has given.
func (t *Tracker) endOnArrival(it, namesake *item, state State) {
	named := it.ID != "" && namesake == nil
	it.Series = nil
	if named && state == Dead {
		past := t.history.recall(name{it.Subject, it.ID})
		named = past == nil || past.State == Dead && !past.MaybeSent
	}
	t.remember(it, state, named)
}

func (t *Tracker) remember(it *item, state State, named bool) {
	it.State = state
	t.ended[state]++
	e := Ending{
		Subject: it.Subject, ID: it.ID, Seq: it.Seq, Stored: it.Stored, Due: it.Due, At: t.now,
		State: state, MaybeSent: it.MaybeSent, Named: named, Fault: it.Fault,
	}
	if it.Series != nil {
		e.ID, e.Named, e.EndsSeries = it.RunID(), true, named
	}
	t.history.add(&e)
}

// drop takes an item off its lane for good.
func (t *Tracker) drop(it *item) {
	t.queue.remove(it)
	t.table.remove(it.Seq)
	t.unpinned.delete(it.Seq)
	if it.Series != nil && it.Superseded {
		delete(t.lastRuns, name{it.Subject, it.RunID()})
	}
	t.weight -= rowWeight(&it.Row)
	t.effects.Gone = append(t.effects.Gone, Gone{Seq: it.Seq, Size: it.Size})
}

// kill ends a pending message as dead and sends it on its way to the dead-letter stream.
func (t *Tracker) kill(it *item, fault *Fault) {
	if it.Series != nil {
		t.doom(it, fault)
		return
	}
	t.setFault(it, fault)
	t.finishPending(it, Dead)
	t.queue.remove(it)
	it.Due, it.Unpinned = min(it.Due, t.now), 0
	t.queue.add(it)
	t.save(it)
}
