package tracker

import (
	"iter"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file lets holds travel between deployments. An export reads them, and an import adds them with
// an admin command. A cancel with a hold would not do for that, because it also cancels what is pending.

// HoldsAfter yields the holds that come after a given hold. The first to expire comes first. A hold that
// is extended only moves further back, so a reader that continues from its last hold misses none.
func (p *Partition) HoldsAfter(last model.Hold) iter.Seq[model.Hold] {
	return func(yield func(model.Hold) bool) {
		p.holds.byExpiry.AscendGreaterOrEqual(last, func(hold model.Hold) bool { return hold == last || yield(hold) })
	}
}

// HasHold reports whether the same hold is in force, and lasts at least as long.
func (p *Partition) HasHold(hold model.Hold) bool {
	return p.holds.until.Get(keyOfHold(hold)) >= hold.Until
}

// IsSpared reports whether a pending message would be cancelled by a hold if it arrived now. That is so
// if the message was published together with the hold, or was already leaving when the hold came.
func (p *Partition) IsSpared(message *model.Message) bool { return p.holds.cover(message) }

// addHolds puts imported holds in force, until the partition reaches its index limit.
func (p *Partition) addHolds(holds []model.Hold, answer *openAnswer) {
	for _, hold := range holds {
		if hold.Until < p.now || p.HasHold(hold) {
			continue
		}
		if p.isFull() {
			refusal := problem.Refuse(problem.TooManyPending, problem.HoldNotImported)
			answer.setRefusal(model.FaultAt(p.Level(), refusal))
			return
		}
		p.holds.lastAdded = p.applied
		p.holds.extend(keyOfHold(hold), hold.Until)
		if !hold.IsTag {
			p.endForegoneRun(hold)
		}
	}
}

// endForegoneRun ends the next run of a series, if a new hold says that the run was skipped or has been
// sent. A series that was published here before the import has already looked for such a hold.
func (p *Partition) endForegoneRun(hold model.Hold) {
	runID, leftEarly := strings.CutPrefix(hold.Text, leftEarlyPrefix)
	row := p.pendingByID(hold.Subject, model.SeriesID(runID))
	switch {
	case row == nil || row.Series == nil || row.RunID() != runID:
	case leftEarly && !row.leaving():
		p.endRun(row, model.Replaced, 0)
	default:
		p.act(row, action{kind: skipRun})
	}
}
