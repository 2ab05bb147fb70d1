package tracker

// Entry is a publisher's message in the log. Its cancels apply first, whatever else it holds.
type Entry struct {
	Seq  uint64
	Time int64
	// Subject is the target. It is empty in an entry that cancels tags on every subject.
	Subject string

	CancelIDs  []string
	CancelTags []string
	Hold       int64

	// Move names the message that gets the due time.
	Move  string
	Due   int64
	Zoned bool // Due came from the time zone database, so a Resolve must fix it

	// Content is set if the entry is itself a message: one to schedule or, with Fault, a refused one.
	Content *Content
	Keep    bool
	Fault   *Fault

	// Ask, if set, comes back in an Answer.
	Ask string
}

// Apply applies an entry. The effects are valid until the next entry or record.
func (t *Tracker) Apply(e *Entry) *Effects {
	t.begin(e.Seq, e.Time)
	q := newQuestion(e.Ask)
	for _, id := range e.CancelIDs {
		t.actOn(e.Subject, id, action{kind: cancelByID, question: q})
	}
	for _, tag := range e.CancelTags {
		for _, it := range t.withTag(e.Subject, tag) {
			t.act(it, action{kind: cancelByTag, question: q})
		}
	}
	switch {
	case e.Content != nil:
		it := &item{Message: Message{
			Content: *e.Content, Subject: e.Subject, Seq: e.Seq, Stored: e.Time, Due: e.Due, State: Pending, Fault: e.Fault,
		}}
		t.schedule(it, e)
		if q != nil {
			q.Message = it.Message
		}
	case e.Move != "":
		t.actOn(e.Subject, e.Move, action{kind: move, question: q, entry: e.Seq, due: e.Due, zoned: e.Zoned})
	}
	// Last, because a hold is for later messages and not for this one.
	if e.Hold > 0 {
		t.holds.add(e, t.now+e.Hold)
	}
	t.closePart(q)
	return t.finish()
}

func (t *Tracker) schedule(it *item, e *Entry) {
	var namesake *item
	if it.ID != "" {
		namesake = t.named[name{it.Subject, it.ID}]
	}
	switch {
	case e.Fault != nil:
		it.Due = t.now
		t.endOnArrival(it, Dead)
		t.queueDeadLetter(it)
	case t.holds.cover(it):
		t.endOnArrival(it, Cancelled)
		t.reportCancel(it.Subject, it.Name(), it.Seq, Done, "hold")
	// A namesake that is leaving does not count: the newcomer would be lost with nothing pending.
	case e.Keep && namesake != nil && !namesake.out && !namesake.MaybeSent:
		t.endOnArrival(it, Replaced)
	default:
		if namesake != nil {
			t.act(namesake, action{kind: replace})
		}
		t.admit(it)
		if e.Zoned {
			t.unpinned[it.Seq] = Resolve{Seq: it.Seq, Entry: e.Seq, Due: it.Due}
		}
	}
}
