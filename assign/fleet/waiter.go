package fleet

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// AtLevelOne reports whether the sidecars' plan still belongs to instances of format level 1. If it
// does, a sidecar must run a [Waiter] before it joins.
func (s Store) AtLevelOne(ctx context.Context) (bool, error) {
	plan, err := s.Read(ctx)
	if errors.Is(err, assignment.ErrNoPlan) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return s.isOutdated(plan), nil
}

// Waiter is a sidecar that waits for the instances of format level 1 to stop. It holds a lease, so that
// those instances list it and ask it to check their processors. It stays out of the plan, because they
// would hand partitions to it.
//
// Create it with [Store.NewWaiter], and call Run. If the instance stops before Run has succeeded, call
// Leave. Waiter is for the sidecar, and is not part of the public API.
type Waiter struct {
	store  Store
	leases *leases
	onWait func(assignment.Wait)
	wake   wait.Signal
}

// NewWaiter returns a waiter that uses the Heartbeat and the Logger of the config. Run calls onWait each
// time that it finds a reason to go on waiting.
func (s Store) NewWaiter(config assignment.MemberConfig, onWait func(assignment.Wait)) *Waiter {
	w := &Waiter{store: s, onWait: onWait, wake: wait.NewSignal()}
	w.leases = newLeases(s, config.Heartbeat().ID, config, w)
	return w
}

// Run returns nil once the plan has the current format. If no instance of level 1 is live, Run gives it
// that format itself. An instance of level 1 stops when it reads such a plan.
func (w *Waiter) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.leases.run(ctx) })

	err := w.loop(ctx)
	stop()
	if leaseErr := group.Wait(); err != nil && leaseErr != nil {
		return leaseErr
	}
	return err
}

// Leave gives up the waiter's lease. Call it after Run has returned.
func (w *Waiter) Leave(ctx context.Context) error { return w.store.deleteHeartbeat(ctx, w.leases.id) }

func (w *Waiter) loop(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.wake:
		}
		// Without its own lease, the waiter cannot tell who else is live.
		if !w.leases.held() {
			continue
		}
		done, err := w.tryToSwitch(ctx)
		if done || errors.Is(err, provision.ErrUnusable) {
			return err
		}
	}
}

// tryToSwitch moves the plan to the current format if it may, and reports whether the wait is over.
func (w *Waiter) tryToSwitch(ctx context.Context) (done bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	var reason assignment.Wait
	_, _, err := w.store.update(ctx, func(plan *assignment.Plan) (*assignment.Plan, error) {
		reason = assignment.Wait{}
		if plan != nil && !w.store.isOutdated(plan) {
			return plan, nil
		}
		reason = w.reasonToWait(plan)
		if plan != nil && len(reason.For) == 0 {
			plan.Format = w.store.format
			plan.Members = nil
			rebalance(plan)
		}
		return plan, nil
	})
	if err != nil {
		return false, err
	}
	if len(reason.For) > 0 {
		w.onWait(reason)
	}
	return len(reason.For) == 0, nil
}

// reasonToWait lists the live instances of level 1. The plan is nil if none is stored.
func (w *Waiter) reasonToWait(plan *assignment.Plan) assignment.Wait {
	reason := assignment.Wait{For: slices.DeleteFunc(w.leases.live(), w.store.counts), AllLeaving: true}
	if plan == nil {
		reason.AllLeaving = false
		return reason
	}
	for _, heartbeat := range reason.For {
		// An instance that is not in the plan has either just left it, or is about to join it.
		if member := plan.Member(heartbeat.ID); member != nil && !member.Leaving {
			reason.AllLeaving = false
		}
	}
	// A member that has just joined is live, even if its first heartbeat has not been read yet.
	for _, member := range plan.Members {
		listed := slices.ContainsFunc(reason.For, func(h assignment.Heartbeat) bool { return h.ID == member.ID })
		if !listed && !w.leases.gone(member.ID, member.Since) {
			reason.For = append(reason.For, assignment.Heartbeat{ID: member.ID, Host: member.Host})
			reason.AllLeaving = false
		}
	}
	return reason
}

// leasesChanged implements leaseListener.
func (w *Waiter) leasesChanged() { w.wake.Raise() }

// planStored implements leaseListener.
func (w *Waiter) planStored(uint64) { w.wake.Raise() }

// leaseExpired implements leaseListener. A waiter has no work to stop.
func (w *Waiter) leaseExpired() {}
