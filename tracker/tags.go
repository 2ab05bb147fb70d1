package tracker

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/rows"
)

// This file applies cancels by tag. One entry can cancel millions of messages, and removing that many
// rows would hold up the log for seconds. So a large cancel only counts its messages, and notes its tag.
// From then on their rows are cancelled rows: queries show them as cancelled, and none can be released.
//
// A cancelled row is removed, with its final state and its cancel record, when an entry or a record
// names it. The owner's records say when to remove some of the others. So every replay removes them at
// the same places.

// tagSteps are the sizes of that work. They are rules of the log, and only tests change them.
type tagSteps struct {
	// atOnce is the most waiting messages of a tag that its cancel removes itself.
	atOnce int
	// One step removes up to perStep cancelled rows, and looks at up to visits rows to find them.
	perStep int
	visits  int
}

var usualTagSteps = tagSteps{atOnce: 256, perStep: 1024, visits: 16384}

// cancelledRows describes the rows that a large cancel has left to be removed.
type cancelledRows struct {
	// tags has the sequence of the latest large cancel of each tag. It is empty if count is zero.
	tags  map[holdKey]uint64
	count int
	// next is the sequence from which the next step looks for them.
	next uint64
	// passBegan is the position in the log at which the steps began their current pass over the rows.
	passBegan uint64
}

// HasCancelledRows reports whether the owner should write records that have RemovesCancelled.
func (p *Partition) HasCancelledRows() bool { return p.cancelled.count > 0 }

// cancelTag cancels a subject's pending messages that have a tag. An empty subject means every subject.
func (p *Partition) cancelTag(subject, tag string, answer *openAnswer) {
	// A message that is leaving needs a decision of its own, and there are few of those.
	var leaving, waiting []uint64
	count, first, last := 0, uint64(math.MaxUint64), uint64(0)
	for ref := range p.pendingByTag(subject, tag) {
		seq := ref.Key().Seq
		if p.isLeaving(ref) {
			leaving = append(leaving, seq)
			continue
		}
		count++
		first = min(first, seq)
		last = max(last, seq)
		if count <= p.tagSteps.atOnce || !p.Level().RemovesLargeTagsInSteps() {
			waiting = append(waiting, seq)
		}
	}

	if len(waiting) < count {
		waiting = nil
		p.leaveCancelled(tagHold(subject, tag), count, first)
		message := p.load(last).Message
		message.State = model.Cancelled
		answer.setMessage(&message)
		answer.countDone(count)
	}
	atOnce := slices.Concat(leaving, waiting)
	slices.Sort(atOnce)
	for _, seq := range atOnce {
		p.act(p.load(seq), action{kind: cancelByTag, answer: answer})
	}
}

// leaveCancelled turns the waiting rows of a tag into cancelled rows. first is their lowest sequence.
func (p *Partition) leaveCancelled(tag holdKey, count int, first uint64) {
	c := &p.cancelled
	if c.count == 0 {
		*c = cancelledRows{tags: map[holdKey]uint64{}, next: first, passBegan: p.applied}
	}
	c.tags[tag] = p.applied
	c.count += count
}

// isLeaving reports whether a row is possibly sent or in flight. It counts as in flight until its postponed
// actions have been applied, because one of them may be the cancel of its tag.
func (p *Partition) isLeaving(ref rows.Ref) bool {
	seq := ref.Key().Seq
	return ref.MaybeSent() || p.inFlight[seq] != nil || seq == p.settling
}

// isCancelled reports whether a row is a cancelled row. A row that was leaving at the time of the cancel
// never becomes one: it either ends at its settle, or stays possibly sent.
func (p *Partition) isCancelled(ref rows.Ref) bool {
	tags := p.cancelled.tags
	if len(tags) == 0 {
		return false
	}
	subject := p.queues.ByID(ref.QueueID()).Subject()
	seq := ref.Key().Seq
	for tag := range ref.Tags {
		onEverySubject := tags[holdKey{text: string(tag), isTag: true}]
		if seq < onEverySubject || seq < tags[holdKey{subject: subject, text: string(tag), isTag: true}] {
			return subject != model.DeadLetterQueue && !p.isLeaving(ref)
		}
	}
	return false
}

// isCancelledSeq is like isCancelled. There need be no row with the sequence.
func (p *Partition) isCancelledSeq(seq uint64) bool {
	if !p.HasCancelledRows() {
		return false
	}
	ref, found := p.table.Find(seq)
	return found && p.isCancelled(ref)
}

// removeIfCancelled removes a row if it is a cancelled row, and reports whether it did. While no entry
// or record is being applied, it does nothing.
func (p *Partition) removeIfCancelled(seq uint64) bool {
	if !p.applying || !p.isCancelledSeq(seq) {
		return false
	}
	p.removeCancelled(seq)
	return true
}

func (p *Partition) removeCancelled(seq uint64) {
	p.act(p.load(seq), action{kind: cancelByTag})
	p.cancelled.count--
	if p.cancelled.count == 0 {
		p.cancelled = cancelledRows{}
	}
}

// removeSomeCancelled takes one step. After the last row it begins again at the first.
func (p *Partition) removeSomeCancelled() {
	if !p.HasCancelledRows() {
		return
	}
	var found []uint64
	var next uint64
	visits := 0
	for ref := range p.table.Range(p.cancelled.next, math.MaxUint64) {
		if len(found) == p.tagSteps.perStep || visits == p.tagSteps.visits {
			next = ref.Key().Seq
			break
		}
		visits++
		if p.isCancelled(ref) {
			found = append(found, ref.Key().Seq)
		}
	}
	p.cancelled.next = next
	if next == 0 {
		p.cancelled.beginPass(p.applied)
	}
	for _, seq := range found {
		p.removeCancelled(seq)
	}
}

// beginPass forgets the cancels from before the pass that has just ended, which has found all their rows.
// Otherwise cancels that keep overlapping would be kept for ever.
func (c *cancelledRows) beginPass(position uint64) {
	maps.DeleteFunc(c.tags, func(_ holdKey, seq uint64) bool { return seq < c.passBegan })
	c.passBegan = position
}

// snapshotCancelled gives a head the large cancels whose rows may be left, in an order that is always the same.
func (p *Partition) snapshotCancelled(head *model.SnapshotHead) {
	var cancels []model.TagCancel
	for tag, seq := range p.cancelled.tags {
		cancels = append(cancels, model.TagCancel{Subject: tag.subject, Tag: tag.text, Seq: seq})
	}
	slices.SortFunc(cancels, func(a, b model.TagCancel) int {
		return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Tag, b.Tag))
	})
	head.TagCancels = cancels
	head.NextCancelled = p.cancelled.next
	head.PassBegan = p.cancelled.passBegan
}

// restoreCancelled puts back what snapshotCancelled stored. It counts the rows again, because some
// may have been lost with their pages.
func (p *Partition) restoreCancelled(head *model.SnapshotHead) {
	if len(head.TagCancels) == 0 {
		return
	}
	p.cancelled = cancelledRows{tags: map[holdKey]uint64{}, next: head.NextCancelled, passBegan: head.PassBegan}
	for _, cancel := range head.TagCancels {
		p.cancelled.tags[tagHold(cancel.Subject, cancel.Tag)] = cancel.Seq
	}
	for ref := range p.table.Range(0, math.MaxUint64) {
		if p.isCancelled(ref) {
			p.cancelled.count++
		}
	}
	if p.cancelled.count == 0 {
		p.cancelled = cancelledRows{}
	}
}
