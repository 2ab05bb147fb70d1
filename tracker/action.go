package tracker

// actionKind's numbers are stored.
type actionKind uint8

const (
	cancelByID actionKind = iota
	cancelByTag
	move
	replace
)

// action is something that an entry asks of an earlier message.
type action struct {
	kind     actionKind
	question *question
	// For a move:
	due      int64
	unpinned uint64
}

// actOn acts on the message that an ID names, or answers from the history.
func (t *Tracker) actOn(subject, id string, a action) {
	it, past := t.find(subject, id)
	switch {
	case it != nil:
		t.act(it, a)
	case past != nil:
		m := past.message()
		t.conclude(a, &m, a.resultAfter(&m))
	default:
		t.conclude(a, &Message{Subject: subject, Content: Content{ID: id}}, NotFound)
	}
}

// act does what it can with a message. While the message is out nobody knows whether it will
// arrive, so the action waits for the settle.
func (t *Tracker) act(it *item, a action) {
	switch {
	case it.State != Pending || it.MaybeSent:
		m := it.snapshot()
		t.conclude(a, &m, a.resultAfter(&m))
		return
	case it.out:
		t.postpone(it, a)
		return
	case a.kind == move:
		t.queue.move(it, a.due)
		it.Unpinned, it.DeferredFrom, it.FailingSince = a.unpinned, 0, 0
		t.setFault(it, nil)
		t.save(it)
	case a.kind == replace:
		t.end(it, Replaced)
	default:
		t.end(it, Cancelled)
	}
	t.conclude(a, &it.Message, Done)
}

func (t *Tracker) postpone(it *item, a action) {
	a.question.openPart()
	it.deferred, t.deferred = append(it.deferred, a), t.deferred+1
}

// actDeferred runs what waited while the item was out, in log order.
func (t *Tracker) actDeferred(it *item) {
	deferred := it.deferred
	it.deferred, t.deferred = nil, t.deferred-len(deferred)
	for _, a := range deferred {
		t.act(it, a)
		t.closePart(a.question)
	}
}

// resultAfter is the result for a message that is out of reach.
func (a action) resultAfter(m *Message) Result {
	switch {
	case m.State == Delivered || m.MaybeSent:
		return TooLate
	case m.State == Cancelled && a.kind != move:
		return Done
	}
	return NotFound
}

func (t *Tracker) conclude(a action, m *Message, result Result) {
	a.question.count(m, result)
	switch a.kind {
	case cancelByID:
		t.reportCancel(m.Subject, m.Name(), m.Seq, result, "id")
	case cancelByTag:
		t.reportCancel(m.Subject, m.Name(), m.Seq, result, "tag")
	case move, replace:
	}
}
