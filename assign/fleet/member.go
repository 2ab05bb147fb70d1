package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

const (
	maxMembers = 512
	// updateTimeout bounds the reading and writing of the plan in one reconcile.
	updateTimeout = 2 * time.Second
)

// errOutdatedPlan ends a member whose plan was created by a sidecar of format level 1. That can happen only
// if the two found no plan at the same moment.
var errOutdatedPlan = errors.New("an instance of an older version has created the assignment")

// Member is one running instance of a fleet.
//
// Create it with [Store.NewMember], and call Run. To stop in an orderly way, call HandOver, then
// end Run's context, and call Leave once Run has returned. Any goroutine may call Plan, and the
// methods about leases, at any time.
//
// Run's loop goroutine does all of the deciding. Whenever the plan, a lease or one of the member's
// placements changes, the loop is woken and calls reconcile.
//
// Member is for the sidecar, and is not part of the public API.
type Member struct {
	id     string
	store  Store
	config assignment.MemberConfig
	work   func(context.Context, *Placement) error
	leases *leases

	// The loop goroutine owns these fields.
	requestedIndexes []int
	log              planLog

	// wake asks the loop to reconcile.
	wake wait.Signal
	// plan is the plan that was last read or written, and revision is its revision in the bucket.
	plan     atomic.Pointer[assignment.Plan]
	revision atomic.Uint64
	// recheck makes the loop reconcile at the next heartbeat even if no new plan is seen. It is set
	// after a failure, while the lease is not held, and while any partition is moving.
	recheck atomic.Bool
	// leaving is set by HandOver.
	leaving atomic.Bool

	mu sync.Mutex
	// placements has the member's current placement for each partition that has one.
	placements map[int]*Placement
	// reconciled is closed and replaced each time that the member has acted on a plan.
	reconciled chan struct{}
}

// NewMember returns a member of this store's fleet, which joins when Run is called.
//
// Run calls work on a new goroutine for each partition that the member is to own or stands by for.
// If work returns while that is still so, it is called again with a new placement. If work returns
// an error before its context has ended, Run stops and returns that error.
func (s Store) NewMember(config assignment.MemberConfig, work func(context.Context, *Placement) error) *Member {
	m := &Member{
		id:               config.Heartbeat().ID,
		store:            s,
		config:           config,
		work:             work,
		requestedIndexes: config.RequestedIndexes,
		wake:             wait.NewSignal(),
		placements:       map[int]*Placement{},
		reconciled:       make(chan struct{}),
	}
	m.leases = newLeases(s, m.id, config, m)
	m.log = planLog{id: m.id, logger: config.Logger, seed: config.Seed, onSteady: config.OnSteady}
	m.plan.Store(newPlan(config.Seed))
	m.recheck.Store(true)
	return m
}

// Run joins the fleet and takes part in it until the context ends. Then it ends the context of
// every placement at once, and waits for their work to return.
func (m *Member) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.leases.run(ctx) })
	group.Go(func() error { return m.loop(ctx, group) })
	return group.Wait()
}

// HandOver gives up the member's indexes, and waits until each of its partitions that has a next
// owner has gone there. The member goes on working on partitions that no other member can take.
func (m *Member) HandOver(ctx context.Context) error {
	m.leaving.Store(true)
	m.wake.Raise()
	canBeHandedOver := func(slot assignment.Slot) bool { return slot.Owner == m.id && slot.Next != "" }
	for {
		// Take the channel before looking at the plan, so that no new plan is missed.
		m.mu.Lock()
		reconciled := m.reconciled
		m.mu.Unlock()
		if !slices.ContainsFunc(m.Plan().Slots, canBeHandedOver) {
			return nil
		}
		select {
		case <-reconciled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Leave removes the member from the plan and deletes its heartbeat, so that the other members need
// not wait for its lease to run out. Call it after Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	_, _, planErr := m.store.update(ctx, func(plan *assignment.Plan) (*assignment.Plan, error) {
		if plan != nil && !m.store.isOutdated(plan) {
			plan.Members = slices.DeleteFunc(plan.Members, func(member assignment.Member) bool { return member.ID == m.id })
			rebalance(plan)
		}
		return plan, nil
	})
	leaseErr := m.store.deleteHeartbeat(ctx, m.id)
	return errors.Join(planErr, leaseErr)
}

