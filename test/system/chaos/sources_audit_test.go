//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	cancelbucket "github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// period is the part of the refunds' origin that comes after a sequence, up to the next period. The
// filter had either regions or earlierRegions during it. The two differ only while it was changed, and
// earlierRegions is empty if there was no source before.
type period struct {
	after                   uint64
	regions, earlierRegions string
}

// duty says whether a source had to take a message.
type duty uint8

const (
	mustNotTake duty = iota
	mayTake
	mustTake
)

// dutyOf returns the duty for a refund. A subject that both filters of a change cover has no gap.
func dutyOf(periods []period, seq uint64, region string) duty {
	for _, p := range slices.Backward(periods) {
		if seq <= p.after {
			continue
		}
		coveredNow := p.regions == everywhere || p.regions == region
		coveredBefore := p.earlierRegions == everywhere || p.earlierRegions == region
		switch {
		case coveredNow && coveredBefore:
			return mustTake
		case coveredNow || coveredBefore:
			return mayTake
		}
		break
	}
	return mustNotTake
}

// fate is what is known about one message of an origin.
type fate struct {
	order  order
	stream string
	seq    uint64
	msgID  string
	duty   duty
	// answer is the answer to its cancel request, and recorded is the result in its cancel record.
	// Either is unknown if there is none.
	answer, recorded answer
	// deliveries has the sequence of each copy in the target.
	deliveries []uint64
}

func (f *fate) String() string {
	return fmt.Sprintf("%+v at sequence %d of %s, with Nats-Msg-Id %q: answer %v, cancel record %v, in the target at %v",
		f.order, f.seq, f.stream, f.msgID, f.answer, f.recorded, f.deliveries)
}

// violation returns the kind of promise that the fate breaks, or "". It is final if waiting cannot
// mend it.
func (f *fate) violation() (kind string, final bool) {
	delivered := len(f.deliveries) > 0
	cancelled := f.answer == done || f.recorded == done
	switch {
	case len(f.deliveries) > 1:
		return "stored twice", true
	case delivered && f.duty == mustNotTake:
		return "taken though no filter covered it", true
	case delivered && cancelled:
		return "delivered after cancelled", true
	case cancelled && (f.answer == tooLate || f.answer == notFound):
		return "cancelled in spite of the answer", true
	case f.order.Plan.mustWin() && !cancelled:
		return "a payment in time did not cancel", delivered
	case f.order.Plan == paidWhenDue && f.recorded == unknown:
		return "a payment had no result", false
	case f.duty == mustTake && !delivered && !cancelled:
		return "lost", false
	}
	return "", false
}

// sourceAudit compares the target and the cancel records with the origins. It takes the origins as the
// truth about what was published, because a publish that failed may have been stored.
type sourceAudit struct {
	*audit
	// fates is keyed by the order's ID.
	fates map[int]*fate
	// lastRead has the message up to which each stream has been read.
	lastRead map[string]follow.Message
	status   api.StatusReply
}

// auditSources waits until every message has the fate that it must have, and reports those that do not.
func auditSources(c *cluster, answers map[int]answer, refundPeriods []period) {
	a := &sourceAudit{audit: newAudit(c, nil, nil), fates: map[int]*fate{}, lastRead: map[string]follow.Message{}}
	a.readOrigin(ordersOrigin, func(uint64, string) duty { return mustTake })
	a.readOrigin(refundsOrigin, func(seq uint64, region string) duty { return dutyOf(refundPeriods, seq, region) })
	for id, result := range answers {
		if f := a.fates[id]; f != nil {
			f.answer = result
		}
	}

	deadline := time.Now().Add(rig.Timeout)
	for {
		// The status comes first. Once it has nothing pending, the target has every delivery.
		a.readStatus()
		a.readOn(targetStream, a.addDelivery)
		a.readOn("KV_DELAYER_CANCEL", a.addCancelRecord)
		if a.isSettled() || time.Now().After(deadline) {
			break
		}
		rig.SleepUntil(time.Now().Add(200 * time.Millisecond))
	}

	for _, id := range slices.Sorted(maps.Keys(a.fates)) {
		if kind, _ := a.fates[id].violation(); kind != "" {
			a.violation(kind, "%s", a.fates[id])
		}
	}
	a.checkStatus()
	a.checkNoDeadLetters()
	a.checkNoErrorsLogged()
	a.checkCoverage()
	a.t.Logf("violations: %v", a.violations)
}

// readOn reads a stream from where the last call stopped, to its present end.
func (a *sourceAudit) readOn(stream string, handle func(follow.Message)) {
	ctx, stop := context.WithTimeout(a.t.Context(), rig.Timeout)
	defer stop()
	lastSeq := a.cluster.lastSeq(stream)
	if lastSeq == a.lastRead[stream].Seq {
		return
	}
	reader := follow.Reader{
		JetStream: a.cluster.js,
		Log:       slog.New(slog.DiscardHandler),
		Stream:    stream,
		LastSeq:   a.lastRead[stream].Seq,
		LastTime:  a.lastRead[stream].Time,
		Handle: func(m follow.Message) {
			handle(m)
			a.lastRead[stream] = m
			if m.Seq >= lastSeq {
				stop()
			}
		},
	}
	rig.Must(0, reader.Run(ctx))(a.t)
	rig.Equal(a.t, "whether all of "+stream+" was read", a.lastRead[stream].Seq >= lastSeq, true)
}

