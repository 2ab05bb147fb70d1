package tracker

import (
	"cmp"
	"slices"
	"strconv"
)

// naive is the rules of a partition written the slow, plain way: one list, searched for everything.
// It knows nothing of retries running out or of the history's end.
type naive struct {
	now      int64
	epoch    uint64
	messages []*naiveMessage
	holds    []naiveHold
	asks     map[string]*naiveAsk
}

type naiveMessage struct {
	Message
	out bool
	// onItsWay is true of a dead letter that has not been stored yet.
	onItsWay bool
	// overlooked is true of a message that never held its ID.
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
		if m.Subject == subject && (id == "#"+strconv.FormatUint(m.Seq, 10) || id == m.ID && !m.overlooked) {
			return m
		}
	}
	return nil
}

func (n *naive) apply(e *Entry) {
	n.now = max(n.now, e.Time)
	n.asks[e.Ask] = &naiveAsk{}
	for _, id := range e.CancelIDs {
		n.do(n.byName(e.Subject, id), naiveOp{kind: cancelByID, ask: e.Ask})
	}
	for _, tag := range e.CancelTags {
		for _, m := range n.messages {
			if m.State == Pending && slices.Contains(m.Tags, tag) && (e.Subject == "" || e.Subject == m.Subject) {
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
	if e.Hold > 0 {
		for _, id := range e.CancelIDs {
			n.holds = append(n.holds, naiveHold{subject: e.Subject, id: id, until: n.now + e.Hold})
		}
		for _, tag := range e.CancelTags {
			n.holds = append(n.holds, naiveHold{subject: e.Subject, tag: tag, until: n.now + e.Hold})
		}
	}
}

func (n *naive) schedule(e *Entry) {
	m := &naiveMessage{Message: Message{Content: *e.Content, Subject: e.Subject, Seq: e.Seq, Due: e.Due, State: Pending}}
	older := n.byName(e.Subject, m.ID)
	m.overlooked = e.Fault != nil && older != nil && (older.State != Dead || older.MaybeSent)
	if m.ID == "" || older != nil && older.State != Pending {
		older = nil
	}
	held := slices.ContainsFunc(n.holds, func(h naiveHold) bool {
		return h.until >= n.now && (h.subject == "" || h.subject == m.Subject) && (h.id == m.Name() || slices.Contains(m.Tags, h.tag))
	})
	switch {
	case e.Fault != nil:
		m.State, m.Due, m.onItsWay = Dead, n.now, true
	case held:
		m.State = Cancelled
	case e.Keep && older != nil && !older.out && !older.MaybeSent:
		m.State = Replaced
	case older != nil:
		n.do(older, naiveOp{kind: replace})
	}
	m.overlooked = m.overlooked || older != nil && m.State != Pending
	n.messages = append(n.messages, m)
}

func (n *naive) do(m *naiveMessage, op naiveOp) {
	ask := cmp.Or(n.asks[op.ask], &naiveAsk{})
	switch {
	case m == nil:
	case m.State == Delivered || m.MaybeSent:
		ask.tooLate++
	case m.State == Cancelled && op.kind != move:
		ask.done++
	case m.State != Pending:
	case m.out:
		m.waiting = append(m.waiting, op)
		ask.open++
	case op.kind == move:
		m.Due = op.due
		ask.done++
	case op.kind == replace:
		m.State = Replaced
	default:
		m.State = Cancelled
		ask.done++
	}
}

func (n *naive) land(m *naiveMessage) {
	m.out = false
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

func (n *naive) applyRecord(timestamp int64, r *Record) (released []uint64) {
	n.now = max(n.now, timestamp)
	if r.Claim != nil && r.Epoch > n.epoch {
		n.epoch = r.Epoch
		for _, m := range n.messages {
			if m.out {
				m.MaybeSent = m.MaybeSent || m.State == Pending
				n.land(m)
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
		if m := n.bySeq(release.Seq); m != nil && n.first(m) && m.Due <= min(n.now, r.Barrier) && n.release(m, release.Verdict) {
			released = append(released, m.Seq)
		}
	}
	return released
}

func (n *naive) settle(m *naiveMessage, outcome Outcome) {
	switch {
	case m.State == Dead:
		m.out, m.onItsWay = false, outcome != Accepted
		return
	case outcome == Accepted:
		m.State = Delivered
	case outcome == Unsure:
		m.MaybeSent = true
	}
	if n.land(m); outcome == Rejected && m.State == Pending {
		m.State, m.onItsWay, m.Due = Dead, true, min(m.Due, n.now)
	}
}

func (m *naiveMessage) queued() bool { return !m.out && (m.State == Pending || m.onItsWay) }

func (m *naiveMessage) laneName() string {
	if m.State == Dead {
		return DeadLane
	}
	return m.Subject
}

func inOrder(a, b *naiveMessage) int {
	return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq))
}

func (n *naive) first(m *naiveMessage) bool {
	return m.queued() && !slices.ContainsFunc(n.messages, func(other *naiveMessage) bool {
		return other.queued() && other.laneName() == m.laneName() && inOrder(other, m) < 0
	})
}

func (n *naive) release(m *naiveMessage, verdict Verdict) bool {
	switch {
	case m.State == Dead:
		m.out = true
	case verdict == Block && !m.MaybeSent:
		m.State = Cancelled
	case m.Expires > 0 && n.now > m.Due+m.Expires && !m.MaybeSent:
		m.State = Expired
	case verdict == Kill:
		m.State, m.onItsWay = Dead, true
	case verdict == Filter && !m.MaybeSent:
		m.State = Filtered
	case verdict == Send:
		m.out = true
	}
	return m.out
}

func (m *naiveMessage) state() State {
	if m.State == Pending && (m.out || m.MaybeSent) {
		return Releasing
	}
	return m.State
}
