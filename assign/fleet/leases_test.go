package fleet

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// newIdleMember returns a member with the ID "self". It is never run, so it needs no server.
func newIdleMember() *Member {
	config := assignment.MemberConfig{
		Seed:      assignment.Seed{Partitions: 1},
		Heartbeat: func() assignment.Heartbeat { return assignment.Heartbeat{ID: "self"} },
		Unfenced:  true,
	}
	return Store{}.NewMember(config, nil)
}

// readHeartbeat shows the member a heartbeat that the broker stored at a time, with a number of
// messages still unread behind it.
func readHeartbeat(m *Member, id string, storedAt time.Duration, unread uint64) {
	m.leases.observe(follow.Message{
		Msg:     &nats.Msg{Subject: heartbeatPrefix + id},
		Time:    int64(storedAt),
		Pending: unread,
	})
}

func TestALeaseAgesOnlyWhileTheBucketCanBeWritten(t *testing.T) {
	m := newIdleMember()
	now := time.Hour
	readHeartbeat(m, "other", now, 0)
	readHeartbeat(m, "self", now, 0)

	now += 2 * leaseDuration // a leader election, during which no member could write
	resumed := now
	for ; now-resumed <= leaseDuration; now += heartbeatInterval {
		readHeartbeat(m, "self", now, 0)
		if m.Gone("other", 0) {
			t.Fatalf("the other member is gone %s after the bucket came back", now-resumed)
		}
	}
	readHeartbeat(m, "self", now, 0)
	if !m.Gone("other", 0) || len(m.Live()) != 1 {
		t.Fatal("the other member outlived its lease")
	}
	readHeartbeat(m, "self", now+2*leaseDuration, 0)
	if !m.Gone("other", 0) {
		t.Fatal("another election revived a lease that had run out")
	}

	// After a reconnect, the watcher reads every heartbeat again.
	readHeartbeat(m, "other", time.Hour, 1)
	readHeartbeat(m, "self", now+4*leaseDuration, 0)
	if !m.Gone("other", 0) {
		t.Fatal("reading its last heartbeat again revived a lease that had run out")
	}
}

func TestNoMemberIsTakenForDeadWhileHeartbeatsAreUnread(t *testing.T) {
	m := newIdleMember()
	readHeartbeat(m, "self", time.Hour, 1)
	if m.Gone("other", 0) {
		t.Fatal("a member is gone before its heartbeat was read")
	}
	readHeartbeat(m, "other", time.Hour, 0)
	if m.Gone("other", 0) {
		t.Fatal("a member is gone although its heartbeat was read")
	}
	if !m.Gone("never there", 0) {
		t.Fatal("a member with no heartbeat is not gone, although everything was read")
	}
}

func TestAProcessThatWasFrozenLosesItsPartitionsBeforeItsTimerFires(t *testing.T) {
	m := newIdleMember()
	stopped := false
	placement := newPlacement(m, 0, func() { stopped = true })
	close(placement.granted)
	m.placements[0] = placement
	m.leases.brokerNow = 1

	m.leases.lastSent = time.Now().Add(time.Hour)
	if !placement.LeaseHeld() || stopped {
		t.Fatal("a fresh lease does not count as held")
	}
	m.leases.lastSent = time.Now().Add(-ownLeaseDuration)
	if placement.LeaseHeld() || !stopped {
		t.Fatal("a lease that has run out counts as held, or the work was not stopped")
	}
}

func TestEveryMemberGetsAFullLeaseAfterTheServerHasChanged(t *testing.T) {
	m := newIdleMember()
	now := time.Hour
	m.leases.noteServer("before")
	readHeartbeat(m, "other", now, 0)
	readHeartbeat(m, "self", now, 0)

	now += time.Second // a restart that is too short to show as a gap
	m.leases.noteServer("after")
	for resumed := now; now-resumed <= leaseDuration; now += heartbeatInterval {
		readHeartbeat(m, "self", now, 0)
		if m.Gone("other", 0) {
			t.Fatalf("the other member is gone %s after the restart", now-resumed)
		}
	}
	readHeartbeat(m, "self", now, 0)
	if len(m.Expired()) != 1 {
		t.Fatal("the other member outlived its lease")
	}
}

func TestAMemberThatJoinedAfterItsLeaseWasEndedIsNotGone(t *testing.T) {
	m := newIdleMember()
	readHeartbeat(m, "self", time.Hour, 0)
	deletion := &nats.Msg{Subject: heartbeatPrefix + "other", Header: nats.Header{"KV-Operation": {"DEL"}}}
	m.leases.observe(follow.Message{Msg: deletion, Time: int64(time.Hour)})
	if !m.Gone("other", int64(time.Hour-1)) || m.Gone("other", int64(time.Hour+1)) {
		t.Fatal("the end of a lease must count only against a member that joined before it")
	}
}
