package sidecar

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const simMaxWait = 100 * time.Millisecond

// debounce starts a publisher who replaces one message for several times simMaxWait, and never rests for as long as
// the delay that it asks for.
func (u *users) debounce() {
	if u.anyAtLevelOne() {
		return
	}
	subject := pick(u.world, "a", "b", coreSubject, processedSubject)
	pause := pick(u.world, 10*time.Millisecond, 30*time.Millisecond)
	ends := time.Now().Add(4 * simMaxWait)
	number := len(u.debounces)
	u.debounces = append(u.debounces, nil)

	var publish func(id string)
	publish = func(id string) {
		u.scheduleWith(subject, id, time.Now().Add(time.Second), nats.Header{header.MaxWait: {simMaxWait.String()}})
		m := u.sent[len(u.sent)-1]
		m.debounced = true
		u.debounces[number] = append(u.debounces[number], m)
		if time.Now().Before(ends) {
			u.after(u.upTo(pause), func() { publish(m.id) })
		}
	}
	publish("")
}

// auditDebounces checks the bounds, and gives each message the due time that the other checks hold it to.
func (u *users) auditDebounces() {
	tolerance := 2 * u.conditions.serverSkew
	for _, messages := range u.debounces {
		// first is the first of the messages that have replaced each other.
		var first *sentMessage
		for _, m := range messages {
			owner := u.owners[u.names.Partition(m.subject, simPartitions)].Load()
			if owner == nil {
				return // The check of the final states reports it.
			}
			final, _ := owner.partition.Tracker().Get(m.subject, model.DefaultID(m.seq))
			m.due = time.Unix(0, final.Due)
			if first == nil {
				first = m
			}

			u.ran(checkMaxWait)
			bound := first.stored.Add(simMaxWait + tolerance)
			if m.due.After(bound) && m.due.After(m.stored.Add(tolerance)) {
				u.fail("Max-Wait: %v is due %v after %v was stored", m, m.due.Sub(first.stored), first)
			}
			// In a later wait, a message of an earlier one may still be there to be delivered.
			if first == messages[0] && m.stored.After(bound) {
				u.fail("Max-Wait: %v replaced a message that had reached its bound", m)
			}
			// A message that the owner got to ended its wait, even if it then gave way, or was refused and replaced.
			if final.State != model.Replaced || u.released[m.seq] {
				first = nil
			}
		}
	}
}
