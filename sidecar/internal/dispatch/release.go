package dispatch

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
)

// These limit what one record holds.
const (
	maxRecordReleases = 2 * RoundMessages
	maxRecordResolves = 512
	// itemBytes is the most that one resolve, settle or release takes, not counting its fault.
	itemBytes = 32
	// turnBytes is the most that the spend or the refund of one turn takes.
	turnBytes = 72
)

// proposal describes the record that is on its way. Its batches are those at the stage proposed.
type proposal struct {
	// settles is how many of the waiting settles it has.
	settles int
	written time.Time
}

// recordRoom is how many bytes are left in a record.
type recordRoom int

// take counts one item with its turns, and reports whether it fits. Once an item does not fit, no later one does.
func (r *recordRoom) take(fault *model.Fault, turns int) bool {
	*r -= recordRoom(itemBytes + turns*turnBytes)
	if fault != nil {
		*r -= recordRoom(fault.Bytes())
	}
	return *r >= 0
}

// writeRecord puts the resolves, settles and releases that are waiting into one record, as far as they
// fit. Settles alone wait a little for a release to join. It returns when that wait is over.
func (d *Dispatcher) writeRecord() (wake int64) {
	if d.proposal != nil {
		return model.Never
	}
	tracker := d.partition.Tracker
	needed := d.batches.count(checked) > 0 || tracker.WantsRecord() || d.recordRequested || d.announcesRates
	if !needed && d.settles.empty() {
		return model.Never
	}
	if !needed && d.shared.Clock.Now() < d.settles.writeBy {
		return d.settles.writeBy
	}
	if left := d.barrierWait(); left > 0 {
		return d.shared.Clock.Now() + int64(left)
	}

	room := recordRoom(d.partition.Records.MaxBytes())
	record := &model.Record{Epoch: d.partition.Epoch}
	record.Resolves = tracker.Resolves(min(maxRecordResolves, int(room)/itemBytes/2))
	room -= recordRoom(len(record.Resolves) * itemBytes)
	if d.announcesRates {
		room -= recordRoom(len(d.chain.Rates()) * turnBytes)
	}
	record.Settles, record.Refunds = d.settles.first(&room)
	d.batches.moveFirst(batchesForOneRecord(d.batches.at(checked)), checked, proposed)
	tickets := addReleases(record, d.batches.at(proposed), &room)
	d.addSpends(record, tickets)

	if len(record.Resolves)+len(record.Settles)+len(record.Spends)+d.batches.count(proposed) > 0 || d.recordRequested {
		d.proposal = &proposal{settles: len(record.Settles), written: time.Now()}
		d.partition.Records.Write(record)
	}
	return model.Never
}

// batchesForOneRecord returns how many of the first batches can share a record. A record names one
// barrier and one version of the processors.
func batchesForOneRecord(batches []*batch) int {
	releases := 0
	for i, b := range batches {
		if releases >= maxRecordReleases || b.barrierTime != batches[0].barrierTime || b.chain != batches[0].chain {
			return i
		}
		releases += len(b.messages)
	}
	return len(batches)
}

// addReleases adds each message's verdict to the record. A message that does not fit stays pending. It returns
// the tickets of the messages that have turns to spend.
func addReleases(record *model.Record, batches []*batch, room *recordRoom) (tickets []*turns.Ticket) {
	for _, b := range batches {
		record.Barrier = b.barrierTime
		record.Processors = b.chain.Version()
		for i, p := range b.plans[:b.pass.CountInTime(len(b.plans))] {
			if !room.take(p.fault, p.ticket.Turns()) {
				break
			}
			release := model.Release{Seq: b.messages[i].Seq, Verdict: p.verdict, Fault: p.fault, Until: p.until}
			record.Releases = append(record.Releases, release)
			if p.verdict == model.Send && p.ticket.Turns() > 0 {
				tickets = append(tickets, p.ticket)
			}
		}
	}
	return tickets
}

