package fleet

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/testutil/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(300, 60)
	os.Exit(m.Run())
}

// world is a plan, and how far each instance really is with each partition.
type world struct {
	*Plan
	stages map[string][]stage
	joined int
}

func (w *world) someone(t *rapid.T) *Seat {
	if len(w.Seats) == 0 {
		t.Skip()
	}
	return &w.Seats[rapid.IntRange(0, len(w.Seats)-1).Draw(t, "seat")]
}

func (w *world) indexes(t *rapid.T, least int) []int {
	return slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.IntRange(0, len(w.Slots)-1), least, 2, rapid.ID).Draw(t, "indexes")))
}

// round is one instance's: it reports, and then its work takes one step. It returns whether any did.
func (w *world) round(id string) (stepped bool) {
	for partition, at := range w.stages[id] {
		slot := &w.Slots[partition]
		before := *slot
		slot.advance(id, at)
		next := at
		switch {
		case at == cold && slot.Next == id, at == granted, at == warm && slot.Owner == id && slot.Next == id:
			next++
		case at == warm && slot.Next != id, at == working && slot.Next != id && (slot.Warm || slot.Next == ""):
			next = cold
		}
		w.stages[id][partition], stepped = next, stepped || next != at || before != *slot
	}
	return stepped
}

func (w *world) check(t *rapid.T) {
	w.settle()
	again := w.clone()
	if again.settle(); !w.sound() || !bytes.Equal(encode(again), encode(w.Plan)) {
		t.Fatalf("unsound, or not settled: %s", encode(w.Plan))
	}
	shares, held := make([]int, w.Count), map[int]bool{}
	for _, seat := range w.Seats {
		for _, index := range seat.Holds {
			if held[index] || index >= w.Count {
				t.Fatalf("index %d is held twice, or is out of range", index)
			}
			held[index] = true
		}
	}
	for partition, slot := range w.Slots {
		shares[slot.Index]++
		if holder := w.holder(slot.Index); holder != nil && slot.Next != holder.ID || (slot.Next == "") != (w.adopters() == nil) {
			t.Fatalf("partition %d goes to %q", partition, slot.Next)
		}
		for id, stages := range w.stages {
			if stages[partition] >= granted && slot.Owner != id {
				t.Fatalf("%s works on partition %d, which is %s's", id, partition, slot.Owner)
			}
		}
	}
	if slices.Max(shares)-slices.Min(shares) > 1 {
		t.Fatalf("the indexes' shares are %v", shares)
	}
	for _, seat := range w.Seats {
		adopted := slices.ContainsFunc(w.Slots, func(s Slot) bool { return s.Next == seat.ID && !held[s.Index] })
		for _, other := range w.adopters() {
			if adopted && len(w.Share(seat.ID)) > len(w.Share(other))+1 {
				t.Fatalf("%s adopts what %s has room for", seat.ID, other)
			}
		}
	}
}

func TestEachPartitionHasOneOwnerThroughAnyChangesAndEveryMoveEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(2, 12).Draw(t, "partitions")
		seed := Seed{Partitions: partitions, Count: rapid.IntRange(0, partitions).Draw(t, "count")}
		w := &world{Plan: seed.plan(), stages: map[string][]stage{}}
		change := func(t *rapid.T, change Change) {
			next := w.clone()
			inForce, err := change(next)
			if err != nil {
				t.Skip()
			}
			if next.settle(); !inForce(next) {
				t.Fatalf("the change undid itself: %s", encode(next))
			}
			w.Plan = next
		}
		t.Repeat(map[string]func(*rapid.T){
			"": w.check,
			"join": func(t *rapid.T) {
				w.joined++
				id := "i" + strconv.Itoa(w.joined)
				wants := w.indexes(t, 0)
				w.Seats, w.stages[id] = append(w.Seats, Seat{ID: id, Wants: wants, Auto: wants == nil}), make([]stage, partitions)
			},
			"retire": func(t *rapid.T) { w.someone(t).Leaving = true },
			"die": func(t *rapid.T) {
				id := w.someone(t).ID
				w.Seats = slices.DeleteFunc(w.Seats, func(s Seat) bool { return s.ID == id })
				delete(w.stages, id)
			},
			"scale": func(t *rapid.T) {
				change(t, Scale(rapid.IntRange(0, partitions).Draw(t, "count"), rapid.SampledFrom([]string{"", StickyMapping, ModuloMapping}).Draw(t, "mapping")))
			},
			"move": func(t *rapid.T) { change(t, Move(w.someone(t).ID, w.indexes(t, 1), rapid.Bool().Draw(t, "swap"))) },
			"rounds": func(t *rapid.T) {
				for range rapid.IntRange(1, 12).Draw(t, "rounds") {
					w.round(w.someone(t).ID)
					w.check(t)
				}
			},
		})
		for stepped := true; stepped; w.check(t) {
			stepped = false
			for _, seat := range w.Seats {
				stepped = w.round(seat.ID) || stepped
			}
		}
		if slices.ContainsFunc(w.Slots, func(s Slot) bool { return !s.arrived() }) {
			t.Fatalf("a move never ends: %s", encode(w.Plan))
		}
	})
}

