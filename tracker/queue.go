package tracker

import (
	"strings"

	"github.com/google/btree"
)

// queue orders the waiting messages twice over: within a lane by due time and then arrival, and the
// lanes by when each may next go. So a subject's backlog is never in another subject's way.
type queue struct {
	turns *btree.BTreeG[turn]
	nodes *btree.FreeListG[place]

	lanes shrinking[string, *lane]
	// byID has no lane at 0, nor at the IDs in freeIDs.
	byID     []*lane
	freeIDs  []uint32
	troubled shrinking[uint32, *lane]
	// stale lanes have changed since their turn was computed.
	stale  []*lane
	weight int64
	// pauses is never changed, only replaced. A paused lane has no turn.
	pauses []Pause
}

// turn is when a lane may go. Lanes that may go at the same time go in the order of their first messages.
type turn struct {
	place
	lane uint32
}

func (a turn) less(b turn) bool { return a.place.less(b.place) }

func newQueue() queue {
	return queue{
		turns: btree.NewG(btreeDegree, turn.less), nodes: btree.NewFreeListG[place](btree.DefaultFreeListSize),
		byID: make([]*lane, 1),
	}
}

func (q *queue) lane(subject string) *lane {
	if l := q.lanes.m[subject]; l != nil {
		return l
	}
	l := &lane{subject: strings.Clone(subject), window: maxWindow, paused: q.pausedBy(subject) != ""}
	if last := len(q.freeIDs) - 1; last >= 0 {
		l.id, q.freeIDs = q.freeIDs[last], q.freeIDs[:last]
	} else {
		l.id, q.byID = uint32(len(q.byID)), append(q.byID, nil)
	}
	q.byID[l.id], q.weight = l, q.weight+laneWeight(subject)
	q.lanes.set(l.subject, l)
	return l
}

func (q *queue) close(l *lane) {
	q.lanes.delete(l.subject)
	q.troubled.delete(l.id)
	q.byID[l.id], q.freeIDs, q.weight = nil, append(q.freeIDs, l.id), q.weight-laneWeight(l.subject)
	if len(q.lanes.m) == 0 && len(q.byID) > chunkSlots {
		q.byID, q.freeIDs = make([]*lane, 1), nil
	}
}

func (q *queue) add(it *item) {
	if it.State == Dead {
		it.lane = q.lane(DeadLane)
	} else {
		it.lane = q.lane(it.Subject)
	}
	q.enqueue(it)
}

func (q *queue) enqueue(it *item) {
	it.lane.insert(it.place(), q.nodes)
	q.touch(it.lane)
}

// remove takes an item from its lane, whether it is queued or out.
func (q *queue) remove(it *item) {
	if it.out {
		it.out = false
		it.lane.out--
	} else {
		it.lane.delete(it.place())
	}
	q.touch(it.lane)
}

func (q *queue) move(it *item, due int64) {
	q.remove(it)
	it.Due = due
	q.enqueue(it)
}

func (q *queue) letOut(it *item) {
	q.remove(it)
	it.out = true
	it.lane.out++
}

func (q *queue) takeBack(it *item) {
	q.remove(it)
	q.enqueue(it)
}

// inTurn visits the lanes that have a message waiting, each with the time from which it may go.
func (q *queue) inTurn(visit func(l *lane, at int64) bool) {
	q.turns.Ascend(func(next turn) bool { return visit(q.byID[next.lane], next.due) })
}

func (q *queue) touch(l *lane) {
	if !l.stale {
		l.stale = true
		q.stale = append(q.stale, l)
	}
}

// reseat gives each changed lane its turn, once for a whole record and not for each message in it.
func (q *queue) reseat(now int64) {
	// Every old turn goes first, because a message that changes lanes takes its sequence along.
	for _, l := range q.stale {
		// With nothing left to probe with, the target's trouble is no longer known.
		if l.trouble != nil && l.out == 0 && l.first.due > now {
			q.recover(l, now)
		}
		if l.turn.seq != 0 && (l.paused || l.turn != l.nextTurn()) {
			q.turns.Delete(turn{place: l.turn})
			l.turn = place{}
		}
	}
	for _, l := range q.stale {
		if l.stale = false; l.queued > 0 && l.turn.seq == 0 && !l.paused {
			l.turn = l.nextTurn()
			q.turns.ReplaceOrInsert(turn{l.turn, l.id})
		} else if l.queued+l.out == 0 {
			q.close(l)
		}
	}
	q.stale = emptied(q.stale)
}

func (l *lane) nextTurn() place { return place{max(l.first.due, l.notBefore), l.first.seq} }

// emptied keeps a slice's room for the next use, unless one large use has swollen it.
func emptied[T any](values []T) []T {
	if cap(values) > 2*maxWindow {
		return nil
	}
	clear(values)
	return values[:0]
}
