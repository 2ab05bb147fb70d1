package assign

import "github.com/nats-delayer/delayer/assign/fleet"

// Modulo returns the index of each partition: the partition mod count. It is nil unless both numbers are above zero.
func Modulo(partitions, count int) []int { return fleet.Modulo(partitions, count) }

// Sticky takes the index of each partition, and returns them for another count. The indexes' shares
// then differ by at most one, and as few partitions have moved as that allows. A partition whose index
// is negative has none yet. The result is nil unless count is above zero.
func Sticky(current []int, count int) []int { return fleet.Sticky(current, count) }
