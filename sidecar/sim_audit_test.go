package sidecar

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// promptly is how late a message may be while only other subjects are in trouble.
const promptly = 250 * time.Millisecond

// audit holds the users' history against the promises. Of the sidecars it asks only how each message ended.
func (u *users) audit() {
	for number, r := range u.requests {
		if r.answer == nil {
			u.fail("P4: request %d got no answer", number)
			return
		}
	}
	for _, m := range u.sent {
		u.auditEnding(m)
		u.auditTime(m)
		u.auditRequests(m)
		if len(m.arrivals) > 1 && m.subject != coreSubject || m.deadLetters > 1 {
			u.fail("P5: %v is stored %d times, and %d times as a dead letter", m, len(m.arrivals), m.deadLetters)
		}
	}
	u.auditOrder()
}

func (m *sentMessage) String() string {
	return fmt.Sprintf("message %d (#%d, %s on %s)", m.number, m.seq, m.id, m.subject)
}

func (m *sentMessage) arrived() bool { return len(m.arrivals) > 0 }

// place is the due time that the message had in the end, and since when.
func (m *sentMessage) place() (due, since time.Time) {
	due, since = m.due, m.stored
	for _, r := range m.requests {
		if !r.moveTo.IsZero() && r.answer.Done > 0 {
			due, since = r.moveTo, r.stored
		}
	}
	return due, since
}

// before reports whether a true time was before another on every server's clock.
func (u *users) before(at, due time.Time) bool { return at.Add(u.weather.serverSkew).Before(due) }

func (u *users) auditEnding(m *sentMessage) {
	holder := u.holders[u.names.Partition(m.subject, simPartitions)].Load()
	if holder == nil {
		u.fail("P1: %v has no owner", m)
		return
	}
	ending, _ := holder.p.Tracker().Get(m.subject, "#"+strconv.FormatUint(m.seq, 10))
	u.counts[ending.State.String()]++
	hasCause := map[model.State]bool{
		model.Delivered: m.arrived(),
		model.Cancelled: m.block != nil || slices.ContainsFunc(m.requests, func(r *userRequest) bool { return r.moveTo.IsZero() && r.answer.Done > 0 }),
		model.Replaced:  m.replaced,
		model.Expired:   m.expires,
		model.Filtered:  m.subject == processedSubject && isFiltered(m.number),
		model.Dead:      m.deadLetters > 0 && (m.oversized || u.weather.retryFor < giveUpAt),
	}
	// One that may have arrived unheard is dead-lettered all the same, once its retries run out.
	mayArrive := ending.State == model.Delivered || ending.State == model.Dead && ending.MaybeSent
	if !hasCause[ending.State] || m.arrived() && !mayArrive || m.deadLetters > 0 && ending.State != model.Dead {
		u.fail("P1: %v is %q, with %d arrivals and %d dead letters", m, ending.State, len(m.arrivals), m.deadLetters)
	}
}

func (u *users) auditTime(m *sentMessage) {
	due, _ := m.place()
	for _, a := range m.arrivals {
		if u.before(a.at, due) || a.due != timeText(due) {
			u.fail("P2: %v was due at %s, and arrived at %s as due at %s", m, timeText(due), timeText(a.at), a.due)
		}
	}
	if !m.arrived() {
		return
	}
	if m.block != nil && !m.block.lifted && u.before(m.block.stored, due) {
		u.fail("P3: %v arrived, though it was blocked %v before its due time", m, due.Sub(m.block.stored))
	}
	if m.inTrial && slices.Contains(untroubled, m.subject) {
		u.counts["timed beside trouble"]++
		if late := m.arrivals[0].at.Sub(due); late > promptly {
			u.fail("P7: %v was %v late while other subjects were in trouble", m, late)
		}
	}
}

func (u *users) auditRequests(m *sentMessage) {
	due := m.due
	for _, r := range m.requests {
		a, isMove := r.answer, !r.moveTo.IsZero()
		switch {
		case isMove && a.Done > 0:
			due = r.moveTo
		case !isMove && u.before(r.stored, due) && (m.arrived() || !r.byTag && a.TooLate > 0):
			u.fail("P3: %v was cancelled %v before its due time, and the cancel lost", m, due.Sub(r.stored))
		case r.byTag && a.TooLate == 0 && m.arrived() && !m.failed && !m.replaced && m.arrivals[0].at.After(r.stored):
			u.fail("P4: %v arrived after the answer %+v", m, *a)
		case r.byTag:
		case a.TooLate == 0 && m.arrived(), a.TooLate > 0 && !m.arrived() && m.deadLetters == 0:
			u.fail("P4: %v arrived %d times, but the answer was %+v", m, len(m.arrivals), *a)
		}
	}
}

// auditOrder lets a message be overtaken only if it was retried, or was not in line when the other came due.
func (u *users) auditOrder() {
	arrived := slices.DeleteFunc(slices.Clone(u.sent), func(m *sentMessage) bool { return !m.arrived() })
	slices.SortFunc(arrived, func(a, b *sentMessage) int {
		return cmp.Or(cmp.Compare(a.subject, b.subject), a.arrivals[0].at.Compare(b.arrivals[0].at))
	})
	for i, m := range arrived {
		due, since := m.place()
		for j := i - 1; j >= 0 && arrived[j].subject == m.subject && !m.failed; j-- {
			other := arrived[j]
			otherDue, otherSince := other.place()
			if cmp.Or(due.Compare(otherDue), cmp.Compare(m.seq, other.seq)) < 0 && (u.before(since, otherDue) || !since.After(otherSince)) {
				u.fail("P6: %v overtook %v", other, m)
				break
			}
		}
	}
}
