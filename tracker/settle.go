package tracker

func (t *Partition) settle(s Settle) {
	it := t.item(s.Seq)
	if it == nil || !it.out && s.Outcome != Accepted {
		return
	}
	if s.Outcome == Accepted {
		t.accept(it)
		return
	}
	if s.Outcome == Unsure {
		t.doubt(it)
	}
	rejected := s.Outcome == Rejected && it.State == Pending && !it.doomed()
	if !rejected {
		t.queue.park(it.lane, t.now, s.Fault)
		if t.outOfRetries(it) {
			it.lane.notBefore = t.now
		}
	}
	t.takeBack(it)
	run := it.Series
	t.actDeferred(it, run)
	if rejected && it.State == Pending && (run == nil || run.Tick == it.Series.Tick) {
		t.kill(it, s.Fault)
	}
}

// accept holds even for a message that this replay did not release, as when two instances' time
// zone databases disagree: what has arrived must never be sent again.
func (t *Partition) accept(it *item) {
	ending, run := Delivered, it.Series
	if it.doomed() {
		ending = Dead
	} else {
		t.queue.recover(it.lane, t.now)
	}
	delete(t.out, it.Seq)
	if it.State == Dead {
		t.drop(it)
		return
	}
	// One that was sent again may have arrived long before, and so stands for no later tick.
	if it.MaybeSent {
		it.releasedAt = 0
	}
	t.endRun(it, ending, it.releasedAt)
	t.actDeferred(it, run)
}

// doubt marks a message as possibly sent.
func (t *Partition) doubt(it *item) {
	if !it.MaybeSent {
		it.MaybeSent = true
		t.save(it)
	}
}

// takeBack returns a released message to its place in line.
func (t *Partition) takeBack(it *item) {
	delete(t.out, it.Seq)
	t.queue.takeBack(it)
}
