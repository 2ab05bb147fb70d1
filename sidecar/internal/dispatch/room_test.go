package dispatch

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

func roomOf(batches int) *room {
	return newRoom(nil, func() usage { return usage{batches: batches, bytes: 1 << 30} }, 1, describeStream)
}

// fill takes seats for the keys that keyOf returns until one has to wait, and returns them and that line.
func fill(r *room, keyOf func(i int) roomKey) ([]seat, *line) {
	var seats []seat
	for {
		key := keyOf(len(seats))
		if l := r.lineFor(key, false); l != nil {
			return seats, l
		}
		seats = append(seats, r.take(key, usage{batches: 1, bytes: 1}))
	}
}

func TestWhateverIsStuckLeavesRoomForTheNext(t *testing.T) {
	r := roomOf(300)
	var all []seat
	for _, c := range []struct {
		key  roomKey
		want int
	}{
		{roomKey{cause: cause{name: "slow"}, group: "a"}, 100},
		{roomKey{cause: cause{name: "slow"}, group: "b"}, 34},
		{roomKey{cause: cause{name: "slow", light: true}, group: "a"}, 56},
		{roomKey{group: "a"}, 37},
	} {
		seats, _ := fill(r, func(int) roomKey { return c.key })
		if len(seats) != c.want {
			t.Fatalf("%+v got %d seats, want %d", c.key, len(seats), c.want)
		}
		all = append(all, seats...)
	}
	for i := range 200 {
		seats, _ := fill(r, func(int) roomKey { return roomKey{cause: cause{name: strconv.Itoa(i)}} })
		if len(seats) == 0 {
			t.Fatalf("cause %d got no seat", i)
		}
		all = append(all, seats...)
	}
	for i := range all {
		all[i].leave()
	}
	if r.total != (usage{}) || len(r.byCause)+len(r.byKey) > 0 {
		t.Fatalf("the empty room holds %+v", r.total)
	}
}

func TestSubjectsWithManyFirstTokensShareOneLine(t *testing.T) {
	r := roomOf(300)
	seats, first := fill(r, func(i int) roomKey { return roomKey{group: strconv.Itoa(i)} })
	if len(seats) != 150 || r.lineFor(roomKey{group: "another"}, false) != first {
		t.Fatalf("they got %d seats, and %d lines", len(seats), len(r.lines))
	}
}

func TestANewcomerDoesNotTakeTheRoomThatALineWaitsFor(t *testing.T) {
	r, key := roomOf(300), roomKey{group: "a"}
	seats, l := fill(r, func(int) roomKey { return key })
	seats[0].leave()
	if r.lineFor(key, false) != l || r.lineFor(key, true) != nil {
		t.Fatal("the free seat is not for the subject that has waited")
	}
}

func TestPartitionsShareTheBudgetOfRetriesAndASuccessIsFree(t *testing.T) {
	shared := &Shared{}
	shared.dispatchers.Store(4)
	budget := retryBudget{shared: shared}
	now, one := time.Now().UnixNano(), make([]model.Message, 1)
	tryFor := func(length time.Duration, succeeds bool) (attempts int) {
		for end := now + int64(length); now < end; now += int64(time.Millisecond) {
			for range budget.attempts(now) {
				budget.spend(now, one)
				attempts++
				if succeeds {
					budget.refund(one)
				}
			}
		}
		return attempts
	}
	// One second is saved up at the start, and the last tenth of a second has yet to be used.
	if got := tryFor(10*time.Second, false); got != 11*maxRetryRate/4-maxRetryRate/40 {
		t.Fatalf("%d attempts failed", got)
	}
	if got := tryFor(time.Second, true); got < 10*maxRetryRate {
		t.Fatalf("only %d attempts succeeded", got)
	}
}

func TestACrowdLeavesPartOfThePaceToLightTraffic(t *testing.T) {
	var p pacer
	now := time.Now()
	p.join(Pace{Messages: 100, Partitions: 1})
	requireAdmitted(t, &p, now, offer{sizes: small(500), due: 1}, 100)
	for range 100 {
		p.admit(now, offer{sizes: small(1), light: true, inCrowd: true, due: 1})
	}
	requireAdmitted(t, &p, now, offer{sizes: small(20), light: true, due: 2}, 20)
}
