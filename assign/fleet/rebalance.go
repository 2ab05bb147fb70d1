package fleet

import (
	"slices"

	"github.com/nats-delayer/delayer/assign/internal/mapping"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// newPlan returns the first plan of a fleet, which has no members yet.
func newPlan(seed assignment.Seed) *assignment.Plan {
	plan := &assignment.Plan{
		Group:          seed.Group,
		Stream:         seed.Stream,
		Subject:        seed.Subject,
		Mapping:        seed.Mapping,
		Count:          max(seed.Count, 1),
		RequestedCount: seed.Count,
	}
	if plan.Mapping == "" {
		plan.Mapping = assignment.StickyMapping
	}
	for _, index := range mapping.Modulo(seed.Partitions, plan.Count) {
		plan.Slots = append(plan.Slots, assignment.Slot{Index: index})
	}
	return plan
}

// rebalance works out everything that follows from the plan's members and their requested indexes:
// who holds which index, the count, each partition's index, and each partition's next owner. It is
// called after every edit of the plan. A second call changes nothing.
func rebalance(plan *assignment.Plan) {
	for {
		assignIndexes(plan)
		// Lowering the count can free an index that another member has asked for.
		freedIndex := updateCount(plan)
		if !freedIndex {
			break
		}
	}
	mapPartitions(plan)
	chooseNextOwners(plan)
}

// assignIndexes gives out the free indexes: first to the members that ask for them by number, and
// then to the members that take any index. No member loses an index to a newcomer.
func assignIndexes(plan *assignment.Plan) {
	// An index can be held only below limit, and newly taken by number only below numberedLimit.
	limit := len(plan.Slots)
	numberedLimit := limit
	if plan.Fixed {
		limit = plan.RequestedCount
		numberedLimit = limit
	} else if plan.RequestedCount > 0 {
		numberedLimit = plan.Count
	}

	for i := range plan.Members {
		member := &plan.Members[i]
		member.Held = slices.DeleteFunc(member.Held, func(index int) bool { return member.Leaving || index >= limit })
	}

	for i := range plan.Members {
		member := &plan.Members[i]
		for _, index := range member.Requested {
			if !member.Leaving && index < numberedLimit && plan.Holder(index) == nil {
				member.Held = append(member.Held, index)
			}
		}
		slices.Sort(member.Held)
	}

	free := plan.FreeBelow(limit)
	for i := range plan.Members {
		member := &plan.Members[i]
		needsAnyIndex := !member.Leaving && len(member.Requested) == 0 && len(member.Held) == 0
		if needsAnyIndex && len(free) > 0 {
			member.Held = []int{free[0]}
			free = free[1:]
		}
	}
}

// updateCount sets the count to the highest index in use plus 1, or to the requested count if that
// is higher or is fixed. If no index is in use, the count stays as it is for the next start.
//
// If the highest index belongs to a member that takes any index, and a lower index is free, that
// member first moves down so that the count can shrink. updateCount reports whether a member moved.
func updateCount(plan *assignment.Plan) (freedIndex bool) {
	if plan.Fixed {
		plan.Count = plan.RequestedCount
		return false
	}
	for highest := len(plan.Slots) - 1; highest >= 0; highest-- {
		member := plan.Holder(highest)
		if member == nil {
			continue
		}
		gaps := plan.FreeBelow(highest)
		canMoveDown := highest >= plan.RequestedCount && len(member.Requested) == 0 && len(gaps) > 0
		if !canMoveDown {
			plan.Count = max(plan.RequestedCount, highest+1)
			break
		}
		// The member takes its partitions along, so that only their index changes.
		member.Held = []int{gaps[0]}
		swapPartitions(plan, highest, gaps[0])
		freedIndex = true
	}
	return freedIndex
}

// swapPartitions gives the partitions of index a to index b, and those of b to a.
func swapPartitions(plan *assignment.Plan, a, b int) {
	for i := range plan.Slots {
		slot := &plan.Slots[i]
		switch slot.Index {
		case a:
			slot.Index = b
		case b:
			slot.Index = a
		}
	}
}

// mapPartitions divides the partitions among the indexes below the count.
func mapPartitions(plan *assignment.Plan) {
	current := make([]int, len(plan.Slots))
	for partition, slot := range plan.Slots {
		current[partition] = slot.Index
	}
	var next []int
	if plan.Mapping == assignment.ModuloMapping {
		next = mapping.Modulo(len(current), plan.Count)
	} else {
		next = mapping.Sticky(current, plan.Count)
	}
	for partition, index := range next {
		plan.Slots[partition].Index = index
	}
}

// chooseNextOwners sends each partition to the member that holds its index. The partitions of
// vacant indexes are orphans, which are spread over the adopters so as to even out their load.
func chooseNextOwners(plan *assignment.Plan) {
	adopters := adopters(plan)
	load := make([]int, len(adopters))
	var orphans []*assignment.Slot
	var currentAdopters []int // for each orphan, a position in adopters, or -1

	for i := range plan.Slots {
		slot := &plan.Slots[i]
		if plan.Member(slot.Owner) == nil {
			slot.Owner = ""
			slot.Working = false
		}
		holder := plan.Holder(slot.Index)
		switch {
		case holder != nil:
			setNextOwner(slot, holder.ID)
			load[slices.Index(adopters, holder.ID)]++
		case len(adopters) == 0:
			setNextOwner(slot, "")
		default:
			orphans = append(orphans, slot)
			currentAdopters = append(currentAdopters, slices.Index(adopters, slot.Next))
		}
	}
	for i, adopter := range mapping.Spread(currentAdopters, load) {
		setNextOwner(orphans[i], adopters[adopter])
	}
}

// adopters lists the IDs of the members that may adopt the partitions of a vacant index. These are
// the members that hold an index. If there are none, the standbys adopt, so that no partition waits.
func adopters(plan *assignment.Plan) []string {
	var holders, standbys []string
	for _, member := range plan.Members {
		if len(member.Held) > 0 {
			holders = append(holders, member.ID)
		} else if !member.Leaving {
			standbys = append(standbys, member.ID)
		}
	}
	if len(holders) == 0 {
		return standbys
	}
	return holders
}

// setNextOwner starts a handover to a member, unless the partition is going there already.
func setNextOwner(slot *assignment.Slot, id string) {
	if slot.Next != id {
		slot.Next = id
		slot.Warm = false
	}
}