func TestOnlyThePartitionsOfWhoeverComesOrGoesMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Seed{Partitions: rapid.IntRange(1, 64).Draw(t, "partitions")}.plan()
		for step := range 20 {
			before, id := p.clone(), strconv.Itoa(step)
			if at := rapid.IntRange(-2*len(p.Seats)-1, len(p.Seats)-1).Draw(t, "who goes"); at >= 0 {
				id = p.Seats[at].ID
				p.Seats = slices.Delete(p.Seats, at, at+1)
			} else if len(p.Seats) < len(p.Slots) {
				p.Seats = append(p.Seats, Seat{ID: id})
			}
			if p.settle(); len(p.Seats) > 0 && p.Count != len(p.Seats) {
				t.Fatalf("the count is %d, for %d instances", p.Count, len(p.Seats))
			}
			for _, move := range (Outcome{before, p}).Transfers() {
				if move.From != id && move.To != id {
					t.Fatalf("%s came or went, and %+v", id, move)
				}
			}
		}
	})
}

func TestAnInstanceThatTakesAnyIndexDoesSoAgainAfterAScaling(t *testing.T) {
	p := Seed{Partitions: 4}.plan()
	p.Seats = []Seat{{ID: "a", Auto: true}, {ID: "b", Auto: true}}
	for _, change := range []Change{Scale(3, ""), Move("b", []int{2}, false), Scale(2, "")} {
		if _, err := change(p); err != nil {
			t.Fatal(err)
		}
		p.settle()
	}
	if !slices.Equal(p.Indexes("b"), []int{1}) {
		t.Fatalf("it holds %v", p.Indexes("b"))
	}
}

func TestAProcessThatWasFrozenLosesItsPartitionsBeforeItsTimerFires(t *testing.T) {
	m := NewMember(Config{Seed: Seed{Partitions: 1}, Self: func() Beat { return Beat{ID: "a"} }, Unfenced: true})
	stopped := false
	turn := &Turn{member: m, granted: make(chan struct{}), stop: func() { stopped = true }}
	close(turn.granted)
	if m.turns[0], m.now, m.sent = turn, 1, time.Now().Add(time.Hour); !turn.Holds() || stopped {
		t.Fatal("a good lease does not hold")
	}
	if m.sent = time.Now().Add(-tenure); turn.Holds() || !stopped {
		t.Fatal("a lease that has run out holds")
	}
}

func TestIndexesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"2": "[2]", " 02\r\n": "[2]", "2, 0,2": "[0 2]", "[0 1]": "[0 1]", "1-3,5": "[1 2 3 5]", "\uFEFF1": "[1]",
		"": "[]", "-1": "[]", "3-1": "[]", "1.5": "[]", "0,x": "[]", "256": "[]", "0-99999999999": "[]",
	} {
		if got, err := ParseIndexes(text); fmt.Sprint(got) != want || (err != nil) != (want == "[]") {
			t.Errorf("%q: got %v and %v, want %s", text, got, err, want)
		}
	}
}
