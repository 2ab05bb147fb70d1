package sourcing_test

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

// longestFault is the longest that a freeze, a stall or a late call lasts.
const longestFault = 6 * time.Second

// situation is something that the seeds together must bring about, or they would show nothing about it.
type situation string

const (
	crashes        situation = "crashes of a keeper"
	rivals         situation = "starts of a second keeper"
	changes        situation = "changes of the sources"
	stalls         situation = "stalls of a JetStream source"
	leaderChanges  situation = "changes of the log's leader"
	lostPositions  situation = "lost positions"
	removedByHand  situation = "JetStream sources removed by hand"
	closings       situation = "closings of the log"
	purges         situation = "purges of an origin"
	deletions      situation = "deletions of one message"
	recreations    situation = "origins created again"
	restores       situation = "origins restored"
	powerLosses    situation = "power losses"
	freezes        situation = "freezes of a keeper"
	failedCalls    situation = "calls that failed with no effect"
	lostReplies    situation = "calls that failed after their effect"
	lateCalls      situation = "calls that failed before their effect"
	conflicts      situation = "conflicts over the ledger"
	readsAhead     situation = "reads ahead of a full ledger"
	upgrades       situation = "starts at level 1"
	truncations    situation = "truncations of the log"
	heldBack       situation = "truncations held back by the ledger"
	dropped        situation = "copies dropped for their Nats-Msg-Id"
	stuck          situation = "copies refused for their size"
	ignoredCopies  situation = "copies ignored"
	ignoredFetches situation = "fetched messages ignored"
	takenCopies    situation = "copies applied"
	takenFetches   situation = "fetched messages applied"
	references     situation = "messages dead-lettered by reference"
	missedMessages situation = "missed messages compared with the count"
	exactCounts    situation = "counts that had to be exact, and were not zero"
	zeroCounts     situation = "counts that had to be zero"
	cancelsAfter   situation = "cancels that applied after their message"
	cancelsBefore  situation = "cancels that applied before their message"
)

var faults = []situation{
	crashes, rivals, changes, stalls, leaderChanges, lostPositions, removedByHand, purges, deletions, recreations, restores,
	closings,
}

var situations = slices.Concat(faults, []situation{
	powerLosses, freezes, failedCalls, lostReplies, lateCalls, conflicts, upgrades, truncations, heldBack, dropped, stuck, ignoredCopies,
	ignoredFetches, takenCopies, takenFetches, references, missedMessages, exactCounts, zeroCounts, cancelsAfter,
	cancelsBefore, readsAhead,
})

// conditions are chosen anew for each seed, so that different seeds stress different things.
type conditions struct {
	// faults has the kinds that occur. With every kind in each seed, one would hide the effects of another.
	faults                   []situation
	faultEvery, publishEvery time.Duration
	latency, duplicateWindow time.Duration
	// skew is how far the clock of an origin's server may be off.
	skew time.Duration
	// server is set if one server has all the streams.
	server string
	limits sourcing.Limits

	failOneIn, freezeOneIn, collideOneIn, largeOneIn int
}

func (w *world) chooseConditions() {
	isLeftOut := func(kind situation) bool {
		return w.oneIn(2) || *without != "" && regexp.MustCompile(*without).MatchString(string(kind))
	}
	w.conditions = conditions{
		faults:          slices.DeleteFunc(slices.Clone(faults), isLeftOut),
		faultEvery:      pick(w, 300*time.Millisecond, time.Second, 3*time.Second),
		publishEvery:    pick(w, 40*time.Millisecond, 150*time.Millisecond, 600*time.Millisecond),
		latency:         pick(w, time.Millisecond, 10*time.Millisecond, 50*time.Millisecond),
		duplicateWindow: pick(w, time.Second, 2*time.Minute),
		skew:            pick(w, 0, 0, 30*time.Millisecond),
		limits:          pick(w, sourcing.DefaultLimits, sourcing.Limits{Scan: 30, Gaps: 6, Fetches: 4}),
		failOneIn:       pick(w, 0, 100, 15),
		freezeOneIn:     pick(w, 0, 200, 40),
		collideOneIn:    pick(w, 0, 10, 2),
		largeOneIn:      pick(w, 0, 0, 100, 15),
	}
	if w.conditions.skew == 0 {
		w.conditions.server = pick(w, "", "only")
	}
	if w.conditions.server != "" && w.oneIn(3) {
		w.conditions.allowPowerLoss()
	}
	w.note("%+v", w.conditions)
}

// allowPowerLoss lets each origin lose its end once. Only the times of its messages show that, and most other
// faults can make the keeper overlook them, so those are left out.
func (c *conditions) allowPowerLoss() {
	c.faults = []situation{powerLosses, stalls, crashes}
	c.limits = sourcing.DefaultLimits
	c.failOneIn = 0
	c.freezeOneIn = 0
}

// sometimes is like oneIn, but is never true once the faults have ended.
func (w *world) sometimes(n int) bool { return w.now < faultsEnd && w.oneIn(n) }

func (w *world) latency() time.Duration { return w.upTo(w.conditions.latency) }

func (w *world) faultLength() time.Duration {
	return w.upTo(pick(w, 200*time.Millisecond, 2*time.Second, longestFault))
}

func (w *world) injectFault() {
	if len(w.conditions.faults) == 0 || w.ledger.revision == 0 {
		return
	}
	kind := pick(w, w.conditions.faults...)
	if w.log.atLevelOne && slices.Contains([]situation{leaderChanges, lostPositions, removedByHand, restores, closings}, kind) {
		return // Level 1 keeps no marks, so it would take the copies again.
	}
	o := pick(w, w.origins...)
	if kind == powerLosses && !o.canLosePower() || kind == restores && !o.canRestore() || kind == closings && w.log.paused != nil {
		return
	}
	w.counts[kind]++
	w.note("fault: %s", kind)
	switch kind { //nolint:exhaustive // The other situations are not faults.
	case crashes:
		w.crashAll()
		w.after(w.faultLength(), func() { w.startInstance(keepSources) })
	case rivals:
		w.startInstance(keepSources)
	case changes:
		if w.oneIn(2) {
			w.crashAll()
		}
		w.startInstance(replaceWith(w.randomSources()))
	case stalls:
		if len(w.log.copiers) > 0 {
			pick(w, w.log.copiers...).stalledUntil = w.now + w.faultLength()
		}
	case leaderChanges:
		w.log.changeLeader()
	case lostPositions:
		w.log.losePositions()
	case removedByHand:
		w.log.setCopiers(nil)
	case closings:
		w.log.close()
		w.after(w.faultLength(), w.log.open)
	case purges:
		o.purge()
	case deletions:
		o.deleteOne()
	case recreations:
		o.backups = nil
		o.replace(backup{})
	case restores:
		o.restore()
	case powerLosses:
		o.losePower()
	}
}

// truncate does what a checkpoint does: it chooses a place, asks the ledger, and purges the log a little later.
func (w *world) truncate() {
	if w.ledger.revision == 0 {
		return // No instance of this level has started yet.
	}
	wanted := uint64(len(w.log.entries))
	w.after(w.latency(), func() {
		needed, err := w.reporter().FirstNeeded(context.Background())
		must(err)
		if needed < wanted {
			w.counts[heldBack]++
		}
		w.after(w.latency(), func() { w.log.truncate(min(wanted, needed)) })
	})
}
