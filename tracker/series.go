package tracker

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// A series is a single row, which stands for its next run. When that run ends, the row becomes the
// run after it. So a series' body is stored once, and its memory does not grow with its runs.

const (
	// missedAfter is how late a run may be under Delayer-Missed: skip.
	missedAfter = int64(time.Minute)
	// maxCatchUp is the most consecutive runs that Delayer-Missed: all makes up for.
	maxCatchUp = 1000
	// maxLookBack is the age beyond which a missed run is not made up for, whatever the policy.
	maxLookBack = int64(30 * 24 * time.Hour)
)

// deadLettering reports whether the row is a series whose next run goes to the dead-letter stream.
func (r *liveRow) deadLettering() bool { return r.Series != nil && r.Series.DeadLettering }

// movedOnFrom reports whether the row is a series that has reached another run since its Series was
// earlier. For any other message, earlier is nil.
func (r *liveRow) movedOnFrom(earlier *model.Series) bool {
	return earlier != nil && r.Series.Tick != earlier.Tick
}

// editSeries gives the row its own copy of its Series, and returns the copy to be changed. The
// original may be shared with messages that the tracker has handed out.
func (r *liveRow) editSeries() *model.Series {
	edited := *r.Series
	r.Series = &edited
	return r.Series
}

// hasLaterRun reports whether a row is a series with at least one run after the next.
func (p *Partition) hasLaterRun(row *liveRow) bool {
	series := row.Series
	return series != nil && series.Left != 1 && p.timetables.tickAfter(series, series.Tick) != model.Never
}

// missedRun reports whether Delayer-Missed: skip leaves a row's next run out, because the run is very
// late or the one after it has come.
func (p *Partition) missedRun(row *liveRow, now int64) bool {
	series := row.Series
	if series == nil || series.Missed != header.SkipMissed {
		return false
	}
	untilFollowing := p.timetables.tickAfter(series, series.Tick) - series.Tick
	if row.SetAside {
		return now-row.Due >= untilFollowing // It was in time, and is late only because it waits for a turn.
	}
	return now-row.Due >= min(missedAfter, untilFollowing)
}

// endRun ends the next run of a series, and moves the series on. If that was its last run, or if the
// row is no series, it ends the whole message.
//
// The run that ends stands in for the runs that were missed up to the time coversUpTo, unless the
// policy is to make up for all of them. Zero covers none.
func (p *Partition) endRun(row *liveRow, state model.State, coversUpTo int64) {
	for row.Series != nil {
		p.holdIfLeftEarly(row, state)
		following := p.followingRun(row, state, coversUpTo)
		if following == nil {
			break
		}
		if state != model.Dead {
			p.setFault(row, nil)
		}
		p.remember(row, state, false)
		p.startRun(row, following)

		// The new run may have been skipped in advance, and then it ends too.
		state = p.foregoneState(row)
		coversUpTo = 0
		if state == 0 {
			p.save(row)
			return
		}
	}
	p.end(row, state)
}

// startRun makes a row stand for another run of its series.
func (p *Partition) startRun(row *liveRow, series *model.Series) {
	row.Series = series
	row.State = model.Pending
	row.MaybeSent = false
	row.DeferredFrom = 0
	row.FailingSince = 0
	p.setFault(row, nil)
	row.UnresolvedBy = 0
	if series.Zone != "" {
		row.UnresolvedBy = p.applied
	}
	p.requeue(row, series.Tick+jitter(row.Seq, series.Tick, series.Jitter))
}

// followingRun returns a row's Series as it will be once the next run has ended in the given state.
// It returns nil if that run is the last.
func (p *Partition) followingRun(row *liveRow, state model.State, coversUpTo int64) *model.Series {
	current := row.Series
	following := *current
	following.DeadLettering = false

	// A run that expires does not count toward Delayer-Count.
	if state != model.Expired && current.Left > 0 {
		following.Left--
		if following.Left == 0 {
			return nil
		}
	}

	if state == model.Expired && current.Missed == header.RunOnce {
		// A run that expires stands in only for the runs that would expire too.
		coversUpTo -= row.Expires
	}
	after := max(current.Tick, p.now-maxLookBack)
	catchingUp := current.Missed == header.RunAll && current.Behind < maxCatchUp
	if !catchingUp {
		// Being late by its jitter must not make a run stand in for the next one.
		after = max(after, coversUpTo-jitter(row.Seq, current.Tick, current.Jitter))
	}
	following.Tick = p.timetables.tickAfter(current, after)
	if following.Tick == model.Never || row.Superseded {
		return nil
	}

	following.Behind++
	if following.Tick > p.now || following.Behind > maxCatchUp {
		following.Behind = 0
	}
	return &following
}

// deadLetterRun marks the next run of a series to be sent to the dead-letter stream. The row stays in
// its own subject queue, where a cancel can still find the series.
func (p *Partition) deadLetterRun(row *liveRow, fault *model.Fault) {
	series := row.editSeries()
	series.DeadLettering = true
	if fault != nil && fault.Code == problem.PageLost {
		series.Left = 1 // the body is lost, so no later run could be delivered
	}
	p.setFault(row, fault)
	p.save(row)
}

// inheritRun lets a new series take over the run that the series which it replaces has reached and
// not sent, provided that both have the same times. Otherwise a program that publishes its series
// each time it starts would now and then lose a run.
func (p *Partition) inheritRun(row, older *liveRow) {
	series, old := row.Series, older.Series
	if series == nil || old == nil {
		return
	}
	hasUnsentRun := old.Tick <= p.now && !older.leaving() && !old.DeadLettering
	// The first release stored an expression as it was written, so the same text may now be stored respelled.
	isRespelled := hasUnsentRun && !p.Level().HasReleasedGrammar() && cron.Respell(old.Cron) == series.Cron
	sameExpression := (old.Cron == series.Cron || isRespelled) && old.Zone == series.Zone
	if hasUnsentRun && sameExpression && p.timetables.tickAfter(old, p.now) == series.Tick {
		row.editSeries().Tick = old.Tick
		row.Due = older.FirstDue()
	}
}
