package tracker

import (
	"cmp"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
	"github.com/nats-delayer/delayer/tracker/internal/rows"
)

// Each Step method does a short part of a query's work, and reports whether the query is done. See
// package model for the queries.

// scanPending takes one step of a scan over the pending messages. It returns the sequence at which
// the next step begins, or zero if the scan is complete.
func (p *Partition) scanPending(scan rows.Scan, from uint64) (next uint64) {
	if deadLetters := p.queues.Find(model.DeadLetterQueue); deadLetters != nil {
		scan.ExceptQueue = deadLetters.ID()
	}
	if p.HasCancelledRows() {
		visit := scan.Visit
		scan.Visit = func(ref rows.Ref) {
			if !p.isCancelled(ref) {
				visit(ref)
			}
		}
	}
	return p.table.Step(scan, from)
}

// StepStats takes one step toward the partition's statistics.
func (p *Partition) StepStats(query *model.StatsScan) (done bool) {
	stats := &query.Stats
	if query.Cursor == 0 {
		stats.NextDue = model.Never
		stats.OldestDue = model.Never
	}
	scan := rows.Scan{
		Skip: func(bound queue.Key) bool { return bound.Due > query.AsOf && bound.Due >= stats.NextDue },
		Visit: func(ref rows.Ref) {
			due := ref.Key().Due
			stats.NextDue = min(stats.NextDue, due)
			if due > query.AsOf {
				return
			}
			stats.Overdue++
			switch q := p.queues.ByID(ref.QueueID()); {
			case q.Paused():
				stats.Paused++
			case q.AsideCount() > 0 && !q.IsGate(ref.Key()) && ref.IsSetAside():
				stats.RateLimited++
			default:
				stats.OldestDue = min(stats.OldestDue, due)
			}
		},
	}
	query.Cursor = p.scanPending(scan, query.Cursor)
	if query.Cursor != 0 {
		return false
	}

	stats.Pending, stats.Ended = p.Counts()
	// Messages that an earlier step counted may have ended since.
	stats.Overdue = min(stats.Overdue, stats.Pending)
	stats.Paused = min(stats.Paused, stats.Overdue)
	stats.RateLimited = min(stats.RateLimited, stats.Overdue-stats.Paused)
	stats.Refusing, stats.Refusals = p.refusingSubjects(query.MaxRefusals)
	return true
}

// refusingSubjects counts the subjects whose targets refuse messages, and describes up to limit of
// them. Those that have been refusing for longest come first.
func (p *Partition) refusingSubjects(limit int) (count int, oldest []model.RefusingSubject) {
	for q := range p.queues.Refusing {
		count++
		backoff := q.Backoff()
		refusing := model.RefusingSubject{
			Subject: q.Subject(),
			Since:   backoff.Since,
			Reason:  backoff.Reason,
			Waiting: q.Len(),
		}
		i, _ := slices.BinarySearchFunc(oldest, refusing, compareRefusing)
		if i >= limit {
			continue
		}
		if len(oldest) == limit {
			oldest = oldest[:limit-1]
		}
		oldest = slices.Insert(oldest, i, refusing)
	}
	return count, oldest
}

func compareRefusing(a, b model.RefusingSubject) int {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Subject, b.Subject))
}

// StepForecast takes one step toward a forecast.
func (p *Partition) StepForecast(query *model.Forecast) (done bool) {
	end := query.From + query.Width*int64(len(query.Counts))
	scan := rows.Scan{
		Skip: func(bound queue.Key) bool { return bound.Due >= end },
		Visit: func(ref rows.Ref) {
			if due := ref.Key().Due; query.From <= due && due < end {
				query.Counts[(due-query.From)/query.Width]++
			}
		},
	}
	query.Cursor = p.scanPending(scan, query.Cursor)
	return query.Cursor == 0
}