// OnRecord takes a record that the tracker has just applied, and the messages that it released. Only
// those may be sent: the rest of the proposed messages were cancelled, moved or ended in the meantime.
func (d *Dispatcher) OnRecord(record *model.Record, releasedMessages []model.Message) {
	if d.proposal == nil {
		return
	}
	// If a stray message took the record's place, the settles go into the next record.
	if record.Epoch == d.partition.Epoch {
		d.onSettlesWritten(d.proposal.settles)
		d.shared.Turns.Refund(record.Refunds)
	}
	d.turns.Spend(d.partition.Tracker.Now(), d.partition.Tracker.WasSent)
	d.times.record = time.Since(d.proposal.written)
	d.proposal = nil
	d.recordRequested = false

	batches := d.batches.takeAll(proposed)
	for _, b := range batches {
		d.endPass(b)
		delete(d.busy, b.subject)
		b.preparingSeat.leave()
		d.shadowEnded(b, releasedMessages)
		if b.parkedFor == waitsForPace {
			d.pace.unreleased--
		}
		// By the log's clock the batch was not due yet. Proposing it again at once would only spin.
		if early := b.messages[0].Due - d.partition.Tracker.Now(); early > 0 {
			d.notBefore = d.shared.Clock.Now() + min(early, int64(time.Second))
		}
	}
	d.queueReleased(batches, releasedMessages)
}

// queueReleased reduces each batch to the messages that are to be published, and queues it for that.
// The released messages are in the order of the batches.
func (d *Dispatcher) queueReleased(batches []*batch, releasedMessages []model.Message) {
	forStreams := 0
	for _, b := range batches {
		releasedMessages = d.keepReleased(b, releasedMessages)
		if !slices.ContainsFunc(b.plans, plan.isForCore) {
			forStreams += creditsFor(b.messages)
		}
		parts := d.queueParts(b)
		if b.attempt != nil {
			d.replies.onReleased(b.attempt, parts)
		}
	}
	d.sizer.onReleased(forStreams, time.Now())
}

// queueParts queues a released batch as one part for each target, and returns the number of parts.
func (d *Dispatcher) queueParts(b *batch) (parts int) {
	if len(b.messages) == 0 {
		d.recharge(b, nil)
		d.finish(b)
		return 0
	}
	d.sendingCredits += b.sendingCredits()
	d.subjects.of(b.subject).credits += b.sendingCredits()
	for part := b; part != nil; part = part.splitAtNextTarget() {
		d.subjects.of(part.subject).batches++
		d.batches.add(part, released)
		parts++
	}
	return parts
}

var faultWindowPassed = model.NewFault(problem.Undeliverable,
	"the message may have been sent already, and the duplicate window has passed; the stream is searched for it first")

var faultNoRoomForLetter = model.NewFault(problem.Undeliverable,
	"storage is full, and what is left is kept for deliveries, so dead letters wait; "+
		`run "delayer dead purge", or raise the limit of the account or the server`)

// admitsLetter reports whether there is room for a message's dead letter.
func (d *Dispatcher) admitsLetter(subject string, m *model.Message) bool {
	// This is about what a dead letter adds to its message.
	const explanationBytes = 512
	admit := d.shared.AdmitLetter
	// A letter behind a failure is not sent anyway, and must not be counted.
	return admit == nil || d.subjects.hasFailed(subject) || admit(m.Size+explanationBytes)
}

// keepReleased removes from a batch the messages that were not released. It also removes, and settles at
// once, those that must not be published. It returns the released messages that belong to later batches.
func (d *Dispatcher) keepReleased(b *batch, releasedMessages []model.Message) (rest []model.Message) {
	deadLetter := deadLetterPlan(d.shared.Names)
	kept := 0
	for i, p := range b.plans {
		if len(releasedMessages) == 0 || releasedMessages[0].Seq != b.messages[i].Seq {
			continue
		}
		m := releasedMessages[0]
		releasedMessages = releasedMessages[1:]

		// A series' run that has died leaves for the dead letters from its own subject's queue.
		if m.State == model.Dead && p.route != deadLetter.route {
			p = deadLetter
		}
		if m.State == model.Dead && !d.admitsLetter(b.subject, &m) {
			p.unsendable = faultNoRoomForLetter
		}
		if p.sendBy != 0 && d.shared.Clock.Now() > p.sendBy {
			p.unsendable = faultWindowPassed
		}
		// After a failure, this message would overtake the one that has to be sent again.
		if p.unsendable != nil || d.subjects.hasFailed(b.subject) {
			d.addSettle(b.subject, model.Settle{Seq: m.Seq, Outcome: model.Refused, Fault: p.unsendable}, p.ticket)
			continue
		}
		b.messages[kept] = m
		b.bodies[kept] = b.bodies[i]
		b.plans[kept] = p
		kept++
	}
	b.shorten(kept)
	return releasedMessages
}
