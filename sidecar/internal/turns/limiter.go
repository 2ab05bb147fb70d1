package turns

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	btreeDegree = 16
	// maxCatchUp is how much lateness a key with a backlog makes up for, if it has more than one turn a second. Without
	// that, the time that each round takes would cost a high rate most of its turns.
	maxCatchUp = int64(100 * time.Millisecond)
	// maxStartWait is how long a starting instance gives no turn, while it has partitions to load.
	maxStartWait = int64(10 * time.Second)
)

// Rules returns the rate limits of the running processors. The generation changes whenever the processors do.
type Rules func() (generation uint64, rates []model.Rate)

// Limiter has the turns of one instance. It is safe for concurrent use.
type Limiter struct {
	clock func() int64
	rules Rules

	// mu guards the fields below, and everything in the limiter's shares and passes. Take it with lock.
	mu sync.Mutex
	// now is the time at which the lock was taken.
	now        int64
	generation uint64
	limits     map[uint64]*limit
	// lines has the lanes that wait for a turn, by key and then by their first messages.
	lines *btree.BTreeG[place]
	// unserved has the keys whose lines are served before the lock is given up.
	unserved []*key
	shares   []*Share
	// numbered counts the keys, lanes and alarms so far. Their numbers put them in an order that is always the same.
	numbered uint64
	offered  uint64

	// expected counts the partitions for which the start waits, until closedUntil at most.
	expected    int
	closedUntil int64
	// regroupUntil is the latest time of any of the regroupings.
	regroupings  map[*regrouping]struct{}
	regroupUntil int64
}

// limit is one rate limit. It outlives its processor for as long as any key has turns missing.
type limit struct {
	// id is the Limit of the rate. It never changes, so it can be read without the lock.
	id   uint64
	rate model.Rate
	keys map[uint64]*key
	// spansSubjects is set if the limit had a key expression when a message last reached it.
	spansSubjects bool
	// The idle keys are next removed when there are sweepSize keys. sweptAt is when that was last done.
	sweepSize int
	sweptAt   int64
}

// key is the state of one key of a limit.
type key struct {
	limit  *limit
	hash   uint64
	number uint64
	spent  model.Spent
	// reserved counts the turns that lanes and passes hold. proposed is how many of them are in records on their way.
	reserved, proposed int32
	// lanes counts the lanes that need the key, and listed those of them that stand in its line.
	lanes, listed int32
	// The line has had lanes since backlogFrom, with short gaps at most. It last had one at backlogTo.
	backlogFrom, backlogTo int64
	// alarm is set while the line waits for the time of the next turn.
	alarm *alarm
	// isUnserved is set while the key is in Limiter.unserved.
	isUnserved bool
}

// NewLimiter returns a limiter whose keys have all of their turns. The clock is the broker's.
func NewLimiter(clock func() int64, rules Rules) *Limiter {
	return &Limiter{
		clock:       clock,
		rules:       rules,
		limits:      map[uint64]*limit{},
		lines:       btree.NewG(btreeDegree, place.less),
		regroupings: map[*regrouping]struct{}{},
	}
}

// lock takes the lock, and brings the time and the rules up to date.
func (l *Limiter) lock() {
	l.mu.Lock()
	l.now = l.clock()
	if generation, rates := l.rules(); generation != l.generation {
		l.generation = generation
		l.follow(rates)
	}
}

// unlock serves the lines that have changed, and gives up the lock.
func (l *Limiter) unlock() {
	l.serveTouched()
	l.mu.Unlock()
}

func (l *Limiter) serveTouched() {
	// Serving a line can add to the list.
	served := 0
	for served < len(l.unserved) {
		l.serve(l.unserved[served])
		served++
	}
	clear(l.unserved)
	l.unserved = l.unserved[:0]
}

func (l *Limiter) nextNumber() uint64 {
	l.numbered++
	return l.numbered
}

// FollowRules puts the running rules in force. Any other call does that too, but may come much later.
func (l *Limiter) FollowRules() {
	l.lock()
	l.unlock()
}

// follow puts the rates in force, and forgets the other limits once their keys are idle.
func (l *Limiter) follow(rates []model.Rate) {
	for id, lim := range l.limits {
		i := slices.IndexFunc(rates, func(rate model.Rate) bool { return rate.Limit == id })
		if i >= 0 {
			lim.setRate(rates[i], l.now)
			continue
		}
		// Before any partition is owned, the clock may not have been set.
		if len(l.shares) > 0 {
			lim.sweep(l.now)
		}
		if len(lim.keys) == 0 {
			delete(l.limits, id)
		}
	}
	for _, rate := range rates {
		l.limitFor(rate)
	}
	for _, s := range l.shares {
		l.beginRegrouping(&s.regrouping)
	}
	l.serveAll()
}

// limitFor returns a rate's limit. The rate is put in force only if the limit is new.
func (l *Limiter) limitFor(rate model.Rate) *limit {
	lim := l.limits[rate.Limit]
	if lim == nil {
		lim = &limit{id: rate.Limit, rate: rate, keys: map[uint64]*key{}}
		l.limits[rate.Limit] = lim
	}
	return lim
}

