package sidecar

// This file has a second kind of run, which checks the keyed rate limit. The sidecars and the broker are those of the
// main simulation. The network is healthy, so that each arrival can be held to the time at which its turn came.

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

var turnSeeds = flag.Uint64("sim.turn-seeds", 4, "how many seeds to simulate with a rate limit")

const (
	turnActions = 120
	// A message may arrive turnSlack before its turn, and turnPatience after it.
	turnSlack    = 15 * time.Millisecond
	turnPatience = 60 * time.Millisecond
)

func TestSimulationKeepsEachKeyInOrderAndAtItsRate(t *testing.T) {
	total := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*turnSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed)
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(seed)
				defer w.end()
				newTurnRun(w, seed%2 == 0).play()
				if *showTrace {
					fmt.Println(strings.Join(w.trace, "\n"))
				}
				if w.violations != nil {
					t.Fatalf("%s\nreplay it with: go test ./sidecar -run EachKey -sim.seed %d -sim.turn-seeds 1 "+
						"-sim.require-checks=false -sim.trace", w.violations[0], seed)
				}
				for name, count := range w.counts {
					total[name] += count
				}
			})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[name], name)
	}
	for _, name := range []string{
		"arrivals that waited for a turn", "cancel", "replace", "move", "block",
		"swap", "swap and move", "restart", "handover", "manifests",
	} {
		if *requireChecks && total[name] == 0 {
			t.Errorf("these seeds had no %q", name)
		}
	}
}

// The key has no message at the time of the change, so no spend tells the log about the new rate.
func TestSimulationKeepsALoweredRateThroughARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(1)
		defer w.end()
		r := newTurnRun(w, false)
		r.startHosts()
		r.install(turnRule{interval: 3 * time.Second, burst: 1})
		for r.most["a"].full.Before(time.Now()) && w.violations == nil {
			r.schedule("a", "")
			r.pass(1100 * time.Millisecond)
		}
		r.install(turnRule{interval: time.Minute, burst: 1})
		r.pass(4 * time.Second)
		r.restart()
		for range 4 {
			r.schedule("a", "")
		}
		r.pass(2 * time.Second)
		if w.violations != nil {
			t.Fatal(w.violations[0])
		}
	})
}

// changeRateLimit is for the main simulation. It has one host store and run a new limit, which the others get when they
// restart. The key is the subject either way, so each subject's messages must still keep their order.
func (w *world) changeRateLimit() {
	if len(w.hosts) == 0 || w.users.anyAtLevelOne() {
		return
	}
	h := pick(w, w.hosts...)
	text := fmt.Sprintf("processors: [{name: limit, subjects: [a, c, %s, %s], rate_limit: {rate: %d/s, burst: %d%s}}]",
		processedSubject, replySubject,
		pick(w, 100, 400), pick(w, 1, 8), pick(w, "", ", key: subject", ", key: subject"))
	file, err := conf.Parse("rules.yaml", text)
	must(err)
	h.inProcess(w.latency(), func() {
		if h.session == nil {
			return
		}
		w.note("host %d applies %s", h.number, text)
		w.counts["changes of the rate limit"]++
		go func() {
			// The faults may defeat either step, which changes no promise.
			_, _, _ = h.session.versions.Add(h.ctx, file, "apply", nil)
			_ = h.session.instance.processors.Sync(h.ctx, h.session.versions)
		}()
	})
}

// turnRule is the rate limit in force. Its zero value is no limit.
type turnRule struct {
	interval time.Duration
	burst    int
	// keyedBy is the header that has the key, or "" if the key is the subject.
	keyedBy string
	// stamp is the value that an unrelated processor gives a header.
	stamp int
}

