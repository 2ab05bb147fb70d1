package fleet

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

func leasesOf(id string) (*Leases, func(id string, at time.Duration, pending uint64)) {
	l := &Leases{id: id, peers: map[string]peer{}, onChange: func() {}}
	return l, func(id string, at time.Duration, pending uint64) {
		l.observe(follow.Message{Msg: &nats.Msg{Subject: memberRoot + id}, Time: int64(at), Pending: pending})
	}
}

func TestALeaseAgesOnlyWhileTheBucketCanBeWritten(t *testing.T) {
	l, beat := leasesOf("self")
	at := time.Hour
	beat("other", at, 0)
	beat("self", at, 0)

	at += 2 * lease // an election, during which nobody could beat
	for resumed := at; at-resumed <= lease; at += beatInterval {
		if beat("self", at, 0); l.Gone("other", 0) {
			t.Fatalf("the other member is gone %s after the bucket came back", at-resumed)
		}
	}
	if beat("self", at, 0); !l.Gone("other", 0) || len(l.Live()) != 1 {
		t.Fatal("the other member outlived its lease")
	}
}

func TestNobodyIsTakenForDeadWhileBeatsAreUnread(t *testing.T) {
	l, beat := leasesOf("self")
	if beat("self", time.Hour, 1); l.Gone("other", 0) {
		t.Fatal("a member is gone before its beat was read")
	}
	if beat("other", time.Hour, 0); l.Gone("other", 0) || !l.Gone("never there", 0) {
		t.Fatal("once all is read, only the silent are gone")
	}
}
