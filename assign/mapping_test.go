package assign_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/assign"
)

// moves counts the partitions whose index differs between two mappings.
func moves(before, after []int) (count int) {
	for partition := range before {
		if before[partition] != after[partition] {
			count++
		}
	}
	return count
}

func isBalanced(indexes []int, count int) bool {
	shares := make([]int, count)
	for _, index := range indexes {
		if index < 0 || index >= count {
			return false
		}
		shares[index]++
	}
	return slices.Max(shares)-slices.Min(shares) <= 1
}

func TestEachPartitionHasOneIndexAndSharesDifferByAtMostOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		current := rapid.SliceOfN(rapid.IntRange(-1, 40), 1, 256).Draw(t, "current")
		count := rapid.IntRange(1, 40).Draw(t, "count")
		given := slices.Clone(current)
		for name, indexes := range map[string][]int{
			"sticky": assign.Sticky(current, count),
			"modulo": assign.Modulo(len(current), count),
		} {
			if len(indexes) != len(current) || !isBalanced(indexes, count) {
				t.Fatalf("%s gave %v", name, indexes)
			}
			if !slices.Equal(assign.Sticky(indexes, count), indexes) || !slices.Equal(current, given) {
				t.Fatalf("sticky changed its input, or moved a partition of %v", indexes)
			}
		}
	})
}

// fewestMoves tries every mapping that begins with prefix, and returns the fewest moves from current
// to a balanced one. If none is balanced, it returns the number of partitions.
func fewestMoves(current, prefix []int, count int) int {
	if len(prefix) == len(current) {
		if !isBalanced(prefix, count) {
			return len(current)
		}
		return moves(current, prefix)
	}
	fewest := len(current)
	for index := range count {
		fewest = min(fewest, fewestMoves(current, append(prefix, index), count))
	}
	return fewest
}

func TestStickyMovesNoMoreThanAnyBalancedMapping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		current := rapid.SliceOfN(rapid.IntRange(-1, 4), 1, 7).Draw(t, "current")
		count := rapid.IntRange(1, 4).Draw(t, "count")
		got := assign.Sticky(current, count)
		fewest := fewestMoves(current, make([]int, 0, len(current)), count)
		if moves(current, got) != fewest {
			t.Fatalf("got %v, where %d moves would do", got, fewest)
		}
	})
}

func TestAConsumersBinaryHoldsNeitherServerNorSidecar(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	check(err)
	for _, heavy := range []string{"nats-server", "cobra", "btree", "expr-lang", "delayer/sidecar"} {
		if strings.Contains(string(packages), heavy) {
			t.Errorf("assign depends on %s", heavy)
		}
	}
}
