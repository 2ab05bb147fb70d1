package tracker

// history remembers how recent messages ended, so that a question gets the same answer again.
type history struct {
	bySeq          map[uint64]*ending
	named          map[name]*ending
	oldest, newest *ending
}

type ending struct {
	subject, id string
	seq         uint64
	due, at     int64
	fault       *Fault
	next        *ending
	state       State
	maybeSent   bool
}

func (e *ending) message() Message {
	return Message{
		Content: Content{ID: e.id}, Subject: e.subject, Seq: e.seq, Due: e.due,
		State: e.state, MaybeSent: e.maybeSent, Fault: e.fault,
	}
}

func newHistory() history {
	return history{bySeq: map[uint64]*ending{}, named: map[name]*ending{}}
}

func (h *history) add(it *item, now int64, underName bool) {
	e := &ending{
		subject: it.Subject, id: it.ID, seq: it.Seq, due: it.Due, at: now,
		fault: it.Fault, state: it.State, maybeSent: it.MaybeSent,
	}
	h.bySeq[e.seq] = e
	if underName {
		h.named[name{e.subject, e.id}] = e
	}
	if h.oldest == nil {
		h.oldest = e
	} else {
		h.newest.next = e
	}
	h.newest = e
}

func (h *history) forget(before int64, limit int) {
	for e := h.oldest; e != nil && (e.at < before || len(h.bySeq) > limit); e = h.oldest {
		h.oldest = e.next
		delete(h.bySeq, e.seq)
		if key := (name{e.subject, e.id}); e.id != "" && h.named[key] == e {
			delete(h.named, key)
		}
	}
}
