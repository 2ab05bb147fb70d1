package tracker

import (
	"math"

	"github.com/google/btree"
)

// queue orders the waiting messages twice over: within a lane by due time and then arrival, and the
// lanes by when each may next go. So a subject's backlog is never in another subject's way.
type queue struct {
	places *btree.BTreeG[place]
	turns  *btree.BTreeG[turn]

	lanes    map[string]*lane
	troubled map[uint64]*lane
	// stale lanes have changed since their turn was computed.
	stale      []*lane
	lastLaneID uint64
	// latestHold is at least every lane's notBefore. A turn past it is a true due time.
	latestHold int64
}

type place struct {
	lane uint64
	due  int64
	seq  uint64
}

func (a place) less(b place) bool {
	if a.lane != b.lane {
		return a.lane < b.lane
	}
	if a.due != b.due {
		return a.due < b.due
	}
	return a.seq < b.seq
}

func (it *item) place() place { return place{it.lane.id, it.Due, it.Seq} }

type turn struct {
	at   int64
	lane *lane
}

func (a turn) less(b turn) bool {
	if a.at != b.at {
		return a.at < b.at
	}
	return a.lane.id < b.lane.id
}

func newQueue() queue {
	return queue{
		places:   btree.NewG(btreeDegree, place.less),
		turns:    btree.NewG(btreeDegree, turn.less),
		lanes:    map[string]*lane{},
		troubled: map[uint64]*lane{},
	}
}

func (q *queue) add(it *item, laneName string) {
	l := q.lanes[laneName]
	if l == nil {
		q.lastLaneID++
		l = &lane{id: q.lastLaneID, subject: laneName, window: maxWindow}
		q.lanes[laneName] = l
	}
	if laneName != DeadLane {
		it.Subject = l.subject // one copy of the string for the whole lane
	}
	it.lane = l
	q.enqueue(it)
}

func (q *queue) enqueue(it *item) {
	q.places.ReplaceOrInsert(it.place())
	it.lane.queued++
	q.touch(it.lane)
}

// remove takes an item from its lane, whether it is queued or out.
func (q *queue) remove(it *item) {
	if it.out {
		it.out = false
		it.lane.out--
	} else {
		q.places.Delete(it.place())
		it.lane.queued--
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

// walk visits a lane's queued messages in order, starting at a due time and sequence.
func (q *queue) walk(l *lane, due int64, seq uint64, visit func(place) bool) {
	q.places.AscendGreaterOrEqual(place{l.id, due, seq}, func(p place) bool {
		return p.lane == l.id && visit(p)
	})
}

func (q *queue) first(l *lane) (first place) {
	q.walk(l, math.MinInt64, 0, func(p place) bool {
		first = p
		return false
	})
	return first
}

func (q *queue) isFirst(it *item) bool { return q.first(it.lane).seq == it.Seq }

func (q *queue) touch(l *lane) {
	if !l.stale {
		l.stale = true
		q.stale = append(q.stale, l)
	}
}

// reseat gives each changed lane its turn, once for a whole record and not for each message in it.
func (q *queue) reseat(now int64) {
	for _, l := range q.stale {
		due := q.first(l).due
		// With nothing left to probe with, the target's trouble is no longer known.
		if l.trouble != nil && l.out == 0 && due > now {
			q.recover(l, now)
		}
		l.stale = false
		at := max(due, l.notBefore)
		if l.seated && l.queued > 0 && l.turn == at {
			continue
		}
		if l.seated {
			q.turns.Delete(turn{l.turn, l})
		}
		l.turn, l.seated = at, l.queued > 0
		if l.seated {
			q.turns.ReplaceOrInsert(turn{at, l})
		} else if l.out == 0 {
			delete(q.lanes, l.subject)
			delete(q.troubled, l.id)
		}
	}
	clear(q.stale)
	q.stale = q.stale[:0]
}
