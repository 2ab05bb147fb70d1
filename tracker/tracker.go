package tracker

import (
	"strconv"
	"strings"

	"github.com/google/btree"
)

const btreeDegree = 32

// Tracker holds one partition. Create it with New.
type Tracker struct {
	now        int64 // log time: the running maximum of the timestamps
	applied    uint64
	lastRecord uint64
	epoch      uint64
	claim      Claim
	claimedAt  int64

	items  map[uint64]*item
	named  map[name]*item // the newest live message of each ID
	tagged *btree.BTreeG[tagEntry]
	out    map[uint64]*item
	// unpinned holds the due times that came from this instance's time zone database and that no
	// record has fixed yet, by message.
	unpinned map[uint64]Resolve

	queue   queue
	holds   holds
	history history

	deferred int // actions that wait for a settle
	pending  int
	ended    [Dead + 1]uint64
	effects  Effects
	// scratch lets a run be allocated once, at its true size.
	scratch []Message
}

// New returns the state of an empty log.
func New() *Tracker {
	return &Tracker{
		claim:    Claim{Settings: settingsBeforeFirstClaim},
		items:    map[uint64]*item{},
		named:    map[name]*item{},
		tagged:   btree.NewG(btreeDegree, tagEntry.less),
		out:      map[uint64]*item{},
		unpinned: map[uint64]Resolve{},
		queue:    newQueue(),
		holds:    newHolds(),
		history:  newHistory(),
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
	t.history.forget(t.now-t.claim.History, t.claim.HistoryLimit)
	t.effects.reset()
}

func (t *Tracker) finish() *Effects {
	t.queue.reseat(t.now)
	return &t.effects
}

// find returns the live message that an ID names, or else the last ending under that ID.
func (t *Tracker) find(subject, id string) (*item, *ending) {
	digits, isDefault := strings.CutPrefix(id, "#")
	if !isDefault {
		if it := t.named[name{subject, id}]; it != nil {
			return it, nil
		}
		return nil, t.history.named[name{subject, id}]
	}
	seq, _ := strconv.ParseUint(digits, 10, 64) // no message has sequence 0
	if it := t.items[seq]; it != nil && it.State == Pending && it.Subject == subject {
		return it, nil
	}
	if past := t.history.bySeq[seq]; past != nil && past.subject == subject {
		return nil, past
	}
	return nil, nil
}

// admit makes a new message pending and gives it its ID.
func (t *Tracker) admit(it *item) {
	t.items[it.Seq] = it
	t.pending++
	if it.ID != "" {
		t.named[name{it.Subject, it.ID}] = it
		delete(t.history.named, name{it.Subject, it.ID})
	}
	for _, tag := range it.Tags {
		t.tagged.ReplaceOrInsert(tagEntry{tag, it.Subject, it.Seq})
	}
	t.queue.add(it, it.Subject)
}

// end gives a pending message its one ending.
func (t *Tracker) end(it *item, state State) {
	t.pending--
	t.drop(it)
	for _, tag := range it.Tags {
		t.tagged.Delete(tagEntry{tag, it.Subject, it.Seq})
	}
	hadName := it.ID != "" && t.named[name{it.Subject, it.ID}] == it
	if hadName {
		delete(t.named, name{it.Subject, it.ID})
	}
	t.remember(it, state, hadName)
}

// endOnArrival ends a message that never became pending. It leaves a live namesake its ID. A refused
// message was never scheduled, so it also leaves an ended namesake the answer that it has given.
func (t *Tracker) endOnArrival(it *item, state State) {
	live, past := t.named[name{it.Subject, it.ID}], t.history.named[name{it.Subject, it.ID}]
	t.remember(it, state, it.ID != "" && live == nil && (state != Dead || past == nil || past.state == Dead && !past.maybeSent))
}

func (t *Tracker) remember(it *item, state State, underName bool) {
	it.State = state
	t.ended[state]++
	t.history.add(it, t.now, underName)
}

// drop takes an item off its lane for good.
func (t *Tracker) drop(it *item) {
	t.queue.remove(it)
	delete(t.items, it.Seq)
	delete(t.unpinned, it.Seq)
}

// kill ends a pending message as dead and sends it on its way to the dead-letter stream.
func (t *Tracker) kill(it *item, fault *Fault) {
	it.Fault = fault
	t.end(it, Dead)
	t.queueDeadLetter(it)
}

func (t *Tracker) queueDeadLetter(it *item) {
	it.Due = min(it.Due, t.now)
	t.items[it.Seq] = it
	t.queue.add(it, DeadLane)
}
