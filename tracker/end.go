package tracker

// end gives a pending message its one ending.
func (t *Partition) end(it *item, state State) {
	if state != Dead {
		t.setFault(it, nil)
	}
	t.finishPending(it, state)
	t.drop(it)
}

func (t *Partition) finishPending(it *item, state State) {
	t.pending--
	t.index.remove(it)
	t.remember(it, state, it.OwnsID())
}

// endOnArrival ends a message that never became pending. It leaves a live namesake its ID. A refused
// message was never scheduled, so it also leaves an ended namesake the answer that it has given.
func (t *Partition) endOnArrival(it, namesake *item, state State) {
	named := it.ID != "" && namesake == nil
	it.Series = nil
	if named && state == Dead {
		past := t.history.recall(name{it.Subject, it.ID})
		named = past == nil || past.State == Dead && !past.MaybeSent
	}
	t.remember(it, state, named)
}

func (t *Partition) remember(it *item, state State, named bool) {
	it.State = state
	t.ended[state]++
	e := Ending{
		Subject: it.Subject, ID: it.ID, Seq: it.Seq, Stored: it.Stored, Due: it.Due, At: t.now,
		State: state, MaybeSent: it.MaybeSent, Named: named, Fault: it.Fault,
	}
	if it.Series != nil {
		e.ID, e.Named, e.EndsSeries = it.RunID(), true, named
	}
	t.history.add(&e)
}

// drop takes an item off its lane for good.
func (t *Partition) drop(it *item) {
	t.queue.remove(it)
	t.table.remove(it.Seq)
	t.unpinned.delete(it.Seq)
	if it.Series != nil && it.Superseded {
		delete(t.lastRuns, name{it.Subject, it.RunID()})
	}
	t.weight -= rowWeight(&it.Row)
	t.effects.Gone = append(t.effects.Gone, Gone{Seq: it.Seq, Size: it.Size})
}

// kill ends a pending message as dead and sends it on its way to the dead-letter stream.
func (t *Partition) kill(it *item, fault *Fault) {
	if it.Series != nil {
		t.doom(it, fault)
		return
	}
	t.setFault(it, fault)
	t.finishPending(it, Dead)
	t.queue.remove(it)
	it.Due, it.Unpinned = min(it.Due, t.now), 0
	t.queue.add(it)
	t.save(it)
}
