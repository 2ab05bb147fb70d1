package fleet

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/testutil/seeded"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

func TestMain(m *testing.M) {
	seeded.Rapid(300, 60)
	os.Exit(m.Run())
}

// model is a fleet without a server: a plan, and the true stage of every placement.
type model struct {
	plan *assignment.Plan
	// stages has, by member ID, that member's stage at each partition.
	stages map[string][]stage
	joined int
}

func (m *model) drawMember(t *rapid.T) *assignment.Member {
	if len(m.plan.Members) == 0 {
		t.Skip()
	}
	return &m.plan.Members[rapid.IntRange(0, len(m.plan.Members)-1).Draw(t, "member")]
}

func (m *model) drawIndexes(t *rapid.T, atLeast int) []int {
	index := rapid.IntRange(0, len(m.plan.Slots)-1)
	indexes := rapid.SliceOfNDistinct(index, atLeast, 2, rapid.ID).Draw(t, "indexes")
	return slices.Sorted(slices.Values(indexes))
}

func (m *model) join(t *rapid.T) {
	m.joined++
	id := "i" + strconv.Itoa(m.joined)
	requested := m.drawIndexes(t, 0)
	m.plan.Members = append(m.plan.Members, assignment.Member{ID: id, Requested: requested, Auto: requested == nil})
	m.stages[id] = make([]stage, len(m.plan.Slots))
}

func (m *model) handOver(t *rapid.T) {
	m.drawMember(t).Leaving = true
}

func (m *model) die(t *rapid.T) {
	id := m.drawMember(t).ID
	m.plan.Members = slices.DeleteFunc(m.plan.Members, func(member assignment.Member) bool { return member.ID == id })
	delete(m.stages, id)
}

func (m *model) scale(t *rapid.T) {
	mappings := []string{"", assignment.StickyMapping, assignment.ModuloMapping}
	m.apply(t, assignment.Scale{
		Count:   rapid.IntRange(0, len(m.plan.Slots)).Draw(t, "count"),
		Mapping: rapid.SampledFrom(mappings).Draw(t, "mapping"),
	})
}

func (m *model) move(t *rapid.T) {
	m.apply(t, assignment.Move{
		Instance: m.drawMember(t).ID,
		Indexes:  m.drawIndexes(t, 1),
		Swap:     rapid.Bool().Draw(t, "swap"),
	})
}

func (m *model) apply(t *rapid.T, change assignment.Change) {
	next := m.plan.Clone()
	inForce, err := applyChange(next, change)
	if err != nil {
		t.Skip()
	}
	if !inForce(next) {
		t.Fatalf("the rebalance undid the change: %s", encode(next))
	}
	m.plan = next
}

func (m *model) reconcileSome(t *rapid.T) {
	for range rapid.IntRange(1, 12).Draw(t, "reconciles") {
		m.reconcile(m.drawMember(t).ID)
		m.check(t)
	}
}

// reconcile has a member write its stages into the plan, and then lets each of its placements take
// one step. It reports whether anything changed.
func (m *model) reconcile(id string) (changed bool) {
	for partition, current := range m.stages[id] {
		slot := &m.plan.Slots[partition]
		before := *slot
		advanceHandover(slot, id, current)
		next := nextStage(*slot, id, current)
		m.stages[id][partition] = next
		if next != current || *slot != before {
			changed = true
		}
	}
	return changed
}

// nextStage is what a placement that behaves well does next.
func nextStage(slot assignment.Slot, id string, current stage) stage {
	isNext := slot.Next == id
	switch {
	case current == stageCold && isNext:
		return stageWarm
	case current == stageWarm && isNext && slot.Owner == id:
		return stageGranted
	case current == stageWarm && !isNext:
		return stageCold
	case current == stageGranted:
		return stageWorking
	case current == stageWorking && !isNext && (slot.Warm || slot.Next == ""):
		return stageCold
	default:
		return current
	}
}

// check rebalances the plan, and checks what must be true of every plan.
func (m *model) check(t *rapid.T) {
	plan := m.plan
	rebalance(plan)
	if !plan.Valid() {
		t.Fatalf("the plan is not valid: %s", encode(plan))
	}
	again := plan.Clone()
	rebalance(again)
	if !bytes.Equal(encode(again), encode(plan)) {
		t.Fatalf("a second rebalance changes the plan: %s", encode(plan))
	}
	checkIndexes(t, plan)
	m.checkOwners(t)
	checkAdoption(t, plan)
}

