package tracker

func unpinnedOf(e *Entry) uint64 {
	if e.Zoned {
		return e.Seq
	}
	return 0
}

// Apply applies an entry. The effects are valid until the next entry or record.
func (t *Partition) Apply(e *Entry) *Effects {
	t.begin(e.Seq, e.Time)
	q := newQuestion(e.Ask)
	for _, id := range e.CancelIDs {
		t.actOn(e.Subject, id, action{kind: cancelByID, question: q})
	}
	for _, tag := range e.CancelTags {
		for _, seq := range t.withTag(e.Subject, tag) {
			t.act(t.item(seq), action{kind: cancelByTag, question: q})
		}
	}
	due := e.Due + jitterOf(e.Seq, e.Due, e.Jitter)
	switch {
	case e.Order != nil:
		t.obey(e.Order, q)
	case e.Content != nil:
		it := &item{Row: Row{Unpinned: unpinnedOf(e), Message: Message{
			Content: *e.Content, Subject: e.Subject, Seq: e.Seq, Stored: e.Time, Due: due, State: Pending, Fault: e.Fault,
		}}}
		t.schedule(it, e)
		if q != nil {
			q.Message, q.Refusal = it.Message, e.Fault
		}
	case e.Move != "":
		t.actOn(e.Subject, e.Move, action{kind: move, question: q, due: due, unpinned: unpinnedOf(e)})
	}
	// Last, because a hold is for later messages and not for this one.
	if e.Hold > 0 {
		t.holds.add(e, t.now+e.Hold)
	}
	t.closePart(q)
	return t.finish()
}

func (t *Partition) schedule(it *item, e *Entry) {
	var namesake *item
	if it.ID != "" {
		namesake = t.named(it.Subject, it.ID)
	}
	switch {
	// It must not take the answer that the ID has.
	case e.Imported && t.Knows(it.Subject, it.ID, e.Scheduled) != 0:
		it.Series, it.Fault = nil, nil
		t.remember(it, Replaced, false)
		return
	case e.Fault != nil:
		it.Due, it.Unpinned = t.now, 0
		t.endOnArrival(it, namesake, Dead)
	case t.holds.cover(it):
		t.endOnArrival(it, namesake, Cancelled)
		t.reportCancel(it.Subject, it.Name(), it.Seq, Done, "hold")
		return
	// A namesake that is leaving does not count: the newcomer would be lost with nothing pending.
	case e.Keep && namesake != nil && (!namesake.out && !namesake.MaybeSent || t.hasLaterRun(namesake)):
		t.endOnArrival(it, namesake, Replaced)
		return
	case namesake != nil:
		t.inherit(it, namesake)
		if t.act(namesake, action{kind: replace}); namesake.State == Pending {
			t.index.freeName(namesake)
			namesake.Superseded = true
			t.save(namesake)
		}
	}
	t.admit(it)
	t.effects.Kept = true
	if fate := t.fateOf(it); fate != 0 {
		t.endRun(it, fate, 0)
	}
}
