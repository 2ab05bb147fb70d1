package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
	"github.com/nats-delayer/delayer/tracker/internal/history"
)

// Restorer builds a Partition from the parts of a snapshot. It is for the sidecar, and is not part of
// the public API. It belongs to one goroutine, which calls AddRow and AddHold, and then Finish.
//
// The history is not among the parts. It is attached later, so that a start does not wait for it.
type Restorer struct {
	partition *Partition
	head      *model.SnapshotHead
	// expectedRows is about how many rows will be added.
	expectedRows int
	// lastSeq is the sequence of the last row that was added.
	lastSeq uint64
}

// NewRestorer begins to restore a partition from its head. expectedRows is about how many rows will be
// added. It is for the sidecar, and is not part of the public API.
func NewRestorer(config model.TrackerConfig, head *model.SnapshotHead, expectedRows int) *Restorer {
	return newRestorer(config, compact.NewHasher(), head, expectedRows)
}

func newRestorer(config model.TrackerConfig, hasher compact.Hasher, head *model.SnapshotHead, rows int) *Restorer {
	p := newPartition(config, hasher)
	p.now = head.Now
	p.applied = head.Applied
	p.lastRecord = head.LastRecord
	p.epoch = head.Epoch
	p.claim = head.Claim
	p.claimedAt = head.ClaimedAt
	p.ended = head.Ended
	p.sources = cloneSources(head.Sources)
	p.queues.SetPauses(head.Pauses, head.Now)
	for _, of := range head.Spent {
		p.spent = append(p.spent, newSpentLimit(of.Rate, of.Keys))
	}

	var endedInAll uint64
	for _, count := range head.Ended {
		endedInAll += count
	}
	p.history = history.Restore(hasher, head.Forgotten, endedInAll)
	return &Restorer{partition: p, head: head, expectedRows: rows}
}

// AddRow adds the next row, in order of sequence. It reports false, and adds nothing, for a row that
// no partition could have had at that place.
func (r *Restorer) AddRow(row *model.Row) bool {
	inOrder := r.lastSeq < row.Seq && row.Seq <= r.head.Applied
	hasQueue := row.State == model.Dead || row.State == model.Pending && row.Subject != model.DeadLetterQueue
	if !inOrder || !hasQueue || row.SetAside && row.State == model.Dead {
		return false
	}
	if r.lastSeq == 0 && row.OwnsID() {
		// If the first row has an ID, most rows will. Growing the lookup table step by step would take
		// longer than filling it.
		r.partition.lookup.Reserve(r.expectedRows)
	}
	r.lastSeq = row.Seq
	r.partition.insert(&liveRow{Row: *row})
	return true
}

// AddHold adds a hold. Holds may come in any order.
func (r *Restorer) AddHold(hold model.Hold) { r.partition.holds.extend(keyOfHold(hold), hold.Until) }

// SetRetryKeys gives the key of every retry in the history, in lists that are each sorted. Without them, every
// retry waits for the history.
func (r *Restorer) SetRetryKeys(lists [][]model.RetryKey) { r.partition.history.SetRetryKeys(lists) }

// Finish returns the partition. The restorer must not be used again.
func (r *Restorer) Finish() *Partition {
	p := r.partition
	p.holds.expire(p.now)
	p.restoreInFlight(r.head.InFlight, r.head.OpenAnswers)
	p.restoreCancelled(r.head)
	for _, backoff := range r.head.Backoffs {
		p.queues.RestoreBackoff(backoff)
	}
	p.queues.Reorder(p.now)
	return p
}

// restoreInFlight puts back what snapshotInFlight returned.
func (p *Partition) restoreInFlight(inFlight []model.InFlight, answers []model.Answer) {
	// The answers are numbered from 1. Number 0 stays nil, for the actions that have no answer.
	byNumber := make([]*openAnswer, 1+len(answers))
	for i, answer := range answers {
		byNumber[1+i] = &openAnswer{answer: answer}
	}
	for _, stored := range inFlight {
		row := p.load(stored.Seq)
		if row == nil || row.inFlight {
			continue // the snapshot is damaged
		}
		p.setInFlight(row, stored.ReleasedAt)
		for _, postponed := range stored.Postponed {
			p.postpone(row, action{
				kind:         actionKind(postponed.Kind),
				answer:       byNumber[postponed.Answer],
				due:          postponed.Due,
				unresolvedBy: postponed.UnresolvedBy,
			})
		}
	}
}