func checkIndexes(t *rapid.T, plan *assignment.Plan) {
	held := map[int]bool{}
	for _, member := range plan.Members {
		for _, index := range member.Held {
			if held[index] || index >= plan.Count {
				t.Fatalf("index %d is held twice, or is out of range", index)
			}
			held[index] = true
		}
	}
	shares := make([]int, plan.Count)
	for _, slot := range plan.Slots {
		shares[slot.Index]++
	}
	if slices.Max(shares)-slices.Min(shares) > 1 {
		t.Fatalf("the indexes have uneven shares: %v", shares)
	}
}

func (m *model) checkOwners(t *rapid.T) {
	hasAdopters := len(adopters(m.plan)) > 0
	for partition, slot := range m.plan.Slots {
		holder := m.plan.Holder(slot.Index)
		if holder != nil && slot.Next != holder.ID {
			t.Fatalf("partition %d goes to %q, but %s holds its index", partition, slot.Next, holder.ID)
		}
		if (slot.Next != "") != hasAdopters {
			t.Fatalf("partition %d goes to %q, with the adopters %v", partition, slot.Next, adopters(m.plan))
		}
		for id, stages := range m.stages {
			if stages[partition] >= stageGranted && slot.Owner != id {
				t.Fatalf("%s works on partition %d, which %s owns", id, partition, slot.Owner)
			}
		}
	}
}

func checkAdoption(t *rapid.T, plan *assignment.Plan) {
	for _, member := range plan.Members {
		hasAdopted := slices.ContainsFunc(plan.Slots, func(slot assignment.Slot) bool {
			return slot.Next == member.ID && plan.Holder(slot.Index) == nil
		})
		for _, other := range adopters(plan) {
			if hasAdopted && len(plan.Share(member.ID)) > len(plan.Share(other))+1 {
				t.Fatalf("%s adopts a partition that %s has more room for", member.ID, other)
			}
		}
	}
}

func TestEachPartitionHasOneOwnerThroughAnyChangesAndEveryMoveEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(2, 12).Draw(t, "partitions")
		seed := assignment.Seed{Partitions: partitions, Count: rapid.IntRange(0, partitions).Draw(t, "count")}
		m := &model{plan: newPlan(seed), stages: map[string][]stage{}}
		t.Repeat(map[string]func(*rapid.T){
			"":          m.check,
			"join":      m.join,
			"hand over": m.handOver,
			"die":       m.die,
			"scale":     m.scale,
			"move":      m.move,
			"reconcile": m.reconcileSome,
		})

		for changed := true; changed; {
			changed = false
			for _, id := range m.plan.MemberIDs() {
				if m.reconcile(id) {
					changed = true
				}
			}
			m.check(t)
		}
		if slices.ContainsFunc(m.plan.Slots, assignment.Slot.Moving) {
			t.Fatalf("a move never ends: %s", encode(m.plan))
		}
	})
}

func TestOnlyThePartitionsOfTheMemberThatJoinsOrLeavesMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plan := newPlan(assignment.Seed{Partitions: rapid.IntRange(1, 64).Draw(t, "partitions")})
		for step := range 20 {
			before := plan.Clone()
			id := strconv.Itoa(step)
			// A negative number, which is drawn about two times in three, stands for a join.
			leaver := rapid.IntRange(-2*len(plan.Members)-1, len(plan.Members)-1).Draw(t, "leaver")
			if leaver >= 0 {
				id = plan.Members[leaver].ID
				plan.Members = slices.Delete(plan.Members, leaver, leaver+1)
			} else if len(plan.Members) < len(plan.Slots) {
				plan.Members = append(plan.Members, assignment.Member{ID: id})
			}
			rebalance(plan)

			if len(plan.Members) > 0 && plan.Count != len(plan.Members) {
				t.Fatalf("the count is %d, for %d members", plan.Count, len(plan.Members))
			}
			outcome := assignment.Outcome{Before: before, After: plan}
			for _, transfer := range outcome.Transfers() {
				if transfer.From != id && transfer.To != id {
					t.Fatalf("%s joined or left, which caused the unrelated move %+v", id, transfer)
				}
			}
		}
	})
}

func TestAMovedMemberTakesAnyIndexAgainAfterAScaling(t *testing.T) {
	plan := newPlan(assignment.Seed{Partitions: 4})
	plan.Members = []assignment.Member{{ID: "a", Auto: true}, {ID: "b", Auto: true}}
	for _, change := range []assignment.Change{
		assignment.Scale{Count: 3},
		assignment.Move{Instance: "b", Indexes: []int{2}},
		assignment.Scale{Count: 2},
	} {
		if _, err := applyChange(plan, change); err != nil {
			t.Fatal(err)
		}
	}
	if got := plan.Indexes("b"); !slices.Equal(got, []int{1}) {
		t.Fatalf("the member holds %v, want [1]", got)
	}
}
