package sidecar

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// maxTrialLateness is how late a message may be while only other subjects' targets fail.
const maxTrialLateness = 250 * time.Millisecond

// maxPacedInTrial is how many messages the pace allows during the trial, with what it has saved up before.
const maxPacedInTrial = simCoreRate * int((trialEnds-trialStarts)/time.Second+2)

// promiseCheck names the cases that one check judges. A check with no such case passes without having run,
// so the audit counts them, and the test requires some of each.
type promiseCheck string

const (
	checkFinalState promiseCheck = "P1: final states compared with what arrived"
	checkNotEarly   promiseCheck = "P2: arrivals compared with their due time"
	checkCancelWins promiseCheck = "P3: cancels stored before the due time"
	checkBlockWins  promiseCheck = "P3: blocks stored before the due time"
	checkTooLate    promiseCheck = "P4: answers of too_late"
	checkInTime     promiseCheck = "P4: other answers to a cancel or a move"
	checkStoredOnce promiseCheck = "P5: messages sent more than once to a stream that stored them"
	checkOrder      promiseCheck = "P6: pairs of arrivals whose order is promised"
	checkIsolation  promiseCheck = "P7: messages timed while other targets failed"
	checkReplied    promiseCheck = "P1: deliveries compared with a subscriber's replies"
	checkPace       promiseCheck = "P1: arrivals from a backlog compared with the pace"
	checkRecorded   promiseCheck = "P4: cancelled messages compared with the cancel records"
	checkLevel      promiseCheck = "P1: messages stored at format level 1"
	checkMaxWait    promiseCheck = "Max-Wait: due times compared with their bound"
)

var promiseChecks = []promiseCheck{
	checkFinalState, checkNotEarly, checkCancelWins, checkBlockWins, checkTooLate, checkInTime,
	checkStoredOnce, checkOrder, checkIsolation, checkReplied, checkPace, checkLevel, checkRecorded, checkMaxWait,
}

func (w *world) ran(check promiseCheck) { w.counts[string(check)]++ }

// audit compares what the users did and saw with the promises. It asks the sidecars only how each message ended.
func (u *users) audit() {
	for number, r := range u.requests {
		if r.answer == nil {
			u.fail("P4: request %d got no answer", number)
			return
		}
	}
	u.auditDebounces()
	u.allowForKeptPlaces()
	u.auditSources()
	for _, m := range u.sent {
		u.auditFinalState(m)
		u.auditNotEarly(m)
		u.auditBlock(m)
		u.auditRequests(m)
		u.auditStoredOnce(m)
	}
	u.auditOrder()
	u.auditIsolation()
	u.auditRetries()
	u.auditPace()
}

func (m *sentMessage) String() string {
	return fmt.Sprintf("message %d (#%d, %s on %s)", m.number, m.seq, m.id, m.subject)
}

func (m *sentMessage) arrived() bool { return len(m.arrivals) > 0 }

// allowForKeptPlaces deals with a message that waits for a turn, and is moved to a time that has passed. It may keep
// its due time and its place, so such a move does not count if the message arrived with an earlier due time.
func (u *users) allowForKeptPlaces() {
	for _, m := range u.sent {
		if !u.setAside[m.seq] || !m.arrived() {
			continue
		}
		for _, r := range slices.Backward(m.requests) {
			if !r.isMove() || r.answer.Done == 0 {
				continue
			}
			arrivedAs, err := time.Parse(time.RFC3339Nano, m.arrivals[0].due)
			must(err)
			if !arrivedAs.Before(r.moveTo) || u.surelyBefore(r.stored, r.moveTo) {
				break
			}
			r.keptPlace = true
		}
	}
}

// finalDue returns the due time that the message had after its last move, and when it got that time.
func (m *sentMessage) finalDue() (due, since time.Time) {
	due, since = m.due, m.stored
	for _, r := range m.requests {
		if r.isMove() && r.answer.Done > 0 && !r.keptPlace {
			due, since = r.moveTo, r.stored
		}
	}
	return due, since
}

