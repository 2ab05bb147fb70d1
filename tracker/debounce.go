package tracker

import "github.com/nats-delayer/delayer/internal/wire/model"

// This file applies Delayer-Max-Wait. Messages that replace each other share one wait, which began when the first
// of them was stored, and none of them is due later than its Max-Wait after that.
//
// An early due time is not enough. The owner needs some time to release a message, and a publisher who replaces it
// faster than that would make every release miss. So a message that has reached the bound is not replaced. It gives
// up its ID and becomes the leading message, and the new message begins the next wait. An ID has at most one
// leading message, so a sidecar that is down or behind does not collect one for each wait. If the newer
// message is due as well by the time of the release, the leading message gives way, and only the newest body is sent.

// debounce puts a new message that has a Max-Wait in the place of the waiting message with the same ID.
func (p *Partition) debounce(row, older *liveRow) {
	leading := p.leadingOf(older)
	if leading != nil && !p.canLeaveNow(leading) {
		p.end(leading, model.Replaced)
		leading = nil
	}

	since := older.Stored
	if older.Debounce != nil {
		since = older.Debounce.Since
	}
	hasReachedBound := since+row.Debounce.MaxWait <= p.now || older.tookOver()
	if hasReachedBound && leading == nil && p.canLeaveNow(older) {
		p.supersede(older)
		p.waitSince(row, p.now, older)
		return
	}
	p.end(older, model.Replaced)
	p.waitSince(row, since, leading)
}

// waitSince makes a new message part of the wait that began at the given time, and bounds its due time. leading is
// the ID's leading message, or nil.
func (p *Partition) waitSince(row *liveRow, since int64, leading *liveRow) {
	row.Debounce = &model.Debounce{MaxWait: row.Debounce.MaxWait, Since: since}
	// A bound that has passed means now. An earlier time could make the message expire as it arrives.
	row.Due = min(row.Due, max(row.Debounce.Bound(), p.now))
	if leading != nil {
		row.Debounce.Leading = leading.Seq
		// A Delayer-At in the past must not put the newer body first.
		row.Due = max(row.Due, min(leading.Due, p.now))
	}
}

// canLeaveNow reports whether the owner may already be working on a waiting message's release. That includes a
// message that waits for the turn of a rate limit: if it were replaced, it would lose its place in line each time.
func (p *Partition) canLeaveNow(row *liveRow) bool {
	due := row.Due
	if row.UnresolvedBy != 0 {
		// Instances may still disagree about this due time, but not about the bound.
		due = model.Never
		if row.Debounce != nil {
			due = row.Debounce.Bound()
		}
	}
	return due <= p.now && !row.queue.Paused()
}

// isLeading reports whether a row is a leading message that has not been sent.
func (r *liveRow) isLeading() bool {
	return r.Superseded && r.State == model.Pending && !r.MaybeSent && r.Series == nil
}

func (r *liveRow) tookOver() bool { return r.Debounce != nil && r.Debounce.TookOver }

// givesWay reports whether a leading message ends as replaced, in place of the owner's verdict on it.
func (p *Partition) givesWay(leading *liveRow, verdict model.Verdict) bool {
	newer := p.newerThan(leading)
	switch {
	case newer == nil:
		return true // The ID has ended, as by a cancel of a tag that only the newer message had.
	case verdict == model.Defer, verdict == model.Retry:
		return true // If it waited, it could arrive after the newer message.
	case leading.SetAside:
		return false // It has waited in line for a turn.
	case leading.tookOver():
		return false // Otherwise an owner who is always late would never send one.
	}
	return p.canLeaveNow(newer)
}

// giveWay ends a leading message as replaced. If the newer message is due, it takes over.
func (p *Partition) giveWay(leading *liveRow) {
	newer := p.newerThan(leading)
	p.end(leading, model.Replaced)
	if newer != nil && p.canLeaveNow(newer) {
		newer.Debounce = &model.Debounce{MaxWait: newer.Debounce.MaxWait, Since: newer.Debounce.Since, TookOver: true}
		p.save(newer)
	}
}

// newerThan returns the pending message that has a leading message's ID and follows it, or nil.
func (p *Partition) newerThan(leading *liveRow) *liveRow {
	newer := p.pendingByID(leading.Subject, leading.ID)
	if newer == nil || newer.Debounce == nil || newer.Debounce.Leading != leading.Seq {
		return nil
	}
	return newer
}

// leadingOf returns the leading message of a row's ID if it still waits, and otherwise nil.
func (p *Partition) leadingOf(row *liveRow) *liveRow {
	if row.Debounce == nil || row.Debounce.Leading == 0 {
		return nil
	}
	leading := p.pendingBySeq(row.Subject, row.Debounce.Leading)
	if leading == nil || leading.leaving() {
		return nil
	}
	return leading
}

// replaceLeading ends the leading message of a row's ID, if there is one. Whoever cancels, moves or replaces the
// ID does not expect an older body to arrive, and nor does a subscriber who has been sent the newer one.
func (p *Partition) replaceLeading(row *liveRow) {
	if leading := p.leadingOf(row); leading != nil {
		p.end(leading, model.Replaced)
	}
}
