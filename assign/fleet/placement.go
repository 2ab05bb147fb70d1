package fleet

import (
	"context"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// Placement is an instance's time at one partition, from loading it to giving it up. The member
// passes it to the work function, which should:
//
//  1. load the partition, while the current owner goes on working;
//  2. call Await, which returns when the partition is granted to this instance;
//  3. start to work, and call Working;
//  4. when Revoked is closed, finish the work in progress and return.
//
// Returning hands the partition to the next owner. If the partition is lost instead, or is no longer
// coming to this instance, the work function's context ends and the function must return at once.
// Any goroutine may call a placement's methods.
//
// Placement is for the sidecar, and is not part of the public API.
type Placement struct {
	member    *Member
	partition int

	// The member signals the work function through these.
	granted chan struct{}
	revoked chan struct{}
	stop    context.CancelFunc

	// The work function signals the member through these.
	warm    atomic.Bool
	working atomic.Bool
	ended   atomic.Bool
}

func newPlacement(member *Member, partition int, stop context.CancelFunc) *Placement {
	return &Placement{
		member:    member,
		partition: partition,
		granted:   make(chan struct{}),
		revoked:   make(chan struct{}),
		stop:      stop,
	}
}

// Partition returns the partition's number.
func (p *Placement) Partition() int {
	return p.partition
}

// Await tells the fleet that this instance is warm, which means ready to take the partition over,
// and waits until the partition is granted. It returns false if the context ends first.
func (p *Placement) Await(ctx context.Context) bool {
	p.warm.Store(true)
	p.member.wake.Raise()
	select {
	case <-p.granted:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Working tells the fleet that this instance has started to work, which completes the handover.
func (p *Placement) Working() {
	p.working.Store(true)
	p.member.wake.Raise()
}

// Revoked returns a channel that is closed when the partition's next owner is warm.
func (p *Placement) Revoked() <-chan struct{} {
	return p.revoked
}

// LeaseHeld reports whether this instance still holds its lease. If not, it also stops the member's
// unfenced work. Such work must call LeaseHeld before each step, because a process that was frozen
// may run on before its timers fire.
func (p *Placement) LeaseHeld() bool {
	held := p.member.leases.held()
	if !held {
		p.member.leaseExpired()
	}
	return held
}

// OwnedElsewhere reports whether another instance owns the partition.
func (p *Placement) OwnedElsewhere() bool {
	owner := p.member.Plan().Slots[p.partition].Owner
	return owner != "" && owner != p.member.id
}

// Moving reports whether the partition's next owner is another instance.
func (p *Placement) Moving() bool {
	next := p.member.Plan().Slots[p.partition].Next
	return next != "" && next != p.member.id
}

// end tells the member that the work function has returned.
func (p *Placement) end() {
	p.stop()
	p.ended.Store(true)
	p.member.wake.Raise()
}

// stage says how far a placement has come. The stages are in order.
type stage uint8

const (
	stageCold    stage = iota // there is no placement, or it is still loading
	stageWarm                 // it has called Await
	stageGranted              // the partition was granted to it
	stageWorking              // it has called Working
)

// stage returns the placement's stage. The placement may be nil.
func (p *Placement) stage() stage {
	switch {
	case p == nil || !p.warm.Load():
		return stageCold
	case !wait.Closed(p.granted):
		return stageWarm
	case !p.working.Load():
		return stageGranted
	default:
		return stageWorking
	}
}

// follow grants, revokes or stops the placement if the partition's slot calls for that. wanted says
// whether the member should have the partition loaded. The caller holds the member's mutex.
//
// follow carries the plan over to the placement, and advanceHandover does the reverse.
func (p *Placement) follow(slot assignment.Slot, wanted bool) {
	current := p.stage()
	isOwner := slot.Owner == p.member.id
	isNext := slot.Next == p.member.id

	if current < stageGranted {
		if !wanted {
			p.stop()
		} else if current == stageWarm && isOwner && isNext && p.member.leases.held() {
			close(p.granted)
		}
		return
	}
	if !isOwner {
		p.stop()
	} else if !isNext && slot.Warm && !wait.Closed(p.revoked) {
		close(p.revoked)
	}
}

// advanceHandover writes the stage of a member's placement into the partition's slot, and takes
// those steps of the handover that have become possible. [assignment.Slot] lists the steps.
func advanceHandover(slot *assignment.Slot, id string, current stage) {
	hasGrant := current >= stageGranted
	if slot.Next == id {
		// A placement that has a grant but has lost the partition is not warm. It must end, and a
		// new placement must load the partition, before the member can get the partition back.
		slot.Warm = current == stageWarm || (hasGrant && slot.Owner == id)
	}
	if slot.Owner == id {
		slot.Working = current == stageWorking
		if slot.Next != id && !hasGrant {
			slot.Owner = ""
		}
	}
	if slot.Owner == "" && slot.Warm {
		slot.Owner = slot.Next
	}
}
