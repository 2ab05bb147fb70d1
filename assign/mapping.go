package assign

import "github.com/nats-delayer/delayer/assign/internal/mapping"

// Modulo divides partitions among count instance indexes. Element p of the result is the index of
// partition p, which is p % count. The result is nil unless both arguments are above zero.
//
// Most partitions move when the count changes. [Sticky] moves as few as possible.
func Modulo(partitions, count int) []int {
	return mapping.Modulo(partitions, count)
}

// Sticky divides partitions among count instance indexes, starting from where they are now.
// Element p of current is the present index of partition p, or a negative number if it has none.
// Element p of the result is its new index.
//
// The indexes' shares differ by at most one partition, and as few partitions move as that allows.
// Sticky does not change current. The result is nil unless count is above zero.
func Sticky(current []int, count int) []int {
	return mapping.Sticky(current, count)
}