// surelyBefore reports whether a true time was before another on every server's clock.
func (u *users) surelyBefore(at, due time.Time) bool {
	return at.Add(u.conditions.serverSkew).Before(due)
}

func (u *users) auditFinalState(m *sentMessage) {
	owner := u.owners[u.names.Partition(m.subject, simPartitions)].Load()
	if owner == nil {
		u.fail("P1: %v has no owner", m)
		return
	}
	final, _ := owner.partition.Tracker().Get(m.subject, "#"+strconv.FormatUint(m.seq, 10))
	u.counts[final.State.String()]++
	u.ran(checkFinalState)
	u.auditLevel(m, final)
	u.auditCancelRecord(m, final)
	u.auditAttempt(m, final)

	if m.subject == replySubject && final.State == model.Delivered {
		u.ran(checkReplied)
		if !m.replied {
			u.fail("P1: %v counts as delivered, though its subscriber never replied", m)
		}
	}

	cancelSucceeded := slices.ContainsFunc(m.requests, func(r *userRequest) bool { return !r.isMove() && r.answer.Done > 0 })
	hasCause := map[model.State]bool{
		model.Delivered: m.arrived(),
		model.Cancelled: m.block != nil || m.held || cancelSucceeded || m.payment != nil,
		model.Replaced:  m.replaced,
		model.Expired:   m.expires,
		model.Filtered:  firstToken(m.subject) == processedSubject && isFiltered(m.number),
		model.Dead:      m.deadLetters > 0 && (m.oversized || m.isExhausted() || m.isRefused() || u.conditions.retryFor < giveUpAt),
	}
	// A message whose acknowledgement was lost has arrived, but is dead-lettered once its retries run out.
	mayArrive := final.State == model.Delivered || final.State == model.Dead && final.MaybeSent
	strayArrival := m.arrived() && !mayArrive
	strayDeadLetter := m.deadLetters > 0 && final.State != model.Dead
	passedHold := m.held && final.State != model.Cancelled
	if !hasCause[final.State] || passedHold || strayArrival || strayDeadLetter {
		u.fail("P1: %v is %q, with %d arrivals and %d dead letters", m, final.State, len(m.arrivals), m.deadLetters)
	}
}

func (u *users) auditNotEarly(m *sentMessage) {
	due, _ := m.finalDue()
	for _, a := range m.arrivals {
		u.ran(checkNotEarly)
		if u.surelyBefore(a.at, due) || a.due != timeText(due) {
			u.fail("P2: %v was due at %s, and arrived at %s as due at %s", m, timeText(due), timeText(a.at), a.due)
		}
	}
}

func (u *users) auditBlock(m *sentMessage) {
	due, _ := m.finalDue()
	if m.block == nil || m.block.lifted || !u.surelyBefore(m.block.stored, due) {
		return
	}
	u.ran(checkBlockWins)
	if m.arrived() {
		u.fail("P3: %v arrived, though it was blocked %v before its due time", m, due.Sub(m.block.stored))
	}
}

// auditRequests goes through a message's cancels and moves, in the order in which they were stored.
func (u *users) auditRequests(m *sentMessage) {
	due := m.due
	for _, r := range m.requests {
		if r.isMove() && r.answer.Done > 0 {
			due = r.moveTo
			continue
		}
		if !r.isMove() && u.surelyBefore(r.stored, due) {
			u.ran(checkCancelWins)
			// A tag's answer may count other messages as too late.
			if m.arrived() || !r.byTag && r.answer.TooLate > 0 {
				u.fail("P3: %v was cancelled %v before its due time, and the cancel lost", m, due.Sub(r.stored))
				continue
			}
		}
		u.auditAnswer(m, r)
	}
}

