package sidecar

import (
	"context"
	"fmt"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// historyLimit is the weight of the endings that a deployment remembers, shared evenly among its partitions.
const historyLimit = 96 << 20

// vacant reports whether no other live instance owns the partition, as far as the log is read.
func (p *partition) vacant() bool {
	claim, epoch, since := p.tracker.Owner()
	return epoch == 0 || claim.Owner == p.id || p.members.Gone(claim.Owner, since)
}

// tryClaim claims the partition once the log is read and its owner is gone.
func (p *partition) tryClaim() {
	if p.draining || p.offered != nil || p.tracker.Applied() < p.caughtUpAt || !p.members.Joined() || p.manager.Holding() != "" {
		return
	}
	claim, epoch, _ := p.tracker.Owner()
	if !p.vacant() {
		if before := p.standby.Swap(&claim.Owner); before == nil && p.number == p.assigned[0] {
			p.logger.Info("standing by until the instance that holds the partitions stops or its lease runs out", "holder", claim.Owner)
		}
		return
	}
	p.claimed = epoch + 1
	p.append(&tracker.Record{Epoch: p.claimed, Claim: &tracker.Claim{Owner: p.id, Settings: tracker.Settings{
		History: int64(p.config.History), HistoryLimit: historyLimit / int64(p.log.Partitions()), IndexLimit: p.config.IndexLimit,
		RetryFor: int64(p.config.RetryFor), AllowTargets: p.config.AllowTargets,
	}}})
}

// offer is the record in flight.
type offer struct {
	after   uint64
	encoded []byte
	// insistAt is when to stop trusting that the record got through.
	insistAt int64
	stop     context.CancelFunc // set while insisting
}

// append offers a record for the place after the last one read. Whichever record takes that place
// comes to onRecord, and until then no other is offered.
func (p *partition) append(record *tracker.Record) {
	o := &offer{after: p.tracker.LastRecord(), encoded: codec.EncodeRecord(record)}
	o.insistAt = p.clock.now() + int64(p.log.Offer(p.number, o.after, o.encoded))
	p.offered = o
}

// insist repeats a record that is slow to come back. It returns when to be called again.
func (p *partition) insist(ctx context.Context) (wake int64) {
	o := p.offered
	if o == nil || o.stop != nil {
		return tracker.Never
	}
	if p.clock.now() < o.insistAt {
		return o.insistAt
	}
	ctx, o.stop = context.WithCancel(ctx)
	trouble := func(cause error) {
		p.mail.Put(func() {
			text := fmt.Sprintf("stream %s takes no record, so nothing leaves: %v", p.names.LogStream(), cause)
			if p.offered != o {
				return
			}
			if p.refused = api.IsFull(cause); p.trouble.Swap(&text) == nil {
				p.warn("cannot write to the log, so nothing leaves; trying again", "partition", p.number, "error", cause)
			}
		})
	}
	p.helpers.Go(func() {
		if err := p.log.Append(ctx, p.number, o.after, o.encoded, trouble); err != nil {
			p.mail.Put(func() { p.failure = err })
		}
	})
	return tracker.Never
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
	case p.owner != nil:
		p.warn("another instance claimed the partition; stopping at once", "partition", p.number, "owner", claim.Owner)
		p.owner.abandon()
		p.owner = nil
		p.owning.Store(false)
		p.countOwned(-1)
	case claim.Owner == p.id && epoch == p.claimed:
		p.owner = newDispatcher(ctx, p, epoch)
		p.standby.Store(nil)
		p.owning.Store(true)
		p.countOwned(+1)
	}
}
