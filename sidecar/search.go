package sidecar

import (
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// mayBeStored reports whether a stream may hold the message from an earlier attempt.
func mayBeStored(m tracker.Message) bool {
	return m.MaybeSent && (isDead(&m) || header.Mode(m.Mode) != header.Core)
}

func isDead(m *tracker.Message) bool {
	return m.State == tracker.Dead || m.Series != nil && m.Series.Doomed
}

// search looks for a run's possibly sent messages where they are about to go, once for each target.
func (d *dispatcher) search(r *run) {
	byTarget := map[string][]int{}
	for i := range r.plans {
		switch p, m := &r.plans[i], &r.Messages[i]; {
		case !mayBeStored(*m):
		case isDead(m):
			*p = d.deadPlan()
			byTarget[d.names.Dead(">")] = append(byTarget[d.names.Dead(">")], i)
		case p.verdict == tracker.Send && p.unrouted == nil && p.route.Acked:
			byTarget[r.target(i)] = append(byTarget[r.target(i)], i)
		}
	}
	for target, places := range byTarget {
		d.searchTarget(r, target, places)
	}
}

func (d *dispatcher) searchTarget(r *run, target string, places []int) {
	now := d.clock.now()
	ids, since := make([]string, len(places)), now
	for n, i := range places {
		// It cannot have left before it was both stored and due.
		m := &r.Messages[i]
		ids[n], since = d.msgID(m), min(since, max(m.FirstDue(), m.Stored))
	}
	search, err := d.routes.Search(d.ctx, target, ids, time.Duration(now-since))
	for n, i := range places {
		switch p := &r.plans[i]; {
		case err != nil:
			p.unrouted = &tracker.Fault{Code: problem.Undeliverable, Text: err.Error()}
		case search.Stored[ids[n]]:
			p.stored = true
		case search.SendWithin > 0:
			p.sendBy = now + int64(search.SendWithin)
		default:
			p.doubt = search.Doubt
		}
	}
	if len(search.Stored) > 0 {
		d.warn("messages that were in doubt are in their stream, and are not sent again", "subject", target, "count", len(search.Stored))
	}
}

// onSentInDoubt names a delivery that neither the duplicate window nor a search has vouched for.
func (d *dispatcher) onSentInDoubt(target string, m *tracker.Message, doubt string) {
	d.warn("sent again, and perhaps stored twice", "subject", target, "id", m.RunID(), "msg_id", d.msgID(m), "because", doubt)
	d.damage.note(fmt.Sprintf("messages for %s were sent again after a long wait, and may be stored twice: %s; look there for a repeated Nats-Msg-Id", problem.Quote(target), doubt))
}
