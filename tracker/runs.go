package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// This file answers for single runs of a series, which have IDs such as report@2027-03-04T09:00:00Z.
// Only the next run has a row. What has to be known about the other runs is kept in holds, because a
// hold outlasts its series, and so still applies if the series is published again.

// leftEarlyPrefix goes before a run's ID in the hold which says that the run was moved forward and has
// left. No ID that a publisher gives begins with it, so that hold catches no message.
const leftEarlyPrefix = model.DefaultIDPrefix

// runName returns the subject and the ID of the row's next run.
func (r *liveRow) runName() compact.Name { return compact.Name{Subject: r.Subject, Text: r.RunID()} }

// asRun returns a copy of a series that describes only its next run.
func asRun(series model.Message) model.Message {
	run := series
	run.ID = series.RunID()
	run.Series = nil
	return run
}

// findRun looks for one run of a series. If it is the series' next run, findRun returns the row.
// Otherwise it returns what is known about the run, with a State of zero if there is no such run.
func (p *Partition) findRun(subject, seriesID string, tick int64) (*liveRow, model.Message) {
	id := model.RunID(seriesID, tick)
	run := model.Message{Subject: subject, Content: model.Content{ID: id}, Due: tick}

	if seq := p.supersededRuns[compact.Name{Subject: subject, Text: id}]; seq != 0 {
		return p.load(seq), model.Message{}
	}
	if p.runLeftEarly(subject, seriesID, tick) {
		run.State = model.Delivered
		return nil, run
	}
	row := p.pendingByID(subject, seriesID)
	if row != nil && row.Series != nil && row.Series.Tick == tick {
		return row, model.Message{}
	}

	if row != nil && p.isLaterRun(row, tick) && !p.isCancelledSeq(row.Seq) {
		run.Seq = row.Seq
		run.State = model.Pending
	} else if final := p.history.Find(subject, id); final != nil {
		return nil, final.Message()
	}
	if p.runSkipped(subject, seriesID, tick) {
		run.State = model.Cancelled
	}
	return nil, run
}

// isLaterRun reports whether a row is a series that has a run at tick, after its next run.
func (p *Partition) isLaterRun(row *liveRow, tick int64) bool {
	return p.hasLaterRun(row) && tick > row.Series.Tick && p.timetables.tickAfter(row.Series, tick-1) == tick
}

// holdRun keeps a run from ever leaving, with a hold that lasts for as long as the run could still
// come up. It does nothing, and reports false, if the partition has reached its index limit.
func (p *Partition) holdRun(subject, runID string, tick int64) bool {
	if p.isFull() {
		return false
	}
	p.holds.lastAdded = p.applied
	p.holds.extend(idHold(subject, runID), tick+maxLookBack)
	return true
}

// holdIfLeftEarly notes that a run which is ending has left before its tick, if it has. Otherwise a
// series that is published again before that tick would send the run a second time.
func (p *Partition) holdIfLeftEarly(row *liveRow, state model.State) {
	hasLeft := state == model.Delivered || row.MaybeSent
	if hasLeft && row.Due < row.Series.Tick {
		p.holdRun(row.Subject, leftEarlyPrefix+row.RunID(), row.Series.Tick)
	}
}

// runSkipped reports whether a run has been cancelled by its own ID.
func (p *Partition) runSkipped(subject, seriesID string, tick int64) bool {
	return !p.holds.empty() && p.holds.has(idHold(subject, model.RunID(seriesID, tick)))
}

// runLeftEarly reports whether a run was moved forward and has left.
func (p *Partition) runLeftEarly(subject, seriesID string, tick int64) bool {
	return !p.holds.empty() && p.holds.has(idHold(subject, model.RunID(leftEarlyPrefix+seriesID, tick)))
}

// foregoneState returns the state in which the next run of a series must end without leaving, because
// that was decided before the series reached the run. It returns zero if the run may leave, or if the
// row is no series.
func (p *Partition) foregoneState(row *liveRow) model.State {
	if row.Series == nil {
		return 0
	}
	tick := row.Series.Tick
	leavesWithOlderSeries := len(p.supersededRuns) > 0 && p.supersededRuns[row.runName()] != 0
	switch {
	case leavesWithOlderSeries || p.runLeftEarly(row.Subject, row.ID, tick):
		return model.Replaced
	case p.runSkipped(row.Subject, row.ID, tick):
		return model.Cancelled
	}
	return 0
}
