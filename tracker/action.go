package tracker

// actionKind's numbers are stored.
type actionKind uint8

const (
	cancelByID actionKind = iota
	cancelByTag
	move
	replace
	// skip cancels one run of a series.
	skip
	// await only waits for the settle.
	await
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
func (t *Partition) actOn(subject, id string, a action) {
	it, past := t.find(subject, id)
	switch series, tick, isRun := splitRunID(id); {
	case it != nil:
		t.act(it, a)
	case isRun && (past == nil || id == runID(series, tick)):
		t.actOnRun(subject, series, tick, a)
	case past != nil:
		m := past.Message()
		t.conclude(a, &m, a.resultAfter(&m))
	default:
		t.conclude(a, &Message{Subject: subject, Content: Content{ID: id}}, NotFound)
	}
}

// act does what it can with a message. While the message is out nobody knows whether it will
// arrive, so the action waits for the settle.
func (t *Partition) act(it *item, a action) {
	switch {
	case a.kind == await:
		return
	case it.State != Pending || it.MaybeSent:
		m := it.snapshot()
		if a.kind == skip {
			m = asRun(m)
		} else if a.kind != move && it.State == Pending && it.Series != nil {
			// That run is past stopping, but it is the last.
			it.editSeries().Left = 1
			t.save(it)
		}
		t.conclude(a, &m, a.resultAfter(&m))
		return
	case it.out:
		t.postpone(it, a)
		return
	case a.kind == skip:
		run := asRun(it.Message)
		t.noteSkip(it.Subject, run.ID, it.Series.Tick)
		t.endRun(it, Cancelled, 0)
		run.State = Cancelled
		t.conclude(a, &run, Done)
		return
	case a.kind == move:
		if t.queue.move(it, a.due); it.doomed() {
			it.editSeries().Doomed = false
		}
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

func (t *Partition) postpone(it *item, a action) {
	a.question.openPart()
	it.deferred, t.deferred = append(it.deferred, a), t.deferred+1
}

// actDeferred runs what waited while the item was out, in log order. run is the series as it was then.
func (t *Partition) actDeferred(it *item, run *Series) {
	deferred := it.deferred
	it.deferred, t.deferred = nil, t.deferred-len(deferred)
	for _, a := range deferred {
		// These were meant for that run, and not for the next.
		if run != nil && it.Series.Tick != run.Tick && (a.kind == skip || a.kind == move) {
			t.actOnRun(it.Subject, it.ID, run.Tick, a)
		} else {
			t.act(it, a)
		}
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

func (t *Partition) conclude(a action, m *Message, result Result) {
	a.question.count(m, result)
	switch a.kind {
	case cancelByID, skip:
		t.reportCancel(m.Subject, m.Name(), m.Seq, result, "id")
	case cancelByTag:
		t.reportCancel(m.Subject, m.Name(), m.Seq, result, "tag")
	case move, replace, await:
	}
}