// file returns processors with the rule. The filter comes after the limit, so what it drops has passed the limit.
func (r turnRule) file() string {
	text := "processors:\n"
	if r.interval > 0 {
		key := ""
		if r.keyedBy != "" {
			key = ", key: headers." + r.keyedBy
		}
		text += fmt.Sprintf("  - {name: limit, rate_limit: {rate: 1/%v, burst: %d%s}}\n", r.interval, r.burst, key)
	}
	text += "  - {name: drop, filter: 'headers.Drop == \"\"'}\n"
	return text + fmt.Sprintf("  - {name: stamp, headers: {set: {Stamp: s%d}}}\n", r.stamp)
}

// turnMessage is what the audit knows of a message.
type turnMessage struct {
	*sentMessage
	header nats.Header
	// The message's place in the order is that of a due time from dueFrom to due.
	// A move to the present leaves that open.
	dueFrom time.Time
	// changed is when it was stored or last moved.
	changed time.Time
	// doomed is set once the message need not arrive.
	doomed bool
	// attemptedAt has the time of each attempt, and audited counts those that the audit has seen.
	attemptedAt []time.Time
	audited     int
}

func (m *turnMessage) isPending() bool { return !m.doomed && !m.arrived() }

// turnRun is a run with a rate limit. Its audit keeps one bucket for each key, from the arrivals alone.
type turnRun struct {
	*world
	// hasFleet is set if there are several instances. Each counts for itself, so each key then stays on one subject.
	hasFleet bool
	messages []*turnMessage

	// rule is in force, and lastLimit is the last rule that had a limit.
	rule, lastLimit turnRule
	// A message that is sent again after a crash costs its key up to one turn. least never counts it, and most does.
	least, most turnBuckets
	// unrefunded is like most, but counts rejections. A log that is read again can lack another partition's refund.
	unrefunded turnBuckets
	// steadySince is when the last swap, restart or handover ended.
	steadySince time.Time
	// isHandingOver is set while a partition has no owner, though the others have.
	isHandingOver bool
	// movedBackAt is when a message was last moved into the past.
	movedBackAt time.Time
	// races has the arrivals that are out of order unless the earlier message leaves straight after.
	races []turnRace
}

// turnRace is an arrival ahead of an earlier message that has the same key and another subject.
type turnRace struct {
	winner, loser *turnMessage
	at            time.Time
}

// turnBucket has the time of a key's last attempt, and when the key has all of its turns again.
type turnBucket struct{ last, full time.Time }

// turnBuckets has a bucket for each key.
type turnBuckets map[string]turnBucket

// turnAt returns the time from which a key has a turn.
func (b turnBuckets) turnAt(key string, rule turnRule) time.Time {
	if rule.interval == 0 {
		return time.Time{}
	}
	return b[key].full.Add(-time.Duration(rule.burst-1) * rule.interval)
}

func (b turnBuckets) charge(key string, at time.Time, cost time.Duration) {
	b[key] = turnBucket{last: at, full: latest(b[key].full, at).Add(cost)}
}

// convert has the turns that each key is missing come back by a new rule.
func (b turnBuckets) convert(from, to turnRule) {
	if from.interval == to.interval && from.burst == to.burst {
		return
	}
	for key, old := range b {
		if old.full.Before(time.Now()) {
			delete(b, key)
			continue
		}
		missing := min(max(float64(old.full.Sub(old.last))/float64(from.interval), 1), float64(to.burst))
		b[key] = turnBucket{last: old.last, full: old.last.Add(time.Duration(missing * float64(to.interval)))}
	}
}

func newTurnRun(w *world, hasFleet bool) *turnRun {
	w.conditions = conditions{
		replicas:     1,
		trimAfter:    pick(w, time.Second, 5*time.Minute),
		retryFor:     time.Hour,
		hostSkew:     pick(w, 0, 3*time.Second),
		limitDivisor: pick(w, 1, 128),
		latency:      200 * time.Microsecond,
	}
	w.start = w.start.Add(-faultsEnd - time.Second) // The time of the network's faults is over.
	return &turnRun{world: w, hasFleet: hasFleet, least: turnBuckets{}, most: turnBuckets{}, unrefunded: turnBuckets{}}
}

