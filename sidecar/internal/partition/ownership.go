package partition

import (
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
)

// state says whether this instance owns a partition. The log is applied in every state.
//
//	standby ──granted──▶ claiming ──own claim is read──▶ owner
//	   │                    │                              │
//	   └──────drain─────────┤                            drain
//	                        ▼                              ▼
//	                    withdrawn ──own claim is read──▶ draining
//
// A claim by another instance takes claiming, owner and draining to stopped.
//
// The assignment only says who should try to claim. The log says who owns: a claim is a record, and
// the one with the highest epoch is in force.
type state int32

const (
	// standby: the partition has not been granted to this instance.
	standby state = iota
	// claiming: it has been granted, and this instance's claim has not been read back yet.
	claiming
	// owner: this instance's claim is in force, and it dispatches.
	owner
	// draining: it is still the owner, but only finishes what it has released.
	draining
	// withdrawn: it was told to let go before it became the owner, and writes no further claim.
	withdrawn
	// stopped: it has handed the partition over, or lost it.
	stopped
)

func (s state) owns() bool { return s == owner || s == draining }

func (s state) leaving() bool { return s == draining || s == withdrawn }

type atomicState struct{ value atomic.Int32 }

func (a *atomicState) load() state { return state(a.value.Load()) }

func (a *atomicState) store(s state) { a.value.Store(int32(s)) }

// Owns reports whether this instance's claim is in force. Any goroutine may call it.
func (p *Partition) Owns() bool { return p.state.load().owns() }

func (p *Partition) onGranted() {
	if p.state.load() == standby {
		p.state.store(claiming)
		p.expectClaim()
	}
}

// claimIfGranted writes a claim, unless one is on its way. If some other record takes the claim's
// place in the log, the next step writes a new claim.
func (p *Partition) claimIfGranted() {
	if p.state.load() != claiming || p.records.busy() {
		return
	}
	_, epoch, _ := p.tracker.Owner()
	p.claimedEpoch = epoch + 1
	claim := p.shared.Claim()
	p.records.Write(&model.Record{Epoch: p.claimedEpoch, Claim: &claim})
}

// amendClaim has the owner's next record repeat its claim, if the settings have changed since it claimed.
func (p *Partition) amendClaim() {
	inForce, _, _ := p.tracker.Owner()
	wanted := p.shared.Claim()
	p.records.amendment = nil
	if !wanted.Equal(&inForce.Settings) {
		p.records.amendment = new(wanted)
		p.dispatcher.RequestRecord()
	}
}

// onRecord acts on a record that the tracker has just applied, and the messages that it released.
// takenOver is set if the record began a new epoch.
func (p *Partition) onRecord(record *model.Record, takenOver bool, released []model.Message) {
	p.records.onRecordRead()
	claim, epoch, _ := p.tracker.Owner()
	claimIsOurs := claim.Owner == p.shared.Claim().Owner

	switch current := p.state.load(); {
	case current.owns() && epoch == p.dispatcher.Epoch():
		p.dispatcher.OnRecord(record, released)
	case current.owns():
		// A higher epoch is in force, so this instance's records have no effect any more.
		p.stopOwning()
	case (current == claiming || current == withdrawn) && claimIsOurs && epoch == p.claimedEpoch:
		p.becomeOwner(epoch)
	case current == standby && takenOver:
		p.stopExpectingClaim()
	case current == claiming && takenOver && !claimIsOurs:
		// Another instance claimed the partition after it was granted to this one. The assignment may
		// have changed without this instance hearing of it, so it gives the partition up.
		p.stopOwning()
	}
}

func (p *Partition) becomeOwner(epoch uint64) {
	p.counter.unreported.Claims++
	// What has happened so far was a replay, which must not count as this owner's work.
	p.reportCounts()
	p.dispatcher = dispatch.New(p.ctx, p.shared.Dispatch, dispatch.Config{
		Epoch:    epoch,
		Takeover: p.takeover,
		Tracker:  p.tracker,
		Bodies:   p.bodies,
		Records:  p.records,
		Counts:   &p.counter.unreported,
		Go:       p.goroutines.Go,
		Post:     p.postDispatchEvent,
		Wake:     p.events.Ready,
	})
	p.stopExpectingClaim()
	wasWithdrawn := p.state.load() == withdrawn
	p.state.store(owner)
	if wasWithdrawn {
		p.startDraining()
	}
	p.placement.Working()
}

// startDraining stops new releases and new claims. Calling it again does nothing.
func (p *Partition) startDraining() {
	switch p.state.load() {
	case standby, claiming:
		p.state.store(withdrawn)
	case owner:
		p.state.store(draining)
		p.dispatcher.Drain()
	case draining, withdrawn, stopped:
	}
}

// stopOwning stops the partition at once, whatever its rounds have in flight.
func (p *Partition) stopOwning() {
	if p.Owns() {
		claim, _, _ := p.tracker.Owner()
		self := p.shared.Claim().Owner
		if claim.Owner != self || p.shared.AssignedOwner(p.number) != self {
			p.shared.Warnings.Warn("the partition is lost to another instance; stopping at once", "partition", p.number)
		}
		p.reportCounts()
		p.dispatcher.Close()
	}
	p.state.store(stopped)
	p.stop()
}
