package turns

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// These bound the work of Poll and of Close while they hold the lock.
const (
	maxAlarmsAtOnce   = 1024
	maxRemovalsAtOnce = 1024
)

// Share is one dispatcher's part of the limiter. Its methods belong to the partition's goroutine.
//
// Call Poll in every step, Begin for each batch that goes through a rate limit, and Forget for each message that is no
// longer set aside. For each record, call Propose and then Spend. Call Regrouped after Join, and after each change of
// the processors. Always call Close.
type Share struct {
	limiter *Limiter
	wake    wait.Signal

	regrouping regrouping

	lanes map[laneName]*lane
	// holders has the lanes that have been granted turns.
	holders *btree.BTreeG[*lane]
	// waiters has the messages of the lanes, by sequence. Each is also in waiting, or in offered once it has been
	// offered for a turn.
	waiters          map[uint64]*waiter
	waiting, offered *btree.BTreeG[place]
	// offers has the messages that the next Poll returns.
	offers []uint64
	alarms *btree.BTreeG[*alarm]

	passes map[*Pass]struct{}
	// charges has the turns of the record that is on its way.
	charges []charge
}

// waiter is a message in a lane.
type waiter struct {
	place
	// expiry is set if the message expires.
	expiry *alarm
}

// alarm is a time at which a key's line is served, a lane loses its turns, or a message expires.
type alarm struct {
	at     int64
	number uint64
	share  *Share
	// One of these is set.
	key    *key
	lane   *lane
	waiter *waiter
}

func (a *alarm) less(b *alarm) bool { return a.at < b.at || a.at == b.at && a.number < b.number }

// Join returns the share of a new dispatcher. wake is raised when Poll should be called sooner than it has said.
func (l *Limiter) Join(wake wait.Signal) *Share {
	s := &Share{
		limiter: l,
		wake:    wake,
		lanes:   map[laneName]*lane{},
		holders: btree.NewG(btreeDegree, (*lane).less),
		waiters: map[uint64]*waiter{},
		waiting: btree.NewG(btreeDegree, place.less),
		offered: btree.NewG(btreeDegree, place.less),
		alarms:  btree.NewG(btreeDegree, (*alarm).less),
		passes:  map[*Pass]struct{}{},
	}
	l.lock()
	defer l.unlock()
	l.shares = append(l.shares, s)
	l.beginRegrouping(&s.regrouping)
	return s
}

// isUnused lets a partition that has nothing to do with rate limits go on without the lock. With no pass under way, no
// other goroutine changes these maps.
func (s *Share) isUnused() bool { return len(s.passes) == 0 && len(s.waiters) == 0 }

// Poll returns the messages that should go through the processors again, because they have a turn or have expired. It
// also returns when it must be called again, or model.Never.
func (s *Share) Poll() (offers []uint64, wake int64) {
	if s.isUnused() {
		return nil, model.Never
	}
	l := s.limiter
	l.lock()
	defer l.unlock()
	for range maxAlarmsAtOnce {
		first, found := s.alarms.Min()
		if !found || first.at > l.now {
			break
		}
		s.ring(first)
	}
	l.serveTouched()
	offers, s.offers = s.offers, nil
	return offers, s.nextAlarm()
}

func (s *Share) ring(a *alarm) {
	switch {
	case a.key != nil:
		stop(&a.key.alarm)
		s.limiter.touch(a.key)
	case a.lane != nil && a == a.lane.keptUntil:
		s.limiter.letGo(a.lane)
	case a.lane != nil:
		a.lane.patience = min(2*a.lane.patience, maxPatience)
		s.limiter.stall(a.lane)
	default:
		stop(&a.waiter.expiry)
		s.offer(a.waiter.seq)
	}
}

func (s *Share) nextAlarm() int64 {
	if first, found := s.alarms.Min(); found {
		return first.at
	}
	return model.Never
}

// set replaces the alarm in a slot with one of this share.
func (s *Share) set(slot **alarm, a alarm) {
	if old := *slot; old != nil && old.at == a.at && old.share == s {
		return
	}
	if a.at < s.nextAlarm() {
		s.wake.Raise()
	}
	stop(slot)
	if a.at != model.Never {
		a.share = s
		a.number = s.limiter.nextNumber()
		*slot = new(a)
		s.alarms.ReplaceOrInsert(*slot)
	}
}