// keyFor returns the state of a key, or nil if the key is new and the limit has no room for it.
func (l *Limiter) keyFor(lim *limit, hash uint64) *key {
	if k := lim.keys[hash]; k != nil {
		return k
	}
	// A full table is swept at most once a second.
	isFull := len(lim.keys) >= processing.MaxRateKeys
	if len(lim.keys) >= lim.sweepSize && (!isFull || l.now-lim.sweptAt > int64(time.Second)) {
		lim.sweep(l.now)
	}
	if len(lim.keys) >= processing.MaxRateKeys {
		return nil
	}
	k := &key{limit: lim, hash: hash, number: l.nextNumber()}
	lim.keys[hash] = k
	return k
}

// Learn takes what a partition's log says that keys have spent. The keys may have spent more in other partitions.
func (l *Limiter) Learn(learned []model.SpentKeys) {
	const keysAtOnce = 1024
	for _, of := range learned {
		for keys := range slices.Chunk(of.Keys, keysAtOnce) {
			l.learn(of.Rate, keys)
		}
	}
}

func (l *Limiter) learn(rate model.Rate, keys []model.SpentKey) {
	l.lock()
	defer l.unlock()
	lim := l.limitFor(rate)
	for _, learned := range keys {
		if k := l.keyFor(lim, learned.Key); k != nil {
			k.spent = k.spent.Merge(learned.Convert(rate, lim.rate, l.now))
		}
	}
}

// Refund takes the refunds of a record that this instance has written and read back.
func (l *Limiter) Refund(refunds []model.Refund) { l.refund(refunds, false) }

// LearnRefunds takes the refunds of any other record. A later spend that the limiter has learned from another partition
// already allows for them.
func (l *Limiter) LearnRefunds(refunds []model.Refund) { l.refund(refunds, true) }

func (l *Limiter) refund(refunds []model.Refund, onlyIfLast bool) {
	if len(refunds) == 0 {
		return
	}
	l.lock()
	defer l.unlock()
	for _, refund := range refunds {
		lim := l.limits[refund.Limit]
		if lim == nil {
			continue
		}
		if k := lim.keys[refund.Key]; k != nil && (!onlyIfLast || k.spent.At == refund.At) {
			k.spent = refund.Apply(k.spent, lim.rate)
			l.touch(k)
		}
	}
}

// Expect says that a partition is being loaded. Call arrived when the limiter has learned all of its log, or when it
// is given up. Any partition may have a key's last spend, so an instance that has no partition yet gives no turn until
// those that it expects have arrived. An instance that is already at work does not stop for a new partition.
func (l *Limiter) Expect() (arrived func()) {
	l.lock()
	defer l.unlock()
	if len(l.shares) > 0 {
		return func() {}
	}
	l.expected++
	l.closedUntil = l.now + maxStartWait
	return sync.OnceFunc(func() {
		l.lock()
		defer l.unlock()
		l.expected--
		if l.expected == 0 {
			l.closedUntil = 0
			l.serveAll()
		}
	})
}

// Progress returns the number of offers so far, and the time of the next alarm or model.Never. It is for the test clock.
func (l *Limiter) Progress() (offers uint64, nextAlarm int64) {
	l.lock()
	defer l.unlock()
	nextAlarm = model.Never
	for _, s := range l.shares {
		nextAlarm = min(nextAlarm, s.nextAlarm())
	}
	return l.offered, nextAlarm
}

func (lim *limit) setRate(rate model.Rate, now int64) {
	if rate == lim.rate {
		return
	}
	for _, k := range lim.keys {
		k.spent = k.spent.Convert(lim.rate, rate, now)
	}
	lim.rate = rate
}

// sweep removes the keys that have all of their turns, and that nothing refers to.
func (lim *limit) sweep(now int64) {
	maps.DeleteFunc(lim.keys, func(_ uint64, k *key) bool {
		return k.spent.Until <= now && k.reserved == 0 && k.lanes == 0
	})
	lim.sweepSize = min(2*len(lim.keys)+1024, processing.MaxRateKeys)
	lim.sweptAt = now
}

// catchUp returns how much lateness a backlog may make up for.
func (lim *limit) catchUp() int64 {
	if lim.rate.Interval >= int64(time.Second) {
		return 0
	}
	return maxCatchUp
}

// isSlowerThan puts all limits in one order, by their intervals.
func (lim *limit) isSlowerThan(other *limit) bool {
	return cmp.Or(cmp.Compare(lim.rate.Interval, other.rate.Interval), cmp.Compare(lim.id, other.id)) > 0
}

func (k *key) hasBacklog(now int64) bool { return k.listed > 0 || now-k.backlogTo < k.limit.catchUp() }

// nextFrom returns when the key's next turn begins, not counting those that are reserved. It is before now by at most
// catchUp.
func (k *key) nextFrom(now int64) (from, catchUp int64) {
	if !k.hasBacklog(now) {
		return max(k.spent.Until, now), 0
	}
	catchUp = k.limit.catchUp()
	return max(k.spent.Until, min(k.backlogFrom, now), now-catchUp), catchUp
}

// freeAt returns the time from which a key has a free turn. It is model.Never if a reserved turn must first be spent or
// given back.
func (l *Limiter) freeAt(k *key) int64 {
	from, catchUp := k.nextFrom(l.now)
	rate := k.limit.rate
	ahead := (int64(k.reserved) + 1 - rate.Burst) * rate.Interval
	if ahead > catchUp {
		return model.Never
	}
	at := max(from+ahead, l.closedUntil)
	if k.limit.spansSubjects {
		return max(at, l.regroupUntil)
	}
	return at
}

// giveBack frees a reserved turn.
func (l *Limiter) giveBack(k *key) {
	k.reserved--
	l.touch(k)
}