func (r *turnRun) startHosts() {
	r.startHost()
	if r.hasFleet {
		r.startHost()
	}
	r.repeat(10*time.Millisecond, time.Hour, r.assign)
	r.awaitOwners()
}

func (r *turnRun) play() {
	r.startHosts()
	r.install(turnRule{interval: time.Second, burst: 1, keyedBy: "Key"})
	for i := 0; i < turnActions && r.violations == nil; i++ {
		r.act()
		r.pass(r.upTo(pick(r.world, 20*time.Millisecond, 700*time.Millisecond)))
	}
	r.awaitCalm()
	r.install(turnRule{})
	r.pass(3 * time.Second)
}

func (r *turnRun) act() {
	action := pick(r.world,
		"schedule", "schedule", "schedule", "schedule", "schedule", "schedule", "schedule", "schedule",
		"cancel", "replace", "replace", "move", "move", "block", "swap", "swap", "swap and move", "restart", "handover")
	r.note("the user's action: %s", action)
	switch action {
	case "schedule":
		for range pick(r.world, 1, 1, 4) {
			r.schedule(pick(r.world, "a", "b", "c", "d"), "")
		}
	case "swap":
		r.swap()
	case "swap and move":
		r.swapAndMove()
	case "restart":
		r.restart()
	case "handover":
		r.awaitCalm()
		owner := r.owners[r.random.IntN(simPartitions)].Load()
		close(owner.revoked)
		r.isHandingOver = true
		r.awaitOwners()
		r.isHandingOver = false
	default:
		pending := r.pending()
		if len(pending) == 0 {
			return
		}
		// The oldest are at the heads of their lines.
		r.change(pending[r.random.IntN(pick(r.world, min(len(pending), 3), len(pending)))], action)
	}
	r.counts[action]++
}

func (r *turnRun) pending() []*turnMessage {
	return slices.DeleteFunc(slices.Clone(r.messages), func(m *turnMessage) bool { return !m.isPending() })
}

func (r *turnRun) someDue() time.Time {
	return time.Now().Add(pick(r.world, 0, 0, r.upTo(time.Second)))
}

func (r *turnRun) schedule(subject, id string) {
	scope := ""
	if r.hasFleet {
		scope = subject
	}
	h := nats.Header{"Key": {scope + pick(r.world, "k", "k", "l")}, "Other": {scope + pick(r.world, "k", "m", "n")}}
	if r.oneIn(8) {
		h.Set("Drop", "yes")
	}
	r.users.scheduleWith(subject, id, r.someDue(), h)
	sent := r.users.sent[len(r.users.sent)-1]
	r.messages = append(r.messages, &turnMessage{
		sentMessage: sent,
		header:      h,
		dueFrom:     sent.due,
		changed:     time.Now(),
		doomed:      h.Get("Drop") != "" || sent.expires || sent.oversized || sent.block != nil,
	})
}

func (r *turnRun) change(m *turnMessage, action string) {
	m.doomed = action != "move"
	switch action {
	case "cancel":
		r.users.publish(m.subject, nats.Header{header.Cancel: {m.id}}, "")
	case "replace":
		r.schedule(m.subject, m.id)
	case "block":
		r.users.blockOrLift(m.sentMessage)
	case "move":
		r.move(m, r.someDue())
	}
}

func (r *turnRun) move(m *turnMessage, due time.Time) {
	m.due = due
	m.changed = time.Now()
	if m.due.After(m.changed) || m.due.Before(m.dueFrom) {
		m.dueFrom = m.due
	}
	r.users.publish(m.subject, nats.Header{header.Move: {m.id}, header.At: {timeText(m.due)}}, "")
}

// swapAndMove moves a message into the past while a swap has it go through the processors again.
func (r *turnRun) swapAndMove() {
	r.swap()
	r.run(r.now() + r.upTo(time.Millisecond))
	if pending := r.pending(); len(pending) > 0 {
		m := pick(r.world, pending...)
		r.movedBackAt = time.Now()
		r.move(m, latest(m.dueFrom.Add(-r.upTo(5*time.Second)), r.messages[0].stored))
	}
}

