package tracker

import (
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// ApplyRecord applies the next record of the log. A record that is not from the current epoch changes
// nothing but the log time and LastRecord. The effects are valid until the next entry or record is
// applied.
func (p *Partition) ApplyRecord(seq uint64, timestamp int64, record *model.Record) *model.Effects {
	p.beginApply(seq, timestamp)
	p.lastRecord = seq
	if p.isNewClaim(record) {
		p.takeOver(record.Epoch, record.Claim)
	}
	if record.Epoch != p.epoch {
		return p.finishApply()
	}
	if claim := record.Claim; claim != nil && claim.Level.AmendsClaims() && claim.Owner == p.claim.Owner {
		// The owner stays, so its messages in flight are in no doubt.
		p.claim.Settings = claim.Settings
	}

	for _, resolve := range record.Resolves {
		p.removeIfCancelled(resolve.Seq)
		p.resolve(resolve)
	}
	for _, settle := range record.Settles {
		p.removeIfCancelled(settle.Seq)
		p.settle(settle)
	}
	// A message must be due by the broker's clock, and must have been checked against the blocks.
	p.applyReleases(record.Releases, min(p.now, record.Barrier))
	p.applyTurns(record)
	if record.RemovesCancelled {
		p.removeSomeCancelled()
	}
	return p.finishApply()
}

// isNewClaim reports whether a record has a claim that takes effect. Once a partition has been claimed at
// one format level, it never goes back to an earlier one.
func (p *Partition) isNewClaim(record *model.Record) bool {
	if record.Claim == nil || record.Epoch <= p.epoch {
		return false
	}
	return p.epoch == 0 || !p.Level().Overrules(record.Claim.Level)
}

// takeOver starts a new epoch. The old owner may still be sending what it released, and can no longer
// settle it. So each message in flight counts as possibly sent, and waits to be sent again.
func (p *Partition) takeOver(epoch uint64, claim *model.Claim) {
	p.epoch = epoch
	p.claim = *claim
	p.claimedAt = p.now
	for _, row := range p.rowsInFlight() {
		p.markMaybeSent(row)
		p.requeue(row, row.Due)
		p.applyPostponed(row, row.Series)
	}
	// A restart often follows a repair, so targets that were refusing are tried again at once.
	p.queues.ProbeAll(p.now)
}

// resolve replaces a due time that this instance worked out from a time zone with the owner's.
func (p *Partition) resolve(resolve model.Resolve) {
	row := p.load(resolve.Seq)
	if row == nil || row.UnresolvedBy != resolve.Entry {
		return
	}
	if !row.inFlight {
		if row.Due != resolve.Due {
			p.requeue(row, resolve.Due)
		}
		if row.Series != nil {
			row.editSeries().Tick = resolve.Due - resolve.AfterTick
		}
	}
	row.UnresolvedBy = 0
	p.save(row)
}

// WantsRecord reports whether the owner should write its next record without delay, because an
// answer waits for a settle, or a due time waits for a resolve.
func (p *Partition) WantsRecord() bool { return p.postponedActions > 0 || p.unresolved.Len() > 0 }

// Resolves returns up to limit resolves for the owner's next record, in no particular order.
func (p *Partition) Resolves(limit int) []model.Resolve {
	var resolves []model.Resolve
	for seq := range p.unresolved.All() {
		if len(resolves) == limit {
			break
		}
		row := p.load(seq)
		resolve := model.Resolve{Seq: seq, Entry: row.UnresolvedBy, Due: row.Due}
		if row.Series != nil {
			resolve.AfterTick = row.Due - row.Series.Tick
		}
		resolves = append(resolves, resolve)
	}
	return resolves
}
