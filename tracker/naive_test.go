package tracker

import (
	"cmp"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// naive has the rules of a partition written in the slow and obvious way, as one list that is searched
// for everything. It leaves out series, retries running out, and the history forgetting.
type naive struct {
	now      int64
	epoch    uint64
	messages []*naiveMessage
	holds    []naiveHold
	asks     map[string]*naiveAsk
}

type naiveMessage struct {
	model.Message
	inFlight bool
	// unsentLetter is set on a dead letter that the dead-letter stream has not yet stored.
	unsentLetter bool
	// overlooked is set on a message that its ID never referred to.
	overlooked bool
	waiting    []naiveOp
}

type naiveHold struct {
	subject, id, tag string
	until            int64
}

type naiveOp struct {
	kind actionKind
	ask  string
	due  int64
}

type naiveAsk struct{ done, tooLate, open int }

func (n *naive) byName(subject, id string) *naiveMessage {
	for _, m := range slices.Backward(n.messages) {
		if m.Subject == subject && (id == model.DefaultID(m.Seq) || id == m.ID && !m.overlooked) {
			return m
		}
	}
	return nil
}

func (n *naive) apply(e *model.Entry) {
	n.now = max(n.now, e.Time)
	n.asks[e.Ask] = &naiveAsk{}
	for _, id := range e.CancelIDs {
		n.do(n.byName(e.Subject, id), naiveOp{kind: cancelByID, ask: e.Ask})
	}
	for _, tag := range e.CancelTags {
		for _, m := range n.messages {
			if m.State == model.Pending && slices.Contains(m.Tags, tag) && (e.Subject == "" || e.Subject == m.Subject) {
				n.do(m, naiveOp{kind: cancelByTag, ask: e.Ask})
			}
		}
	}
	if e.Move != "" {
		n.do(n.byName(e.Subject, e.Move), naiveOp{kind: move, ask: e.Ask, due: e.Due})
	}
	if e.Content != nil {
		n.schedule(e)
	}
	if e.Admin != nil {
		for _, hold := range e.Admin.Holds {
			imported := naiveHold{subject: hold.Subject, id: hold.Text, until: hold.Until}
			if hold.IsTag {
				imported = naiveHold{subject: hold.Subject, tag: hold.Text, until: hold.Until}
			}
			n.holds = append(n.holds, imported)
		}
	}
	if e.Hold > 0 {
		for _, id := range e.CancelIDs {
			n.holds = append(n.holds, naiveHold{subject: e.Subject, id: id, until: n.now + e.Hold})
		}
		for _, tag := range e.CancelTags {
			n.holds = append(n.holds, naiveHold{subject: e.Subject, tag: tag, until: n.now + e.Hold})
		}
	}
}

func (n *naive) schedule(e *model.Entry) {
	m := &naiveMessage{}
	m.Message = model.Message{Content: *e.Content, Subject: e.Subject, Seq: e.Seq, Due: e.Due, State: model.Pending}
	older := n.byName(e.Subject, m.ID)
	m.overlooked = e.Fault != nil && older != nil && (older.State != model.Dead || older.MaybeSent)
	if m.ID == "" || older != nil && older.State != model.Pending {
		older = nil
	}
	held := slices.ContainsFunc(n.holds, func(h naiveHold) bool {
		coversSubject := h.subject == "" || h.subject == m.Subject
		return h.until >= n.now && coversSubject && (h.id == m.Name() || slices.Contains(m.Tags, h.tag))
	})
	switch {
	case e.Fault != nil:
		m.deadLetter()
		m.Due = n.now
	case held && !e.Spared:
		m.State = model.Cancelled
	case e.Keep && older != nil && !older.inFlight && !older.MaybeSent:
		m.State = model.Replaced
	case older != nil:
		n.do(older, naiveOp{kind: replace})
	}
	m.overlooked = m.overlooked || older != nil && m.State != model.Pending
	n.messages = append(n.messages, m)
}

func (n *naive) do(m *naiveMessage, op naiveOp) {
	ask := n.asks[op.ask]
	if ask == nil {
		ask = &naiveAsk{} // nobody waits for the result
	}
	switch {
	case m == nil:
	case m.State == model.Delivered || m.MaybeSent:
		ask.tooLate++
	case m.State == model.Cancelled && op.kind != move:
		ask.done++
	case m.State != model.Pending:
	case m.inFlight:
		m.waiting = append(m.waiting, op)
		ask.open++
	case op.kind == move:
		m.Due = op.due
		ask.done++
	case op.kind == replace:
		m.State = model.Replaced
	default:
		m.State = model.Cancelled
		ask.done++
	}
}

// clearInFlight applies what waited while a message was in flight.
func (n *naive) clearInFlight(m *naiveMessage) {
	m.inFlight = false
	waiting := m.waiting
	m.waiting = nil
	for _, op := range waiting {
		if ask := n.asks[op.ask]; ask != nil {
			ask.open--
		}
		n.do(m, op)
	}
}

func (n *naive) bySeq(seq uint64) *naiveMessage {
	if i := slices.IndexFunc(n.messages, func(m *naiveMessage) bool { return m.Seq == seq }); i >= 0 {
		return n.messages[i]
	}
	return nil
}

func (n *naive) applyRecord(timestamp int64, r *model.Record) (released []uint64) {
	n.now = max(n.now, timestamp)
	if r.Claim != nil && r.Epoch > n.epoch {
		n.epoch = r.Epoch
		for _, m := range n.messages {
			if m.inFlight {
				m.MaybeSent = m.MaybeSent || m.State == model.Pending
				n.clearInFlight(m)
			}
		}
	}
	if r.Epoch != n.epoch {
		return nil
	}
	for _, s := range r.Settles {
		n.settle(n.bySeq(s.Seq), s.Outcome)
	}
	for _, release := range r.Releases {
		m := n.bySeq(release.Seq)
		if m == nil || !n.first(m) || m.Due > min(n.now, r.Barrier) {
			continue
		}
		n.release(m, release.Verdict)
		if m.inFlight {
			released = append(released, m.Seq)
		}
	}
	return released
}

func (n *naive) settle(m *naiveMessage, outcome model.Outcome) {
	switch {
	case m.State == model.Dead:
		m.inFlight = false
		m.unsentLetter = outcome != model.Accepted
		return
	case outcome == model.Accepted:
		m.State = model.Delivered
	case outcome == model.Unsure:
		m.MaybeSent = true
	}
	n.clearInFlight(m)
	if outcome == model.Rejected && m.State == model.Pending {
		m.deadLetter()
		m.Due = min(m.Due, n.now)
	}
}

func (m *naiveMessage) deadLetter() {
	m.State = model.Dead
	m.unsentLetter = true
}

func (m *naiveMessage) queued() bool {
	return !m.inFlight && (m.State == model.Pending || m.unsentLetter)
}

func (m *naiveMessage) queueName() string {
	if m.State == model.Dead {
		return model.DeadLetterQueue
	}
	return m.Subject
}

func inOrder(a, b *naiveMessage) int {
	return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq))
}

func (n *naive) first(m *naiveMessage) bool {
	return m.queued() && !slices.ContainsFunc(n.messages, func(other *naiveMessage) bool {
		return other.queued() && other.queueName() == m.queueName() && inOrder(other, m) < 0
	})
}

func (n *naive) release(m *naiveMessage, verdict model.Verdict) {
	switch {
	case m.State == model.Dead:
		m.inFlight = true
	case verdict == model.Block && !m.MaybeSent:
		m.State = model.Cancelled
	case m.Expires > 0 && n.now > m.Due+m.Expires && !m.MaybeSent:
		m.State = model.Expired
	case verdict == model.DeadLetter:
		m.deadLetter()
	case verdict == model.Filter && !m.MaybeSent:
		m.State = model.Filtered
	case verdict == model.Send:
		m.inFlight = true
	}
}

func (m *naiveMessage) state() model.State {
	if m.State == model.Pending && (m.inFlight || m.MaybeSent) {
		return model.Releasing
	}
	return m.State
}
