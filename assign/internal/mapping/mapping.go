// Package mapping divides partitions among instance indexes. It is a package of its own because
// both assign and assign/fleet use it, and assign imports fleet.
package mapping

import "slices"

// Modulo returns the index of each partition, which is the partition's number modulo count. It
// returns nil unless both arguments are above zero.
func Modulo(partitions, count int) []int {
	if partitions < 1 || count < 1 {
		return nil
	}
	indexes := make([]int, partitions)
	for partition := range indexes {
		indexes[partition] = partition % count
	}
	return indexes
}

// Sticky divides the partitions evenly among count indexes, and moves as few as it can from their
// current index. It returns nil unless count is above zero.
func Sticky(current []int, count int) []int {
	if count < 1 {
		return nil
	}
	return Spread(current, make([]int, count))
}

// Spread divides partitions among owners as evenly as it can, and returns each partition's owner.
//
// Owners are numbered from 0, and load[owner] counts the other partitions that an owner has
// already. current[partition] is a partition's present owner, or any other number if it has none.
// A partition stays with its owner unless that would make the shares uneven.
func Spread(current, load []int) []int {
	isOwner := func(owner int) bool { return owner >= 0 && owner < len(load) }

	owned := make([]int, len(load))
	for _, owner := range current {
		if isOwner(owner) {
			owned[owner]++
		}
	}
	room := quotas(len(current), load, owned)

	// First leave partitions where they are, for as long as their owners have room.
	const unassigned = -1
	next := slices.Repeat([]int{unassigned}, len(current))
	for partition, owner := range current {
		if isOwner(owner) && room[owner] > 0 {
			next[partition] = owner
			room[owner]--
		}
	}
	// Then give each of the others to the owner with the most room left.
	for partition := range next {
		if next[partition] == unassigned {
			owner := slices.Index(room, slices.Max(room))
			next[partition] = owner
			room[owner]--
		}
	}
	return next
}

// quotas returns how many of the partitions each owner should get. It counts them out one by one,
// each to the owner with the lowest total. On a tie it prefers the owner that would otherwise lose
// the most of the partitions that it has now, which saves a move.
func quotas(partitions int, load, owned []int) []int {
	quota := make([]int, len(load))
	total := func(owner int) int { return load[owner] + quota[owner] }
	wouldLose := func(owner int) int { return owned[owner] - quota[owner] }
	for range partitions {
		best := 0
		for owner := range quota {
			winsTie := total(owner) == total(best) && wouldLose(owner) > wouldLose(best)
			if total(owner) < total(best) || winsTie {
				best = owner
			}
		}
		quota[best]++
	}
	return quota
}
