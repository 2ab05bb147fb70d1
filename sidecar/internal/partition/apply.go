package partition

import (
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/tracker"
)

// maxAnswerAge is how old an entry can be for someone still to be waiting for its answer.
const maxAnswerAge = int64(time.Minute)

// apply gives the next message of the log to the tracker, and acts on what the tracker decides.
func (p *Partition) apply(m *streams.LogMessage) {
	p.feed.Taken(m)
	if p.failure != nil {
		return
	}
	if m.IsRecord {
		p.failure = p.applyRecord(m)
	} else {
		p.failure = p.applyEntry(m)
	}
}

// applyEntry applies a publisher's message or an admin command.
func (p *Partition) applyEntry(m *streams.LogMessage) error {
	admin, err := p.decodeAdminCommand(m)
	if err != nil {
		return err
	}
	entry, packedHeader := p.tracker.Admit(&model.RawEntry{
		Seq:      m.Seq,
		Time:     p.shared.Clock.Shift(m.Time),
		Target:   m.Target,
		Header:   m.Header,
		BodySize: len(m.Data),
		Body:     m.Data,
		Admin:    admin,
	})
	if p.tracker.NeedsHistory(&entry) {
		// The copies keep every other entry off the heap.
		message, admitted := *m, entry
		p.waitForHistory(func() { p.applyAdmitted(&message, &admitted, packedHeader) })
	} else {
		p.applyAdmitted(m, &entry, packedHeader)
	}
	return nil
}

func (p *Partition) applyAdmitted(m *streams.LogMessage, entry *model.Entry, packedHeader string) {
	effects := p.tracker.Apply(entry)
	if effects.Kept {
		p.bodies.AddBody(packedHeader, m.Data)
	}
	p.bodies.ApplyEffects(m.Time, effects)
	if p.Owns() {
		p.dispatcher.OnNoLongerAside(effects.NoLongerAside)
	}
	p.publishResults(effects)
}

// waitForHistory stops reading the log until the history has been read, and then calls resume.
func (p *Partition) waitForHistory(resume func()) {
	p.afterHistory = resume
	p.checkpointer.RequestHistory()
}

// onHistoryRead gives the answers that waited for the history, and goes on reading the log.
func (p *Partition) onHistoryRead(loader *tracker.HistoryLoader) {
	p.publishResults(p.bodies.AttachHistory(loader))
	if resume := p.afterHistory; resume != nil {
		p.afterHistory = nil
		resume()
	}
}

// canRead reports whether the next message of the log can be applied. That takes memory for its body.
func (p *Partition) canRead() bool { return p.afterHistory == nil && !p.bodies.Full() }

// decodeAdminCommand returns nil if the entry is not an admin command.
func (p *Partition) decodeAdminCommand(m *streams.LogMessage) (*model.AdminCommand, error) {
	if m.Target != "" || len(m.Data) == 0 {
		return nil, nil
	}
	command, err := codec.DecodeAdminCommand(m.Data)
	if errors.Is(err, codec.ErrForeign) {
		return nil, nil
	}
	if err != nil {
		// Skipping the command could send messages that it paused or cancelled.
		return nil, provision.Unusable("the admin command at sequence %d of stream %s %w",
			m.Seq, p.shared.Names.LogStream(), err)
	}
	return command, nil
}

// applyRecord applies a record, which this instance or another owner wrote.
func (p *Partition) applyRecord(m *streams.LogMessage) error {
	record, err := codec.DecodeRecord(m.Data)
	if errors.Is(err, codec.ErrForeign) {
		p.shared.Warnings.Warn("ignoring a message that is on a partition's record subject but is not a record",
			"partition", p.number, "seq", m.Seq)
		// The next record must still follow this message, so the tracker applies an empty one.
		record = &model.Record{}
	} else if err != nil {
		// Skipping the record could send again the messages that it settled.
		return provision.Unusable("the record at sequence %d of stream %s %w", m.Seq, p.shared.Names.LogStream(), err)
	}

	storedAt := p.shared.Clock.Shift(m.Time)
	_, epochBefore, claimedBefore := p.tracker.Owner()
	effects := p.tracker.ApplyRecord(m.Seq, storedAt, record)
	// A claim that only amends the settings, or that is ignored, changes no owner.
	_, epoch, _ := p.tracker.Owner()
	takenOver := epoch != epochBefore
	if takenOver {
		p.takeover = dispatch.Takeover{PreviousClaim: claimedBefore, PreviousRecord: p.lastRecordAt, Claim: storedAt}
	}
	p.lastRecordAt = storedAt

	p.bodies.ApplyEffects(m.Time, effects)
	p.followTurns(record, effects)
	p.onRecord(record, takenOver, effects.Released)
	p.publishResults(effects)
	if p.tracker.NeedsHistory(nil) {
		p.waitForHistory(func() {})
	}
	return nil
}

// shareTurns tells the instance's rate limits what the log says has been spent. It is called when the partition has
// caught up, because the records on the way there may have rules and turns that no longer count.
func (p *Partition) shareTurns() {
	if !p.sharesTurns {
		p.sharesTurns = true
		p.shared.Dispatch.Turns.Learn(p.tracker.Spent())
		if !p.placement.OwnedElsewhere() {
			p.expectClaim()
		}
		p.turnsLearned()
	}
}

// expectClaim keeps the instance's other partitions from taking turns for which this one has earlier messages.
func (p *Partition) expectClaim() {
	claimEnded := p.shared.Dispatch.Turns.ExpectClaim()
	p.stopExpectingClaim()
	p.claimEnded = claimEnded
}

func (p *Partition) stopExpectingClaim() {
	if p.claimEnded != nil {
		p.claimEnded()
	}
}

// followTurns tells the instance's rate limits what a record has done. They know what this instance itself spends.
func (p *Partition) followTurns(record *model.Record, effects *model.Effects) {
	if p.Owns() {
		p.dispatcher.OnNoLongerAside(effects.NoLongerAside)
		return
	}
	if _, epoch, _ := p.tracker.Owner(); p.sharesTurns && record.Epoch == epoch {
		p.shared.Dispatch.Turns.LearnRefunds(record.Refunds)
		p.shared.Dispatch.Turns.Learn(effects.Spent)
	}
}

// publishResults sends the answers that the tracker has given. A standby does this too. Every instance has
// the same answers, so none is lost when the owner dies.
func (p *Partition) publishResults(effects *model.Effects) {
	if len(effects.Answers) > 0 && p.shared.Clock.Now()-p.tracker.Now() < maxAnswerAge {
		for i := range effects.Answers {
			p.shared.Answer(&effects.Answers[i])
		}
	}
	if len(effects.Cancels) > 0 {
		p.shared.CancelStorm.add(len(effects.Cancels))
	}
}
