package tracker

import (
	"cmp"
	"iter"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// A partition's whole state is its Head, its Rows, its Holds and its FinalStates. A checkpoint stores
// those, and restore.go puts them together again.

// Head returns a copy of the part of the state that does not grow with the number of pending messages.
func (p *Partition) Head() model.SnapshotHead {
	forgotten, _ := p.history.Range()
	head := model.SnapshotHead{
		Now:        p.now,
		Applied:    p.applied,
		LastRecord: p.lastRecord,
		Epoch:      p.epoch,
		Claim:      p.claim,
		ClaimedAt:  p.claimedAt,
		Ended:      p.ended,
		Forgotten:  forgotten,
		Pauses:     p.queues.Pauses(),
		Sources:    cloneSources(p.sources),
		Spent:      p.Spent(),
	}
	head.InFlight, head.OpenAnswers = p.snapshotInFlight()
	p.snapshotCancelled(&head)
	for q := range p.queues.Refusing {
		head.Backoffs = append(head.Backoffs, q.Backoff())
	}
	slices.SortFunc(head.Backoffs, func(a, b model.Backoff) int { return cmp.Compare(a.Subject, b.Subject) })
	return head
}

// snapshotInFlight describes the messages in flight, and the open answers of the actions that wait
// for them.
func (p *Partition) snapshotInFlight() (inFlight []model.InFlight, answers []model.Answer) {
	// Several actions can share an answer. Each answer is listed once, and numbered from 1.
	numbers := map[*openAnswer]int{}
	for _, row := range p.rowsInFlight() {
		stored := model.InFlight{Seq: row.Seq, ReleasedAt: row.releasedAt}
		for _, a := range row.postponed {
			if a.answer != nil && numbers[a.answer] == 0 {
				answers = append(answers, a.answer.answer)
				numbers[a.answer] = len(answers)
			}
			stored.Postponed = append(stored.Postponed, model.PostponedAction{
				Kind:         uint8(a.kind),
				Answer:       numbers[a.answer],
				Due:          a.due,
				UnresolvedBy: a.unresolvedBy,
			})
		}
		inFlight = append(inFlight, stored)
	}
	return inFlight, answers
}

// Rows yields the rows whose sequences lie from first through last, in order.
func (p *Partition) Rows(first, last uint64) iter.Seq[model.Row] {
	return func(yield func(model.Row) bool) {
		for ref := range p.table.Range(first, last) {
			var row liveRow
			p.unpack(ref, &row)
			if !yield(row.Row) {
				return
			}
		}
	}
}

// SizeOf returns the Size of the row with the given sequence, if there is such a row.
func (p *Partition) SizeOf(seq uint64) (size int, found bool) {
	ref, found := p.table.Find(seq)
	if !found {
		return 0, false
	}
	return ref.Size(), true
}

// Holds returns the holds in force. The first to expire comes first.
func (p *Partition) Holds() []model.Hold { return p.holds.all() }

// HeldSince reports whether a hold has been added after the given sequence.
func (p *Partition) HeldSince(seq uint64) bool { return p.holds.lastAdded > seq }

// HistoryRange returns the number of the oldest final state that is remembered, and the number that
// the next one will get. Final states are numbered from the start of the log.
func (p *Partition) HistoryRange() (first, next uint64) { return p.history.Range() }

// FinalStates yields the final states that are remembered now, beginning with the given number. The
// result is not affected by later changes, and may be used on any goroutine.
func (p *Partition) FinalStates(from uint64) iter.Seq[model.FinalState] { return p.history.From(from) }