func (r *turnRun) swap() {
	rule := r.lastLimit
	switch pick(r.world, "rate", "rate", "burst", "key", "remove", "unrelated") {
	case "rate":
		rule.interval = pick(r.world, time.Second, 2*time.Second, 4*time.Second)
	case "burst":
		rule.burst = pick(r.world, 1, 2, 3)
	case "key":
		rule.keyedBy = pick(r.world, "Key", "Key", "Other", "")
	case "remove":
		rule = turnRule{}
	case "unrelated":
		rule.stamp++
	}
	r.awaitCalm()
	r.install(rule)
}

// install stores a rule as the next version of the processors, and has every host run it.
func (r *turnRun) install(rule turnRule) {
	if r.violations != nil {
		return
	}
	r.note("the rule is now %+v", rule)
	if rule.interval > 0 {
		r.least.convert(r.lastLimit, rule)
		r.most.convert(r.lastLimit, rule)
		r.unrefunded.convert(r.lastLimit, rule)
		r.lastLimit = rule
	}
	r.rule = rule

	file, err := conf.Parse("rules.yaml", rule.file())
	must(err)
	hosts, done := slices.Clone(r.hosts), make(chan struct{})
	go func() {
		defer close(done)
		_, _, err = hosts[0].session.versions.Add(hosts[0].ctx, file, "apply", nil)
		for _, h := range hosts {
			err = cmp.Or(err, h.session.instance.processors.Sync(h.ctx, h.session.versions))
		}
	}()
	r.await("the swap", func() bool { return wait.Closed(done) && err == nil })
}

// restart crashes a host, often before it has settled its last deliveries, and starts another.
func (r *turnRun) restart() {
	r.awaitCalm()
	pick(r.world, r.hosts...).crash()
	if !r.hasFleet {
		r.run(r.now() + r.upTo(pick(r.world, 50*time.Millisecond, 3*time.Second)))
	}
	r.startHost()
	r.awaitOwners()
}

func (r *turnRun) awaitOwners() {
	r.most = maps.Clone(r.unrefunded)
	r.await("an owner for each partition", func() bool {
		for number := range r.owners {
			owner := r.owners[number].Load()
			if owner == nil || owner.host.crashed || wait.Closed(owner.revoked) || !owner.partition.Owns() {
				return false
			}
		}
		return !slices.ContainsFunc(r.hosts, func(h *host) bool { return h.session == nil })
	})
}

// run is runUntil, and notes the time of each attempt.
func (r *turnRun) run(end time.Duration) {
	for r.now() < end && r.violations == nil {
		r.runUntil(r.now() + 1)
		for _, m := range r.messages {
			if len(m.attemptedAt) < m.attempts {
				m.attemptedAt = append(m.attemptedAt, time.Now())
			}
		}
	}
}

// await lets the world go on until a disturbance is over.
func (r *turnRun) await(what string, isOver func() bool) {
	for limit := r.now() + time.Minute; r.violations == nil && !isOver(); {
		if r.now() > limit {
			r.fail("model: waited in vain for %s", what)
		}
		r.run(r.now() + time.Millisecond)
	}
	r.steadySince = time.Now()
	r.auditArrivals()
}

// awaitCalm waits for a moment at which nothing is about to be released. Otherwise the audit could not tell on which
// side of a swap or a crash that falls.
func (r *turnRun) awaitCalm() {
	isNear := func(t time.Time) bool { return time.Until(t).Abs() < 2*turnSlack }
	for r.violations == nil {
		isCalm := !isNear(r.steadySince)
		for _, m := range r.messages {
			isCalm = isCalm && (m.arrived() || !isNear(m.due) && !isNear(m.changed))
		}
		for _, buckets := range []turnBuckets{r.least, r.most, r.unrefunded} {
			for key, b := range buckets {
				isCalm = isCalm && !isNear(b.full) && !isNear(buckets.turnAt(key, r.rule))
			}
		}
		if isCalm {
			return
		}
		r.pass(turnSlack)
	}
}

