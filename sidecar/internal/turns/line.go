package turns

import (
	"math"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// A lane loses its turns if its subject does not come for them within its patience. The patience then doubles, so
	// that a subject which is only slow gets a turn in the end. Each turn that it gets halves the patience again.
	minPatience = int64(250 * time.Millisecond)
	maxPatience = int64(time.Minute)
	// maxMovesAtOnce bounds the work on one line while the lock is held.
	maxMovesAtOnce = 1024
	// minAlarmGap lets the turns of a high rate gather.
	minAlarmGap = int64(time.Millisecond)
)

// order is a message's due time and sequence.
type order struct {
	due int64
	seq uint64
}

func orderOf(m *model.Message) order { return order{due: m.Due, seq: m.Seq} }

func (a order) less(b order) bool { return a.due < b.due || a.due == b.due && a.seq < b.seq }

// place is an element of a btree that has many ordered lists: a lane in a key's line, or a message in a lane.
type place struct {
	// list is the number of the key or of the lane.
	list uint64
	order
	lane *lane
}

func (a place) less(b place) bool {
	return a.list < b.list || a.list == b.list && a.order.less(b.order)
}

// firstOf returns the first element of one of a btree's lists.
func firstOf(lists *btree.BTreeG[place], list uint64) (first place, found bool) {
	lists.AscendGreaterOrEqual(place{list: list, order: order{due: math.MinInt64}}, func(p place) bool {
		first = p
		found = p.list == list
		return false
	})
	return first, found
}

// lane has the waiting messages of one subject that need the same keys. Its messages are in its share's btrees.
type lane struct {
	share  *Share
	name   laneName
	number uint64
	// keys has one key of each limit that the messages have reached. The last is the one that stopped them.
	keys []*key

	// messages counts the lane's messages, and offered those of them that have been offered for a turn.
	messages, offered int
	// granted counts the turns that are reserved for the lane, at each of its keys. It is at most offered.
	granted int
	// lapse is set while granted is not zero.
	lapse    *alarm
	patience int64
	// stalled is set from when the lane loses its turns until its subject moves again. It then stands in no line.
	stalled bool

	// kept has the keys at which a turn is reserved for the lane while it is first at a faster limit, until keptUntil.
	kept      []*key
	keptUntil *alarm

	// waitsAt is the key in whose line the lane stands, or would stand. listedAs is zero if it stands in none.
	waitsAt  *key
	listedAs place
}

// less orders lanes by subject.
func (ln *lane) less(other *lane) bool {
	a, b := ln.name.subject, other.name.subject
	return a < b || a == b && ln.number < other.number
}

// laneName identifies a lane within its share.
type laneName struct {
	subject string
	// keys is a hash of the keys' numbers.
	keys uint64
}

// then returns the name of the lane that needs one more key.
func (n laneName) then(k *key) laneName {
	const mixer = 0x9e3779b97f4a7c15
	mixed := (n.keys ^ k.number) * mixer
	return laneName{subject: n.subject, keys: mixed ^ mixed>>32}
}

// touch has a key's line served before the lock is given up.
func (l *Limiter) touch(k *key) {
	if !k.isUnserved && (k.listed > 0 || k.alarm != nil) {
		k.isUnserved = true
		l.unserved = append(l.unserved, k)
	}
}

func (l *Limiter) serveAll() {
	l.lines.Ascend(func(p place) bool {
		l.touch(p.lane.waitsAt)
		return true
	})
}

// serve gives a key's free turns to the first lanes of its line, and sets the alarm for the next turn.
func (l *Limiter) serve(k *key) {
	k.isUnserved = false
	for moves := 0; ; moves++ {
		first, found := firstOf(l.lines, k.number)
		if !found {
			stop(&k.alarm)
			return
		}
		if at := l.freeAt(k); at > l.now || moves == maxMovesAtOnce {
			if at > l.now && k.limit.catchUp() > 0 {
				at = max(at, l.now+minAlarmGap)
			}
			first.lane.share.set(&k.alarm, alarm{at: at, key: k})
			return
		}
		if other := l.keyWithoutTurn(first); other != nil {
			l.sendOn(first, other)
		} else {
			l.grant(first.lane)
		}
	}
}

