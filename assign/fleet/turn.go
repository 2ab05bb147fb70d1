package fleet

import (
	"context"
	"sync/atomic"
)

// Turn is an instance's part in one partition: it warms up, awaits the partition, works on it, and lets
// go by returning. Giving a partition up and losing it are different paths. For the first, Revoked is
// closed and the work may finish what it has begun. For the second, or if the partition is no longer
// coming, the context ends.
type Turn struct {
	Partition int

	member           *Member
	stop             context.CancelFunc
	granted, revoked chan struct{}
	// The work's goroutine sets these.
	warm, working, ended atomic.Bool
}

// Await says that the work could begin at once, and waits for that. It reports false if the context ended first.
func (t *Turn) Await(ctx context.Context) bool {
	t.tell(&t.warm)
	select {
	case <-t.granted:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Working says that the move is done.
func (t *Turn) Working() { t.tell(&t.working) }

// Holds reports whether the lease is still good, and loses the partition if not. A process that was
// frozen must ask before it begins anything: its timers may not have fired yet.
func (t *Turn) Holds() bool {
	_, held := t.member.held()
	if !held {
		t.member.onLapse()
	}
	return held
}

// Revoked is closed when the next owner is warm.
func (t *Turn) Revoked() <-chan struct{} { return t.revoked }

// OwnedElsewhere reports whether another instance has the partition.
func (t *Turn) OwnedElsewhere() bool {
	owner := t.member.Plan().Slots[t.Partition].Owner
	return owner != "" && owner != t.member.id
}

// Moving reports whether the partition is to go to another instance.
func (t *Turn) Moving() bool {
	next := t.member.Plan().Slots[t.Partition].Next
	return next != "" && next != t.member.id
}

func (t *Turn) tell(flag *atomic.Bool) {
	flag.Store(true)
	t.member.wake.Raise()
}
