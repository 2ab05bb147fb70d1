package sidecar

import (
	"context"

	"github.com/nats-delayer/delayer/tracker"
)

// historyLimit is the weight of the endings that a deployment remembers, shared evenly among its partitions.
const historyLimit = 96 << 20

// tryClaim claims the partition once the plan has given it to this instance.
func (p *partition) tryClaim() {
	if !p.granted || p.draining || p.offered != nil {
		return
	}
	_, epoch, _ := p.tracker.Owner()
	p.claimed = epoch + 1
	p.append(&tracker.Record{Epoch: p.claimed, Claim: &tracker.Claim{Owner: p.id, Settings: tracker.Settings{
		History: int64(p.config.History), HistoryLimit: historyLimit / int64(p.log.Partitions()), IndexLimit: p.config.IndexLimit,
		RetryFor: int64(p.config.RetryFor), AllowTargets: p.config.AllowTargets,
	}}})
}

// onRecord acts on a record that the tracker has just applied.
func (p *partition) onRecord(ctx context.Context, record *tracker.Record, released []tracker.Message) {
	if p.offered != nil && p.offered.stop != nil {
		p.offered.stop()
		p.trouble.Store(nil)
	}
	p.offered, p.refused = nil, false
	claim, epoch, _ := p.tracker.Owner()
	switch {
	case p.owner != nil && p.owner.epoch == epoch:
		p.owner.onRecord(record.Epoch == epoch, released)
	case claim.Owner == p.id && epoch == p.claimed && p.granted:
		p.tally.Claims++
		p.count()
		p.owner = newDispatcher(ctx, p, epoch)
		p.owning.Store(true)
		p.turn.Working()
	// A grant is not good against a later claim: the plan may have changed, unheard.
	case p.owner != nil, p.granted && record.Claim != nil && claim.Owner != p.id:
		p.granted = false
		p.disown()
		p.stop()
	}
}

// disown stops the rounds at once, whatever they have on its way.
func (p *partition) disown() {
	if p.owner == nil {
		return
	}
	claim, _, _ := p.tracker.Owner()
	if owner := p.member.Plan().Slots[p.number].Owner; claim.Owner != p.id || owner != p.id {
		p.warn("the partition is lost to another instance; stopping at once", "partition", p.number)
	}
	p.count()
	p.owner.abandon()
	p.owner = nil
	p.owning.Store(false)
}