// keyWithoutTurn returns the slowest key that has no turn for a lane's first message, or nil.
func (l *Limiter) keyWithoutTurn(first place) (slowest *key) {
	ln := first.lane
	for _, k := range ln.keys {
		hasTurn := k == ln.waitsAt || slices.Contains(ln.kept, k) || l.hasTurnFor(k, first.order)
		if !hasTurn && (slowest == nil || k.limit.isSlowerThan(slowest.limit)) {
			slowest = k
		}
	}
	return slowest
}

// sendOn moves a lane to the line of its slowest key without a turn. If it is first there, it keeps the turns of its
// slower keys meanwhile. Otherwise it would starve between two busy keys whose turns never come together.
func (l *Limiter) sendOn(first place, to *key) {
	ln := first.lane
	isFirst := l.comesFirst(to, first.order)
	l.relist(ln, to)
	l.touch(to)
	if !isFirst {
		return
	}
	for _, k := range ln.keys {
		if k.limit.isSlowerThan(to.limit) {
			k.reserved++
			ln.kept = append(ln.kept, k)
		}
	}
	if len(ln.kept) > 0 {
		ln.share.set(&ln.keptUntil, alarm{at: l.now + to.limit.rate.Interval + minPatience, lane: ln})
	}
}

// letGo frees the turns that a lane has kept.
func (l *Limiter) letGo(ln *lane) {
	for _, k := range ln.kept {
		l.giveBack(k)
	}
	ln.kept = nil
	stop(&ln.keptUntil)
}

// hasTurnFor reports whether a key has a free turn, and no earlier message in its line.
func (l *Limiter) hasTurnFor(k *key, message order) bool {
	return l.freeAt(k) <= l.now && l.comesFirst(k, message)
}

// comesFirst reports whether a message comes before all that are in a key's line.
func (l *Limiter) comesFirst(k *key, message order) bool {
	if k.listed == 0 {
		return true
	}
	first, _ := firstOf(l.lines, k.number)
	return message.less(first.order)
}

// grant reserves a turn for a lane, and offers its next message.
func (l *Limiter) grant(ln *lane) {
	s := ln.share
	next, _ := firstOf(s.waiting, ln.number)
	s.waiting.Delete(next)
	s.offered.ReplaceOrInsert(next)
	s.offer(next.seq)
	ln.offered++
	ln.granted++
	for _, k := range ln.keys {
		k.reserved++
	}
	if ln.granted == 1 {
		s.holders.ReplaceOrInsert(ln)
		s.set(&ln.lapse, alarm{at: l.now + ln.patience, lane: ln})
	}
	l.relist(ln, ln.waitsAt)
}

// takeGrant removes one turn from a lane. The turn stays reserved at each of the lane's keys.
func (ln *lane) takeGrant() {
	ln.granted--
	if ln.granted == 0 {
		ln.share.holders.Delete(ln)
		stop(&ln.lapse)
	}
}

// revoke frees the turns that a lane has beyond the given number.
func (l *Limiter) revoke(ln *lane, keep int) {
	for ln.granted > keep {
		ln.takeGrant()
		for _, k := range ln.keys {
			l.giveBack(k)
		}
	}
}

// stall takes a lane out of the way of other subjects. The messages that it has offered stay offered.
func (l *Limiter) stall(ln *lane) {
	ln.stalled = true
	l.relist(ln, ln.waitsAt)
	l.revoke(ln, 0)
	l.touch(ln.waitsAt)
}

// relist puts a lane in a key's line, at the place of its first message that has not been offered.
func (l *Limiter) relist(ln *lane, k *key) {
	var wanted place
	if first, found := firstOf(ln.share.waiting, ln.number); found && !ln.stalled {
		wanted = place{list: k.number, order: first.order, lane: ln}
	}
	before, was := ln.waitsAt, ln.listedAs
	ln.waitsAt = k
	ln.listedAs = wanted
	if wanted == was {
		return
	}
	l.letGo(ln)
	if wanted.lane != nil {
		if !k.hasBacklog(l.now) {
			k.backlogFrom = l.now
		}
		k.listed++
		l.lines.ReplaceOrInsert(wanted)
	}
	if was.lane != nil {
		before.listed--
		before.backlogTo = l.now
		l.lines.Delete(was)
	}
}