func (u *users) auditAnswer(m *sentMessage, r *userRequest) {
	tooLate := r.answer.TooLate > 0
	if r.byTag {
		// The answer counts only the messages that still had the tag, so only a later arrival can belie it.
		arrivedLater := m.arrived() && !m.failed && !m.replaced && m.arrivals[0].at.After(r.stored)
		if !tooLate && arrivedLater {
			u.fail("P4: %v arrived after the answer %+v", m, *r.answer)
		}
		return
	}

	var isTrue bool
	if tooLate {
		u.ran(checkTooLate)
		isTrue = m.arrived() || m.deadLetters > 0
	} else {
		u.ran(checkInTime)
		isTrue = !m.arrived()
	}
	if !isTrue {
		u.fail("P4: %v arrived %d times, but the answer was %+v", m, len(m.arrivals), *r.answer)
	}
}

func (u *users) auditStoredOnce(m *sentMessage) {
	toStream := hasStream(m.subject)
	if toStream && m.arrived() && m.attempts > 1 {
		u.ran(checkStoredOnce)
	}
	if toStream && len(m.arrivals) > 1 || m.deadLetters > 1 {
		u.fail("P5: %v is stored %d times, and %d times as a dead letter", m, len(m.arrivals), m.deadLetters)
	}
}

// auditOrder compares each message with those that arrived before it on its subject. A message may be
// overtaken if one of its attempts failed, or if it was not yet in the queue when the other came due.
func (u *users) auditOrder() {
	arrived := slices.DeleteFunc(slices.Clone(u.sent), func(m *sentMessage) bool { return !m.arrived() })
	slices.SortFunc(arrived, func(a, b *sentMessage) int {
		return cmp.Or(cmp.Compare(a.subject, b.subject), a.arrivals[0].at.Compare(b.arrivals[0].at))
	})
	for i, m := range arrived {
		if m.failed {
			continue
		}
		due, since := m.finalDue()
		for _, earlier := range slices.Backward(arrived[:i]) {
			if earlier.subject != m.subject {
				break
			}
			earlierDue, earlierSince := earlier.finalDue()
			wasInQueue := u.surelyBefore(since, earlierDue) || !since.After(earlierSince)
			if !wasInQueue {
				continue
			}
			u.ran(checkOrder)
			if cmp.Or(due.Compare(earlierDue), cmp.Compare(m.seq, earlier.seq)) < 0 {
				u.fail("P6: %v overtook %v", earlier, m)
				break
			}
		}
	}
}

// auditIsolation times the trial's messages whose own targets were healthy.
func (u *users) auditIsolation() {
	othersFailed := slices.ContainsFunc(u.sent, func(m *sentMessage) bool {
		return m.inTrial && m.failed && slices.Contains(brokenSubjects, m.subject)
	})
	for _, m := range u.sent {
		if !m.inTrial || !m.arrived() || !slices.Contains(timedSubjects, m.subject) {
			continue
		}
		if othersFailed {
			u.ran(checkIsolation)
		}
		due, _ := m.finalDue()
		if late := m.arrivals[0].at.Sub(due); late > maxTrialLateness {
			u.fail("P7: %v was %v late while only other subjects' targets failed", m, late)
		}
	}
}

// auditRetries counts the attempts that were repeated for the crowd whose target refused during the trial.
func (u *users) auditRetries() {
	const (
		perSecond, maxHosts = 2000, 3
		// A message's first attempt is free, as is its last, and one more after a long outage.
		freeAttempts = 3
		// One second of the budget is saved up.
		seconds = int((trialEnds-trialStarts)/time.Second) + 1
	)
	repeats := 0
	for _, m := range u.sent {
		if m.inTrial && firstToken(m.subject) == brokenSubjects[0] {
			repeats += max(m.attempts-freeAttempts, 0)
		}
	}
	if allowed := maxHosts * seconds * perSecond / u.conditions.limitDivisor; repeats > allowed {
		u.fail("P7: %d attempts were repeated, though the budget allows %d", repeats, allowed)
	}
}

// auditPace counts what arrived on pacedSubject during the trial, when it had a backlog.
func (u *users) auditPace() {
	count := 0
	for _, m := range u.sent {
		if m.subject == pacedSubject && m.arrived() && m.arrivals[0].inTrial {
			u.ran(checkPace)
			count++
		}
	}
	if count > maxPacedInTrial {
		u.fail("P1: a core subscriber got %d messages, though the pace allows %d", count, maxPacedInTrial)
	}
}