// pass lets time go by, and audits it.
func (r *turnRun) pass(length time.Duration) {
	for end := r.now() + length; r.now() < end && r.violations == nil; {
		r.run(min(end, r.now()+turnPatience/2))
		r.auditArrivals()
		r.auditRaces()
		r.auditWaiting()
	}
}

func (r *turnRun) keyOf(m *turnMessage) string {
	return cmp.Or(m.header.Get(r.rule.keyedBy), m.subject)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// auditArrivals charges the attempts since its last call to their keys, in order.
func (r *turnRun) auditArrivals() {
	for r.violations == nil {
		var next *turnMessage
		for _, m := range r.messages {
			if m.audited < len(m.attemptedAt) {
				if next == nil || m.attemptedAt[m.audited].Before(next.attemptedAt[next.audited]) {
					next = m
				}
			}
		}
		if next == nil {
			return
		}
		r.auditAttempt(next, next.attemptedAt[next.audited])
		next.audited++
	}
}

func (r *turnRun) auditAttempt(m *turnMessage, at time.Time) {
	key, isFirst, cost := r.keyOf(m), m.audited == 0, r.rule.interval
	if isFirst {
		r.auditOrder(m, at)
	}
	switch {
	case cost == 0 || m.oversized && !isFirst: // The second attempt at an oversized message is its dead letter.
		return
	case !isFirst:
		r.counts["repeats"]++
		r.least.charge(key, at, 0)
		r.most.charge(key, at, cost)
		r.unrefunded.charge(key, at, cost)
		return
	case m.oversized:
		r.counts["rejections"]++
		cost = 0
	}
	turn := r.least.turnAt(key, r.rule)
	if early := turn.Sub(at); early > turnSlack {
		r.fail("rate: %v arrived %v before the turn of key %s", m, early, key)
	}
	if turn.After(m.due) {
		r.counts["arrivals that waited for a turn"]++
	}
	r.least.charge(key, at, cost)
	r.most.charge(key, at, cost)
	r.unrefunded.charge(key, at, r.rule.interval)
}

// auditOrder looks for a message with the same key that should have come first.
func (r *turnRun) auditOrder(m *turnMessage, at time.Time) {
	for _, other := range r.messages {
		isEarlier := cmp.Or(other.due.Compare(m.dueFrom), cmp.Compare(other.seq, m.seq)) < 0
		hasArrived := other.arrived() && other.arrivals[0].at.Before(at)
		isNew := at.Sub(other.changed) < turnSlack
		if !isEarlier || hasArrived || isNew || other.doomed || r.keyOf(other) != r.keyOf(m) {
			continue
		}
		if other.subject == m.subject {
			r.fail("order: %v overtook %v", m, other)
		}
		// A message that has only just come due may not have reached the line. One that is moved to the front takes a
		// turn that was reserved for its own subject.
		wasInLine := at.Sub(latest(other.due, other.changed)) > turnPatience && !r.isHandingOver
		if r.rule.interval > 0 && wasInLine && at.Sub(r.movedBackAt) > turnSlack {
			r.races = append(r.races, turnRace{winner: m, loser: other, at: at})
		}
	}
}

// auditRaces requires that subjects race each other only if there are turns for both.
func (r *turnRun) auditRaces() {
	for len(r.races) > 0 && time.Since(r.races[0].at) > turnPatience {
		race := r.races[0]
		r.races = r.races[1:]
		if race.loser.isPending() && race.loser.changed.Before(race.at) {
			r.fail("order: %v took the turn of %v", race.winner, race.loser)
		}
	}
}

func (r *turnRun) auditWaiting() {
	for _, m := range r.messages {
		key := r.keyOf(m)
		ready := latest(m.due, m.changed, r.most.turnAt(key, r.rule), r.steadySince)
		if waited := time.Since(ready); m.isPending() && waited > turnPatience {
			r.fail("waiting: %v still waits, though key %s has had a turn for %v", m, key, waited)
		}
	}
}
