package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

func small(count int) []int { return slices.Repeat([]int{10}, count) }

func requireAdmitted(t *testing.T, p *pacer, now time.Time, o offer, want int) payment {
	t.Helper()
	count, paid := p.admit(now, o)
	if count != want {
		t.Fatalf("%d of %d messages were admitted, want %d", count, len(o.sizes), want)
	}
	return paid
}

func TestAnInstanceHasItsPartitionsShareOfThePace(t *testing.T) {
	var p pacer
	now := time.Now()
	p.join(Pace{Messages: 400, Bytes: 400_000, Partitions: 4})
	requireAdmitted(t, &p, now, offer{sizes: small(500)}, 100)

	p.join(p.pace)
	now = now.Add(time.Hour)
	paid := requireAdmitted(t, &p, now, offer{sizes: slices.Repeat([]int{50_000}, 9)}, 4)
	requireAdmitted(t, &p, now, offer{sizes: []int{unpaced, unpaced, 10}}, 2)

	p.charge(now, paid, nil)
	requireAdmitted(t, &p, now, offer{sizes: []int{1 << 20, 10}}, 1)
}

func TestLightTrafficGoesAheadForHalfOfThePace(t *testing.T) {
	var p pacer
	now := time.Now()
	p.join(Pace{Messages: 100, Partitions: 1})
	requireAdmitted(t, &p, now, offer{sizes: small(500), due: 1}, 100)
	for range 50 {
		requireAdmitted(t, &p, now, offer{sizes: small(1), light: true, due: 1}, 1)
	}
	requireAdmitted(t, &p, now, offer{sizes: small(1), light: true, due: 1}, 0)

	// The rest of that crowd leaves the room to a message that came due later.
	now = now.Add(20 * time.Millisecond)
	requireAdmitted(t, &p, now, offer{sizes: small(1), light: true, due: 1}, 0)
	requireAdmitted(t, &p, now, offer{sizes: small(1), light: true, due: 2}, 1)

	// The backlog makes up for what went ahead.
	if _, delay := p.awaitTurn(now, wait.NewSignal()); delay != 490*time.Millisecond {
		t.Fatalf("the backlog's next turn is in %v", delay)
	}
}

func TestPartitionsTakeTurnsInOrder(t *testing.T) {
	var p pacer
	now := time.Now()
	first, second := wait.NewSignal(), wait.NewSignal()
	p.join(Pace{Messages: 100, Partitions: 1})
	if allowed, _ := p.awaitTurn(now, first); allowed != (turn{messages: 25, bytes: roundBytes}) {
		t.Fatalf("the first turn is %+v", allowed)
	}
	if allowed, _ := p.awaitTurn(now, second); allowed.messages > 0 {
		t.Fatal("two partitions have a turn at once")
	}
	requireAdmitted(t, &p, now, offer{sizes: small(40)}, 0)

	p.leave(first)
	if allowed, _ := p.awaitTurn(now, second); allowed.messages == 0 || len(second) == 0 {
		t.Fatal("the turn of a partition that has left was not passed on")
	}
}

func TestAGroupsSlowestReplyIsRememberedForAWhile(t *testing.T) {
	var groups replyGroups
	now := time.Now()
	groups.observe("jobs", time.Minute, now)
	groups.observe("jobs", 3*time.Second, now)
	got := []time.Duration{
		groups.slowestReply("jobs", now), groups.slowestReply("mail", now), groups.slowestReply("jobs", now.Add(time.Hour)),
	}
	if !slices.Equal(got, []time.Duration{time.Minute, 0, 0}) {
		t.Fatalf("got %v", got)
	}
}
