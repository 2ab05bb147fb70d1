package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The names of the mappings.
const (
	StickyMapping = "sticky"
	ModuloMapping = "modulo"
)

// ParseMapping takes a name in any letter case. None stays none.
func ParseMapping(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if name != "" && name != StickyMapping && name != ModuloMapping {
		return "", fmt.Errorf("mapping is %s; use %s or %s", problem.Quote(text), StickyMapping, ModuloMapping)
	}
	return name, nil
}

// Modulo is assign.Modulo.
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

// Sticky is assign.Sticky.
func Sticky(current []int, count int) []int {
	if count < 1 {
		return nil
	}
	return spread(current, make([]int, count))
}

// spread gives items to takers that have some load already, as evenly as can be. An item stays with
// its current taker, if that is one, as far as evenness allows.
func spread(current, load []int) []int {
	isTaker := func(taker int) bool { return taker >= 0 && taker < len(load) }
	has, room, takers := make([]int, len(load)), make([]int, len(load)), make([]int, len(load))
	for taker := range takers {
		takers[taker] = taker
	}
	for _, taker := range current {
		if isTaker(taker) {
			has[taker]++
		}
	}
	// Where takers cannot all get the same, the extra one goes to a taker that has it already.
	for range current {
		room[slices.MinFunc(takers, func(a, b int) int {
			return cmp.Or(load[a]+room[a]-load[b]-room[b], (has[b]-room[b])-(has[a]-room[a]))
		})]++
	}

	next := slices.Repeat([]int{-1}, len(current))
	for item, taker := range current {
		if isTaker(taker) && room[taker] > 0 {
			next[item] = taker
			room[taker]--
		}
	}
	for item := range next {
		if next[item] < 0 {
			next[item] = slices.Index(room, slices.Max(room))
			room[next[item]]--
		}
	}
	return next
}