func (a *sourceAudit) readOrigin(o origin, dutyOf func(seq uint64, region string) duty) {
	a.readOn(o.stream, func(m follow.Message) {
		if !strings.HasPrefix(m.Subject, o.root+".placed.") {
			return
		}
		f := &fate{stream: o.stream, seq: m.Seq, msgID: m.Header.Get("Nats-Msg-Id")}
		if json.Unmarshal(m.Data, &f.order) != nil || a.fates[f.order.ID] != nil {
			a.violation("a fault of the origin", "sequence %d of %s has %q", m.Seq, o.stream, m.Data)
			return
		}
		f.duty = dutyOf(m.Seq, f.order.Region)
		a.fates[f.order.ID] = f
	})
}

func (a *sourceAudit) addDelivery(m follow.Message) {
	var delivered order
	_ = json.Unmarshal(m.Data, &delivered) // If this fails, no fate has the ID.
	f := a.fates[delivered.ID]
	if f == nil {
		a.violation("not in an origin", "%s %v %q", m.Subject, m.Header, m.Data)
		return
	}
	f.deliveries = append(f.deliveries, m.Seq)

	targets := []string{f.order.target(lanes[0]), f.order.target(lanes[1])}
	if f.stream == refundsOrigin.stream {
		targets = []string{f.order.target("refund")}
	}
	intact := slices.Equal(m.Data, f.order.body()) &&
		slices.Contains(targets, m.Subject) &&
		m.Header.Get("Delayer-Id") == idText(f.order.ID)
	if !intact {
		a.violation("altered", "%s came as %s %v %q", f, m.Subject, m.Header, m.Data)
	}
}

// addCancelRecord notes a cancel's result. The order is in one lane, so not_found says nothing.
func (a *sourceAudit) addCancelRecord(m follow.Message) {
	if !strings.HasPrefix(m.Subject, "$KV.DELAYER_CANCEL.cancelled.") {
		return
	}
	record, err := cancelbucket.DecodeRecord(m.Data)
	if err != nil {
		a.violation("a bad cancel record", "%s %q", m.Subject, m.Data)
		return
	}
	id, _ := strconv.Atoi(record.ID) // If this fails, no fate has the ID.
	f := a.fates[id]
	if f == nil || record.Result == api.NotFound {
		return
	}
	if f.order.Plan == kept {
		a.violation("a cancel that nobody made", "%s has the record %s", f, m.Data)
	}
	if f.recorded != done {
		f.recorded = answerOfResult[record.Result]
	}
}

func (a *sourceAudit) readStatus() {
	a.cluster.retry("the status answers", func(ctx context.Context) (err error) {
		a.status, err = api.Call[api.StatusReply](ctx, a.cluster.conn, "delayer.api.status", struct{}{})
		return err
	})
}

// isSettled reports whether more waiting would not change the verdict.
func (a *sourceAudit) isSettled() bool {
	settled := a.isIdle()
	for _, f := range a.fates {
		kind, final := f.violation()
		if final {
			return true
		}
		settled = settled && kind == ""
	}
	return settled
}

func (a *sourceAudit) isIdle() bool {
	isBehind := func(source api.Source) bool { return source.Lag > 0 || source.Error != "" }
	return a.status.Pending == 0 && a.status.Lag == 0 && len(a.status.Problems) == 0 &&
		!slices.ContainsFunc(a.status.Sources, isBehind)
}

func (a *sourceAudit) checkStatus() {
	if !a.isIdle() {
		a.violation("not idle", "%d pending, lag %d, problems %q, sources %+v",
			a.status.Pending, a.status.Lag, a.status.Problems, a.status.Sources)
	}
	for _, source := range a.status.Sources {
		if source.Missed > 0 {
			a.violation("missed", "%+v", source)
		}
	}
	// A second copy of a message that is still pending does not show in the target, because it replaces the first.
	if replaced := a.status.Ended["replaced"]; replaced > 0 {
		a.violation("taken twice", "%d messages were replaced", replaced)
	}
}

// checkCoverage logs the totals, and requires that the run had each case that the audit is meant to judge.
func (a *sourceAudit) checkCoverage() {
	totals := map[string]int{}
	for _, f := range a.fates {
		outcome := "not taken"
		switch {
		case len(f.deliveries) > 0:
			outcome = "delivered"
		case f.answer == done || f.recorded == done:
			outcome = "cancelled"
		}
		totals[fmt.Sprintf("%s, %s, %s", f.stream, f.order.Plan, outcome)]++
		if f.duty == mayTake {
			totals["REFUNDS that a change of the filter left open"]++
		}
	}
	for _, source := range a.status.Sources {
		totals["fetched"] += int(source.Fetched)
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		a.t.Logf("%6d %s", totals[name], name)
	}

	for _, name := range []string{
		"ORDERS, paid when due, cancelled", "ORDERS, requested, cancelled", "ORDERS, requested, delivered",
		"REFUNDS, kept, delivered", "REFUNDS, kept, not taken", "fetched",
	} {
		if totals[name] == 0 {
			a.violation("a case that never occurred", "%s", name)
		}
	}
}