// stop removes the alarm in a slot, if there is one.
func stop(slot **alarm) {
	if a := *slot; a != nil {
		a.share.alarms.Delete(a)
		*slot = nil
	}
}

func (s *Share) offer(seq uint64) {
	s.offers = append(s.offers, seq)
	s.limiter.offered++
	s.wake.Raise()
}

// Decline says that a subject's messages cannot leave for now. The turns that are reserved for them go to other
// subjects.
func (s *Share) Decline(subject string) {
	if s.isUnused() {
		return
	}
	s.limiter.lock()
	defer s.limiter.unlock()
	var holders []*lane
	s.holders.AscendGreaterOrEqual(&lane{name: laneName{subject: subject}}, func(ln *lane) bool {
		if ln.name.subject != subject {
			return false
		}
		holders = append(holders, ln)
		return true
	})
	for _, ln := range holders {
		s.limiter.stall(ln)
	}
}

// Forget takes messages out of their lanes. A turn that one of them had goes to the next in line.
func (s *Share) Forget(seqs []uint64) {
	if len(seqs) == 0 {
		return
	}
	s.limiter.lock()
	defer s.limiter.unlock()
	for _, seq := range seqs {
		if w := s.waiters[seq]; w != nil {
			s.remove(w)
		}
	}
}

// add puts a message in the lane that needs the given keys.
func (s *Share) add(name laneName, keys []*key, message order) {
	l := s.limiter
	ln := s.lanes[name]
	if ln == nil {
		ln = &lane{share: s, name: name, number: l.nextNumber(), keys: slices.Clone(keys), patience: minPatience}
		ln.waitsAt = keys[len(keys)-1]
		s.lanes[name] = ln
		for _, k := range keys {
			k.lanes++
		}
	}
	w := &waiter{place: place{list: ln.number, order: message, lane: ln}}
	s.waiters[message.seq] = w
	s.waiting.ReplaceOrInsert(w.place)
	ln.messages++
	l.relist(ln, ln.waitsAt)
	l.touch(ln.waitsAt)
}

// remove takes a message out of its lane.
func (s *Share) remove(w *waiter) {
	l, ln := s.limiter, w.lane
	delete(s.waiters, w.seq)
	stop(&w.expiry)
	ln.messages--
	if _, wasOffered := s.offered.Delete(w.place); wasOffered {
		ln.offered--
		ln.stalled = false
	} else {
		s.waiting.Delete(w.place)
	}
	l.relist(ln, ln.waitsAt)
	l.revoke(ln, ln.offered)
	l.touch(ln.waitsAt)
	if ln.messages == 0 {
		delete(s.lanes, ln.name)
		for _, k := range ln.keys {
			k.lanes--
		}
	}
}

// isAheadOf reports whether a lane has a message that comes before another.
func (ln *lane) isAheadOf(message order) bool {
	if first, found := firstOf(ln.share.offered, ln.number); found && first.order.less(message) {
		return true
	}
	first, found := firstOf(ln.share.waiting, ln.number)
	return found && first.order.less(message)
}

// Close gives up everything that the share holds. The turns of a record that is on its way count as spent.
func (s *Share) Close() {
	l := s.limiter
	l.lock()
	l.shares = slices.DeleteFunc(l.shares, func(other *Share) bool { return other == s })
	s.spend(l.now, func(uint64) bool { return true })
	for p := range s.passes {
		p.giveAllBack()
	}
	l.endRegrouping(&s.regrouping)
	// The order of the map must not decide the order in which the lines are served.
	slices.SortFunc(l.unserved, func(a, b *key) int { return cmp.Compare(a.number, b.number) })
	for s.removeSome() {
		// Other partitions must not wait for the whole of a long backlog.
		l.unlock()
		l.lock()
	}
	l.unlock()
}

// removeSome takes some of the share's messages out of their lanes, and reports whether any are left.
func (s *Share) removeSome() (anyLeft bool) {
	for range maxRemovalsAtOnce {
		last, found := s.waiting.Max()
		if !found {
			last, found = s.offered.Max()
		}
		if !found {
			return false
		}
		s.remove(s.waiters[last.seq])
	}
	return true
}
