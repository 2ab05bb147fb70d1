package tracker

import (
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Get returns the message that an ID refers to. The message may be pending, or come from the history.
func (p *Partition) Get(subject, id string) (message model.Message, ok bool) {
	found := p.findID(subject, id)
	switch {
	case found.row != nil:
		return p.viewForQuery(found.row), true
	case found.isRun:
		row, run := p.findRun(subject, found.seriesID, found.tick)
		if row != nil {
			run = asRun(p.viewForQuery(row))
		}
		return run, run.State != 0
	case found.final != nil:
		return found.final.Message(), true
	}
	return model.Message{}, false
}

// viewForQuery is like view, but shows a cancelled row as cancelled.
func (p *Partition) viewForQuery(row *liveRow) model.Message {
	message := row.view()
	if p.isCancelledSeq(row.Seq) {
		message.State = model.Cancelled
	}
	return message
}

// stateOfPending returns Pending, or Cancelled for a cancelled row.
func (p *Partition) stateOfPending(row *liveRow) model.State {
	if p.isCancelledSeq(row.Seq) {
		return model.Cancelled
	}
	return model.Pending
}

// idMatch is what an ID refers to. At most one of row, isRun and final is set.
type idMatch struct {
	// row is a pending message.
	row *liveRow
	// isRun is set if the ID has the form of a run's ID. findRun tells whether there is such a run.
	isRun    bool
	seriesID string
	tick     int64
	// final is the last message that ended under the ID.
	final *model.FinalState
}

// findID works out what an ID refers to. A pending message takes precedence over everything else.
func (p *Partition) findID(subject, id string) idMatch {
	var row *liveRow
	if seq, isDefault := parseDefaultID(id); isDefault {
		row = p.pendingBySeq(subject, seq)
	} else {
		row = p.pendingByID(subject, id)
	}
	if row != nil {
		return idMatch{row: row}
	}
	final := p.findEnded(subject, id)

	// An ordinary message can have an ID that looks like a run's. If a message has ended under this ID,
	// and the ID is not spelled exactly as delayer spells a run's, then that message is meant.
	seriesID, tick, looksLikeRun := model.ParseRunID(id)
	if looksLikeRun && (final == nil || id == model.RunID(seriesID, tick)) {
		return idMatch{isRun: true, seriesID: seriesID, tick: tick}
	}
	return idMatch{final: final}
}

// findEnded returns the last message that ended under an ID, or nil.
func (p *Partition) findEnded(subject, id string) *model.FinalState {
	if seq, isDefault := parseDefaultID(id); isDefault {
		return p.history.Find(subject, model.DefaultID(seq))
	}
	final := p.history.Find(subject, id)
	if final != nil {
		final.ID = id // for a series, the history has the ID of its last run
	}
	return final
}

func parseDefaultID(id string) (seq uint64, isDefault bool) {
	digits, isDefault := strings.CutPrefix(id, model.DefaultIDPrefix)
	if !isDefault {
		return 0, false
	}
	seq, _ = strconv.ParseUint(digits, 10, 64) // an error gives a sequence that no message has
	return seq, true
}

// Exportable returns the pending message with the given sequence, unless a newer message has taken
// its ID.
func (p *Partition) Exportable(seq uint64) (message model.Message, ok bool) {
	row := p.load(seq)
	if row == nil || row.State != model.Pending || row.Superseded || p.isCancelledSeq(seq) {
		return model.Message{}, false
	}
	return row.view(), true
}

// KnownState returns the state of the message that an import would repeat or replace, or zero if
// there is none. scheduled is when the imported message was first stored. A message that ended before
// then merely had the same ID, and does not count. The partition must not be awaiting its history.
func (p *Partition) KnownState(subject, id string, scheduled int64) model.State {
	if row := p.pendingByID(subject, id); row != nil {
		// A cancelled row ends no sooner than now, so it counts unless the import was scheduled later.
		if state := p.stateOfPending(row); state == model.Pending || p.now >= scheduled {
			return state
		}
	}

	// The message may have been exported from this very log, where it has no ID.
	if seq, stored, isPortable := model.ParsePortableID(id); isPortable {
		row := p.pendingBySeq(subject, seq)
		if row != nil && row.Stored == stored {
			return p.stateOfPending(row)
		}
		final := p.history.Find(subject, model.DefaultID(seq))
		if final != nil && final.Stored == stored && final.At >= scheduled {
			return final.State
		}
	}

	final := p.history.Find(subject, id)
	if final == nil || final.At < scheduled {
		return 0
	}
	if final.Fault != nil && final.Fault.Code == problem.TooManyPending {
		return 0 // it was refused only for lack of room, so importing it again may work
	}
	return final.State
}

// HoldsTag reports whether a hold covers a tag on every subject.
func (p *Partition) HoldsTag(tag string) bool { return p.holds.has(tagHold("", tag)) }
