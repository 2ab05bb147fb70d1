package tracker

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/history"
)

// A restored partition works without its history, so that no delivery waits for that to be read. An entry
// that asks about a message which is not pending changes nothing, so only its answer and its cancel record
// have to wait. AttachHistory gives them as they would have been.

// maxWaitingForHistory bounds the lookups and the cancel results that wait for the history.
const maxWaitingForHistory = 1 << 16

// AwaitsHistory reports whether the partition was restored and still lacks its history.
//
// Meanwhile Head, HistoryRange and FinalStates must not be called, and Get may miss a message that has
// ended. Before each entry and record, ask NeedsHistory.
func (p *Partition) AwaitsHistory() bool { return p.history.Incomplete() }

// WantsHistory reports whether an answer or a cancel record waits for AttachHistory.
func (p *Partition) WantsHistory() bool { return p.lookupsWait }

// NeedsHistory reports whether AttachHistory must be called before an entry is applied. For a record,
// entry is nil. The history can change the state only through an import, a repeated retry, or the ID of a run.
func (p *Partition) NeedsHistory(entry *model.Entry) bool {
	switch {
	case !p.AwaitsHistory():
		return false
	case p.history.Postponed()+len(p.heldCancels) >= maxWaitingForHistory:
		return true
	case entry == nil:
		return false
	case entry.Content != nil && entry.Content.RetryOf != nil && p.retryNeedsHistory(entry):
		return true
	}
	return entry.Imported || looksLikeRun(entry.Move) || slices.ContainsFunc(entry.CancelIDs, looksLikeRun)
}

func looksLikeRun(id string) bool {
	_, _, isRun := model.ParseRunID(id)
	return isRun
}

// actOnceHistoryIsHere leaves an action on an ID with no pending message for AttachHistory.
func (p *Partition) actOnceHistoryIsHere(subject, id string, a action) {
	p.lookupsWait = true
	// The result keeps its place among the others, because the last record of an ID must be written last.
	place := len(p.heldCancels) + len(p.effects.Cancels)
	if a.kind == cancelByID {
		p.reportCancel(&model.Message{Subject: subject}, id, model.NotFound, model.ByID)
	}
	a.answer.addPart()
	turn := a.answer.takeTurn()

	p.history.Later(func() {
		message, result := resultForEnded(subject, id, p.findEnded(subject, id), a)
		if a.kind == cancelByID {
			held := &p.heldCancels[place]
			held.ID = message.Name()
			held.Seq = message.Seq
			held.Result = result
		}
		a.answer.setMessageInTurn(&message, turn)
		a.answer.count(result)
		p.finishPart(a.answer)
	})
}

// holdCancelsBack keeps the cancel results out of the effects, while an earlier result may be unknown.
func (p *Partition) holdCancelsBack() {
	if p.lookupsWait {
		p.heldCancels = append(p.heldCancels, p.effects.Cancels...)
		p.effects.Cancels = nil
	}
}

// HistoryLoader collects the history of a restored partition. It is for the sidecar, and is not part
// of the public API.
//
// Get it from NewHistoryLoader, call Add for each stored final state, and pass it to AttachHistory.
// Its methods may be called on another goroutine, while the partition goes on working.
type HistoryLoader struct {
	loader *history.Loader
}

// NewHistoryLoader returns an empty loader. The partition must be awaiting its history.
func (p *Partition) NewHistoryLoader() *HistoryLoader {
	return &HistoryLoader{loader: p.history.NewLoader()}
}

// Add takes the next final state and its number. If numbers were skipped, everything before the gap is
// forgotten.
func (l *HistoryLoader) Add(number uint64, final *model.FinalState) { l.loader.Add(number, final) }

// PrepareLookups does the work that the first lookup would otherwise do on the partition's goroutine.
func (l *HistoryLoader) PrepareLookups() { l.loader.FillTables() }

// AttachHistory gives a restored partition its history, and leaves it as if it had had the history all
// along. The effects have the answers and the cancel results that waited. It does nothing if the
// partition is not awaiting its history.
func (p *Partition) AttachHistory(l *HistoryLoader) *model.Effects {
	p.resetEffects()
	p.history.Attach(l.loader)
	p.effects.Cancels = p.heldCancels
	p.heldCancels = nil
	p.lookupsWait = false
	return &p.effects
}
