package sourcing_test

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

// onEntry judges what a partition has made of a copy or of a fetched message.
func (w *world) onEntry(stored *streams.LogHeaders, entry *model.Entry) {
	number, err := strconv.Atoi(stored.Header.Get(numberHeader))
	must(err)
	m := w.users.messages[number]
	taken, ignored := takenCopies, ignoredCopies
	if header.Has(stored.Header, header.Fetched) {
		taken, ignored = takenFetches, ignoredFetches
	}
	if entry.Content == nil && entry.CancelIDs == nil {
		w.note("log #%d: %v is among the %s in partition %d", stored.Seq, m, ignored, stored.Partition)
		w.counts[ignored]++
		return
	}

	w.note("log #%d: %v is among the %s in partition %d", stored.Seq, m, taken, stored.Partition)
	w.counts[taken]++
	switch {
	case m.applied != nil:
		w.fail("P5: %v applied twice, as #%d and #%d of the log", m, m.applied.Seq, entry.Seq)
	case !m.allowed:
		w.fail("P1: %v applied, though no source was to take it", m)
	case !w.asksFor(entry, m):
		w.fail("P1: %v applied as %+v", m, *entry)
	}
	m.applied = entry
}

// asksFor reports whether an entry does what a message's source means by the message.
func (w *world) asksFor(entry *model.Entry, m *message) bool {
	if m.isPayment() {
		return entry.Content == nil && slices.Equal(entry.CancelIDs, []string{m.orderID})
	}
	if entry.Content == nil || entry.Content.ID != m.orderID {
		return false
	}
	if entry.Fault == nil {
		return entry.Content.Size > len(m.Data)
	}
	w.counts[references]++
	return entry.Fault.Code == problem.TooLarge && len(m.Data) > maxMessageBytes/2
}

func (w *world) states() []api.Source {
	states, err := w.reporter().States(context.Background())
	must(err)
	return states
}

// finished reports whether the status shows no lag, and the keeper has stopped changing its ledger.
func (w *world) finished() bool {
	revision := w.ledger.revision
	w.runUntil(w.now + 2*longestFault)
	// The keeper waits for a while before it follows an origin that may still be being restored.
	isBehind := func(s api.Source) bool {
		return s.Lag > 0 || w.origin(s.Stream).knownIdentity != w.origin(s.Stream).identity
	}
	return revision == w.ledger.revision && !slices.ContainsFunc(w.states(), isBehind)
}

func (w *world) audit() {
	for _, state := range w.states() {
		isOnlyMissed := strings.HasPrefix(state.Error, "it has missed") && !strings.Contains(state.Error, "; also, ")
		if state.Lag > 0 || state.Error != "" && !isOnlyMissed {
			w.fail("P1: long after the last fault, a source is %+v", state)
		}
	}
	for _, m := range w.users.messages {
		if m.isOutstanding() && !m.removed {
			w.fail("P1: %v was never taken, though its stream has it", m)
		}
		w.auditCancel(m)
	}
	for _, o := range w.origins {
		w.auditMissed(o)
	}
}

// auditCancel requires that an order's timeout is cancelled if, and only if, its payment applied on its subject.
func (w *world) auditCancel(order *message) {
	if order.applied == nil || order.isPayment() || order.applied.Fault != nil {
		return
	}
	target := order.applied.Subject
	want := model.Pending
	if payment := order.payment; payment != nil && payment.applied != nil && payment.applied.Subject == target {
		want = model.Cancelled
		if payment.applied.Seq < order.applied.Seq {
			w.counts[cancelsBefore]++
		} else {
			w.counts[cancelsAfter]++
		}
	}
	final, _ := w.log.partitions[w.names.Partition(target, partitionCount)].Get(target, order.orderID)
	if final.State != want {
		w.fail("P3: %v is %q, and should be %q", order, final.State, want)
	}
}

// auditMissed compares what a stream's sources have counted with what the stream lost.
func (w *world) auditMissed(o *origin) {
	var lost, removed, removedUnread uint64
	for _, m := range w.users.messages {
		if m.stream != o.name || !m.removed {
			continue
		}
		removed++
		if m.removedUnread {
			removedUnread++
		}
		if m.isOutstanding() && m.shown && !m.amongHoles {
			w.note("%v is lost", m)
			lost++
		}
	}
	w.counts[missedMessages] += int(lost)

	missed := w.users.missed[o.name]
	takesAll := func(src source.Source) bool {
		return src.Stream == o.name && len(o.subjects) == 1 && names.Covers(src.Filter, o.subjects[0])
	}
	switch {
	case o.downUntil > 0:
		// A lost end shows only once the stream stores another message, which may never come.
	case missed < lost:
		w.fail("P1: stream %s lost %d messages that were not taken, and only %d are counted", o.name, lost, missed)
	case removed == 0:
		w.counts[zeroCounts]++
		if missed > 0 {
			w.fail("P1: stream %s lost nothing, but %d messages count as missed", o.name, missed)
		}
	case o.restores > 0:
		// If a restored stream has none of its old messages left, they cannot be told from new ones that it has removed.
	case w.counts[recreations] > 0 && w.conditions.limits != sourcing.DefaultLimits:
		// A ledger that is behind the log does not know all that was copied from a stream which is gone.
	case !w.users.changed[o.name] && slices.ContainsFunc(w.users.sources, takesAll):
		if lost > 0 {
			w.counts[exactCounts]++
		}
		if missed > removedUnread {
			w.fail("P1: stream %s lost %d messages before they were copied, but %d count as missed", o.name, removedUnread, missed)
		}
	}
}
