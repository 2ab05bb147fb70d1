package tracker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Get returns the message that an ID refers to. The message may be pending, or come from the history.
func (p *Partition) Get(subject, id string) (message model.Message, ok bool) {
	found := p.findID(subject, id, nil)
	switch {
	case len(found.rows) > 0:
		return p.viewForQuery(p.firstLive(found.rows)), true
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

// firstLive returns the first row that is no cancelled row, or else the first row.
func (p *Partition) firstLive(rows []*liveRow) *liveRow {
	return rows[max(slices.IndexFunc(rows, func(row *liveRow) bool { return !p.isCancelledSeq(row.Seq) }), 0)]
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

// idMatch is what an ID refers to. At most one of rows, isRun and final is set.
type idMatch struct {
	// rows are pending messages. There are several only if some are retries.
	rows []*liveRow
	// isRun is set if the ID has the form of a run's ID. findRun tells whether there is such a run.
	isRun    bool
	seriesID string
	tick     int64
	// final is the last message that ended under the ID.
	final *model.FinalState
}

// findID works out what an ID refers to. A pending message takes precedence over everything else. The
// result may use the room in buffer, which must be empty.
func (p *Partition) findID(subject, id string, buffer []*liveRow) idMatch {
	rows := p.appendPendingWithID(buffer, subject, id)
	if seq, isDefault := parseDefaultID(id); isDefault {
		row := p.pendingBySeq(subject, seq)
		// If the message is leaving and already has a retry, then the retry is meant. A retry whose ID comes from
		// another log may have that very sequence, and is among the rows already.
		if row != nil && (len(rows) == 0 || !row.leaving() && row.ID != id) {
			rows = slices.Insert(rows, 0, row)
		}
	}
	if len(rows) > 0 {
		return idMatch{rows: rows}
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
		if retry := p.history.FindKeeperOf(subject, id); retry != nil {
			return retry
		}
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
// then merely had the same ID, and does not count. Of the imported message, only the subject, the ID, the
// due time and RetryOf are read. The partition must not be awaiting its history.
func (p *Partition) KnownState(imported *model.Message, scheduled int64) model.State {
	if imported.RetryOf != nil {
		return p.knownRetry(imported, scheduled)
	}
	subject, id := imported.Subject, imported.ID
	for _, retry := range p.pendingRetries(subject, id) {
		if retry.Stored >= scheduled && mayFollow(retry.RetryOf, imported.Due) {
			return model.Delivered
		}
	}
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
	if final == nil || final.At < scheduled || final.RetryOf != nil && !mayFollow(final.RetryOf, imported.Due) {
		return 0
	}
	if final.Fault != nil && final.Fault.Code == problem.TooManyPending {
		return 0 // it was refused only for lack of room, so importing it again may work
	}
	return final.State
}

// HoldsTag reports whether a hold covers a tag on every subject.
func (p *Partition) HoldsTag(tag string) bool { return p.holds.has(tagHold("", tag)) }