// RequestedIndexes returns the indexes that the member last asked for, which an operator may have
// changed. Give them to the next Member if this process joins again. Call it after Run has returned.
func (m *Member) RequestedIndexes() []int {
	return m.requestedIndexes
}

// Plan returns the latest plan that the member has seen. The caller must not change it. Until the
// member has read the stored plan, this is a plan with no members.
func (m *Member) Plan() *assignment.Plan {
	return m.plan.Load()
}

// Live returns the latest heartbeat of each member that holds a lease, in the order of their IDs.
func (m *Member) Live() []assignment.Heartbeat {
	return slices.DeleteFunc(m.leases.live(), func(h assignment.Heartbeat) bool { return !m.store.counts(h) })
}

// Gone reports whether the member with this ID has left or has let its lease run out. aliveAt is a
// time at which that member is known to have been alive, in nanoseconds by the broker's clock, or 0.
func (m *Member) Gone(id string, aliveAt int64) bool {
	return m.leases.gone(id, aliveAt)
}

// Expired returns the last heartbeat of each member that has let its lease run out, until its key expires.
func (m *Member) Expired() []assignment.Heartbeat {
	return m.leases.expired()
}

// LastHeartbeat returns the last heartbeat of the member with this ID that has been read. It may be zero.
func (m *Member) LastHeartbeat(id string) assignment.Heartbeat {
	return m.leases.lastHeartbeat(id)
}

// EndLease ends the lease of another member at once, and reports whether it did. It does nothing if that member
// has stored a heartbeat after last. The member may go on working, so its work must have a fence.
func (m *Member) EndLease(ctx context.Context, last assignment.Heartbeat) (bool, error) {
	err := m.store.deleteHeartbeat(ctx, last.ID, natsjs.WithExpectLastSequencePerSubject(last.Revision))
	if provision.IsWriteConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// CatchUp stores a heartbeat at once, and waits until the member has read all that was stored before it. It also
// returns if the heartbeat is not stored, or the context ends.
func (m *Member) CatchUp(ctx context.Context) {
	m.leases.catchUp(ctx)
}

// RenewedAt returns when this instance sent the last heartbeat that was acknowledged.
func (m *Member) RenewedAt() time.Time {
	return m.leases.renewedAt()
}

// Isolated reports whether this instance has read back none of its own heartbeats for the length
// of a whole lease. Only the time since after counts.
func (m *Member) Isolated(after time.Time) bool {
	return m.leases.isolated(after)
}

// loop reconciles each time that it is woken. It returns an error only if waiting cannot help.
func (m *Member) loop(ctx context.Context, workers *errgroup.Group) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-m.wake:
		}
		err := m.reconcile(ctx, workers)
		if errors.Is(err, provision.ErrUnusable) || errors.Is(err, errOutdatedPlan) {
			return err
		}
		stall.Work{Failure: "the assignment cannot be read or changed, so no partition moves"}.Note(ctx, err)
	}
}

// reconcile writes this member's progress into the stored plan, and then makes the member's
// placements follow that plan.
func (m *Member) reconcile(ctx context.Context, workers *errgroup.Group) error {
	m.recheck.Store(true)
	m.dropEndedPlacements()

	updateCtx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	outcome, revision, err := m.store.update(updateCtx, m.editPlan)
	if err != nil {
		return err
	}
	plan := outcome.After
	if plan == nil || len(plan.Slots) != m.config.Seed.Partitions {
		// The plan is missing or outdated, and editPlan cannot replace it until the lease is held.
		return nil
	}
	m.plan.Store(plan)
	m.revision.Store(revision)

	leaseHeld := m.leases.held()
	if self := plan.Member(m.id); self != nil {
		if !self.Auto {
			m.requestedIndexes = self.Requested
		}
		m.recheck.Store(!leaseHeld || slices.ContainsFunc(plan.Slots, assignment.Slot.Moving))
	}
	if leaseHeld && m.config.OnLive != nil {
		again, err := m.config.OnLive(updateCtx, m.Live())
		if again || err != nil {
			m.recheck.Store(true)
		}
		if err != nil {
			return err
		}
	}
	m.followPlan(ctx, workers, plan)
	if leaseHeld {
		m.log.observe(plan)
	}
	return nil
}

func (m *Member) dropEndedPlacements() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for partition, placement := range m.placements {
		if placement.ended.Load() {
			delete(m.placements, partition)
		}
	}
}