// StepSweep takes one step of a sweep.
func (p *Partition) StepSweep(query *model.Sweep) (done bool) {
	matcher := rowMatcher{selector: &query.Selector, queues: p.queues}
	scan := rows.Scan{
		Skip: func(bound queue.Key) bool { return bound.Seq > query.UpTo || dueTooLate(&query.Selector, bound.Due) },
		Visit: func(ref rows.Ref) {
			if seq := ref.Key().Seq; seq <= query.UpTo && matcher.matches(ref) {
				query.Seqs = append(query.Seqs, seq)
			}
		},
	}
	query.Next = p.scanPending(scan, query.Next)
	return query.Next == 0 || len(query.Seqs) >= query.Limit
}

// StepListing takes one step toward a page of a listing.
func (p *Partition) StepListing(query *model.Listing) (done bool) {
	matcher := rowMatcher{selector: &query.Selector, queues: p.queues}
	previousPage := queue.Key{Due: query.AfterDue, Seq: query.AfterSeq}
	scan := rows.Scan{
		Skip: func(bound queue.Key) bool { return isAfterPage(query, bound) },
		Visit: func(ref rows.Ref) {
			key := ref.Key()
			if previousPage.Less(key) && !isAfterPage(query, key) && matcher.matches(ref) {
				p.addToPage(query, ref)
			}
		},
	}

	isFirstStep := query.Cursor == 0
	if isFirstStep && query.Tag != "" && p.lookup.IsRareTag(query.Tag) {
		// The lookup table finds the few rows with the tag, so there is no need for a scan.
		for ref := range p.pendingByTag("", query.Tag) {
			scan.Visit(ref)
		}
	} else {
		query.Cursor = p.scanPending(scan, query.Cursor)
	}
	if query.Cursor != 0 {
		return false
	}
	trimPage(query)
	return true
}

// isAfterPage reports whether a key is already known to sort after the page that a listing wants.
func isAfterPage(query *model.Listing, key queue.Key) bool {
	if dueTooLate(&query.Selector, key.Due) {
		return true
	}
	if !query.Full {
		return false
	}
	last := &query.Messages[query.Limit-1]
	return queue.Key{Due: last.Due, Seq: last.Seq}.Less(key)
}

// addToPage adds a candidate to a listing, which never holds more than twice its limit.
func (p *Partition) addToPage(query *model.Listing, ref rows.Ref) {
	var row liveRow
	p.unpack(ref, &row)
	row.inFlight = p.inFlight[row.Seq] != nil
	query.Messages = append(query.Messages, row.view())
	if len(query.Messages) == 2*query.Limit {
		trimPage(query)
	}
}

// trimPage sorts a listing's candidates, and drops those that do not fit on the page.
func trimPage(query *model.Listing) {
	slices.SortFunc(query.Messages, func(a, b model.Message) int {
		return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq))
	})
	if len(query.Messages) >= query.Limit {
		query.Messages = query.Messages[:query.Limit]
		query.Full = true
	}
}

// rowMatcher tests rows against a selector without unpacking them. It must not outlive one step of a
// query, because it remembers queue IDs, and those are reused.
type rowMatcher struct {
	selector *model.Selector
	queues   *queue.Set
	// subjects caches what the selector said about each queue's subject, by the low byte of its ID.
	subjects [256]subjectMatch
}

type subjectMatch struct {
	queue   queue.ID
	matches bool
}

func (m *rowMatcher) matches(ref rows.Ref) bool {
	selector, key := m.selector, ref.Key()
	switch {
	case key.Due < selector.DueFrom || dueTooLate(selector, key.Due):
		return false
	case selector.Tag != "" && !ref.HasTag(selector.Tag):
		return false
	case selector.IDPrefix != "" && key.Seq != selector.Seq && !ref.HasIDPrefix(selector.IDPrefix):
		return false
	case selector.Recurring && !ref.IsSeries():
		return false
	}
	id := ref.QueueID()
	cached := &m.subjects[uint8(id)]
	if cached.queue != id {
		*cached = subjectMatch{queue: id, matches: selector.Subject(m.queues.ByID(id).Subject())}
	}
	return cached.matches
}

// dueTooLate reports whether a due time lies after those that a selector selects.
func dueTooLate(selector *model.Selector, due int64) bool {
	return selector.DueBefore != 0 && due >= selector.DueBefore
}
