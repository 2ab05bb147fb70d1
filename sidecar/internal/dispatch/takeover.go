package dispatch

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// A power loss can cut the end off the log, with the releases of messages that their targets have stored.
// No mark of a clean stop could rule that out, because the start that followed the mark may be cut off too.
// But the log does show for how long a partition had no record. So a new owner treats any such time as an
// outage, and looks in the targets for the messages that were due before it ended.
//
// Those messages are overdue. They are not marked as possibly sent, since almost always none has left.

// shortestOutage is less than the time that a server and a sidecar need to come back from a crash.
const shortestOutage = int64(250 * time.Millisecond)

// Takeover has the log times that say whether an outage came before an owner's claim.
type Takeover struct {
	// PreviousClaim and PreviousRecord are zero if the log has none.
	PreviousClaim  int64
	PreviousRecord int64
	Claim          int64
}

// outageEnd returns the time before which a message may have been sent without a record.
func (t Takeover) outageEnd() int64 {
	if t.Claim-t.PreviousRecord < shortestOutage {
		// This is a handover. All that is left to look for is what the previous owner has not got to.
		return t.PreviousClaim - shortestOutage
	}
	return t.Claim - shortestOutage
}

// outage is the last outage before this instance's claim. It is safe for concurrent use.
type outage struct {
	end      int64
	lookback *jetstream.Lookback
	damage   *health.Damage
}

func newOutage(shared *Shared, t Takeover) *outage {
	end := t.outageEnd()
	return &outage{end: end, damage: shared.Damage, lookback: shared.Preparer.Searcher.Lookback(streams.Outage{
		LastRecord: t.PreviousRecord,
		End:        end,
		Now:        shared.Clock.Now,
		KeyOf:      func(id, due string) (streams.SortKey, bool) { return deliveryKey(shared.Names, id, due) },
	})}
}

// isOverdue reports whether a message could have been sent during the outage.
func (o *outage) isOverdue(m *model.Message) bool { return sortKey(m).Ready < o.end }

// mayHaveStored reports whether a stream may have the message from an earlier attempt.
func (o *outage) mayHaveStored(m model.Message) bool {
	if !m.MaybeSent && !o.isOverdue(&m) {
		return false
	}
	mode := header.Mode(m.Mode)
	return isDeadLetter(&m) || mode == header.Auto || mode == header.Stream
}

// needsSearch reports whether messages for one subject need a search before they are sent.
func (o *outage) needsSearch(messages []model.Message) bool {
	if slices.ContainsFunc(messages, func(m model.Message) bool { return m.MaybeSent || isDeadLetter(&m) }) {
		return true
	}
	return !o.lookback.Needless(messages[0].Subject, lowestKey(messages))
}

func sortKey(m *model.Message) streams.SortKey {
	return streams.SortKey{Ready: max(m.FirstDue(), m.Stored), Seq: m.Seq}
}

func lowestKey(messages []model.Message) streams.SortKey {
	lowest := sortKey(&messages[0])
	for i := range messages {
		if key := sortKey(&messages[i]); key.Before(lowest) {
			lowest = key
		}
	}
	return lowest
}

// deliveryKey returns the sort key of a stored delivery, from the ID that msgID made and the text of its due
// time. A dead letter may have no due time. It reports false for the ID of any other publisher.
func deliveryKey(deployment names.Deployment, id, dueText string) (_ streams.SortKey, ours bool) {
	rest, hasName := strings.CutPrefix(id, deployment.Name+"-")
	seqText, rest, _ := strings.Cut(rest, "-")
	storedText, _, _ := strings.Cut(rest, "-")
	seq, seqErr := strconv.ParseUint(seqText, 10, 64)
	ready, storedErr := strconv.ParseInt(storedText, 36, 64)
	if due, err := time.Parse(time.RFC3339Nano, dueText); err == nil {
		ready = max(ready, due.UnixNano())
	}
	return streams.SortKey{Ready: ready, Seq: seq}, hasName && seqErr == nil && storedErr == nil
}