// editPlan makes this member's changes to the plan: it removes dead members, adds this member if
// it is missing, rebalances, and takes this member's steps in each handover. A member that does not
// hold its lease changes nothing, because the others may already have taken it for dead.
func (m *Member) editPlan(plan *assignment.Plan) (*assignment.Plan, error) {
	brokerNow, leaseHeld := m.leases.heldAt()
	if !leaseHeld {
		return plan, nil
	}
	if plan != nil && m.store.isOutdated(plan) {
		return nil, errOutdatedPlan
	}
	plan, err := planForSeed(plan, m.config.Seed)
	if err != nil {
		return nil, err
	}

	plan.Members = slices.DeleteFunc(plan.Members, m.isDeadPeer)
	if plan.Member(m.id) == nil {
		if len(plan.Members) >= maxMembers {
			return nil, fmt.Errorf("%d instances are running, which is the limit; stop one of them", maxMembers)
		}
		plan.Members = append(plan.Members, assignment.Member{
			ID:        m.id,
			Host:      m.config.Heartbeat().Host,
			Since:     brokerNow,
			Auto:      len(m.requestedIndexes) == 0,
			Requested: slices.Clone(m.requestedIndexes),
		})
	}
	plan.Member(m.id).Leaving = m.leaving.Load()
	rebalance(plan)

	m.mu.Lock()
	defer m.mu.Unlock()
	for partition := range plan.Slots {
		advanceHandover(&plan.Slots[partition], m.id, m.placements[partition].stage())
	}
	return plan, nil
}

// planForSeed returns the stored plan if it fits the seed, or a new plan where one is needed.
func planForSeed(stored *assignment.Plan, seed assignment.Seed) (*assignment.Plan, error) {
	if stored == nil {
		return newPlan(seed), nil
	}
	if seed.Group != "" {
		if err := seed.CheckMatches(stored); err != nil {
			return nil, provision.Unusable("%w", err)
		}
		return stored, nil
	}
	// The sidecars' partitions are those of the log, which may have been deleted and created again.
	if len(stored.Slots) != seed.Partitions {
		return newPlan(seed), nil
	}
	return stored, nil
}

func (m *Member) isDeadPeer(member assignment.Member) bool {
	return member.ID != m.id && m.leases.gone(member.ID, member.Since)
}

// followPlan starts, grants, revokes or stops the placement of each partition, as the plan says.
func (m *Member) followPlan(ctx context.Context, workers *errgroup.Group, plan *assignment.Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	self := plan.Member(m.id)
	for partition, slot := range plan.Slots {
		// A standby keeps the partitions of its requested indexes loaded, to take over quickly.
		isRequested := self != nil && !self.Leaving && slices.Contains(self.Requested, slot.Index)
		wanted := slot.Next == m.id || isRequested

		placement := m.placements[partition]
		if placement != nil {
			placement.follow(slot, wanted)
		} else if wanted && !m.leaving.Load() {
			m.startPlacement(ctx, workers, partition)
		}
	}
	close(m.reconciled)
	m.reconciled = make(chan struct{})
}

// startPlacement calls the work function for a partition on a new goroutine. The caller holds mu.
func (m *Member) startPlacement(ctx context.Context, workers *errgroup.Group, partition int) {
	ctx, stop := context.WithCancel(ctx)
	placement := newPlacement(m, partition, stop)
	m.placements[partition] = placement
	workers.Go(func() error {
		defer placement.end()
		err := m.work(ctx, placement)
		if ctx.Err() != nil {
			// Work that was told to stop may fail for that very reason.
			return nil
		}
		return err
	})
}

// leasesChanged implements leaseListener.
func (m *Member) leasesChanged() {
	if m.recheck.Load() || slices.ContainsFunc(m.Plan().Members, m.isDeadPeer) {
		m.wake.Raise()
	}
}

// planStored implements leaseListener.
func (m *Member) planStored(revision uint64) {
	if revision != m.revision.Load() {
		m.wake.Raise()
	}
}

// leaseExpired implements leaseListener. It stops all work that has no fence of its own.
func (m *Member) leaseExpired() {
	m.recheck.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, placement := range m.placements {
		if m.config.Unfenced && wait.Closed(placement.granted) {
			placement.stop()
		}
	}
}
