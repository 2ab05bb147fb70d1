package fleet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// inForceFunc reports whether a later plan still has the effect of a change.
type inForceFunc func(later *assignment.Plan) bool

// applyChange makes an operator's change to a plan, and rebalances the plan. After an error the
// plan may be partly changed, and must be discarded.
func applyChange(plan *assignment.Plan, change assignment.Change) (inForce inForceFunc, err error) {
	switch change := change.(type) {
	case assignment.Scale:
		inForce, err = applyScale(plan, change)
	case assignment.Move:
		inForce, err = applyMove(plan, change)
	default:
		err = fmt.Errorf("%T is not a change to an assignment", change)
	}
	if err != nil {
		return nil, err
	}
	rebalance(plan)
	return inForce, nil
}

func applyScale(plan *assignment.Plan, scale assignment.Scale) (inForceFunc, error) {
	if scale.Count < 0 || scale.Count > len(plan.Slots) {
		return nil, problem.New(assignment.CodeOutOfRange,
			"a count of %d is out of range; use 1 to %d, the number of partitions", scale.Count, len(plan.Slots))
	}
	plan.RequestedCount = scale.Count
	plan.Fixed = scale.Count > 0
	if scale.Mapping != "" {
		plan.Mapping = scale.Mapping
	}

	// A member that an operator has moved goes back to taking any one index.
	for i := range plan.Members {
		member := &plan.Members[i]
		if member.Auto {
			member.Requested = nil
			member.Held = member.Held[:min(len(member.Held), 1)]
		}
	}

	inForce := func(later *assignment.Plan) bool {
		return later.RequestedCount == scale.Count && later.Mapping == plan.Mapping
	}
	return inForce, nil
}

func applyMove(plan *assignment.Plan, move assignment.Move) (inForceFunc, error) {
	member, err := findMember(plan, move.Instance)
	if err != nil {
		return nil, err
	}
	givenUp := without(member.Held, move.Indexes...)
	for _, index := range move.Indexes {
		if index >= plan.Count {
			return nil, problem.New(assignment.CodeOutOfRange,
				`index %d is out of range; use 0 to %d, or first raise the count with "%s %d"`,
				index, plan.Count-1, plan.ScaleCommand(), index+1)
		}
		holder := plan.Holder(index)
		if holder == nil || holder == member {
			continue
		}
		if !move.Swap {
			return nil, problem.New(assignment.CodeIndexHeld,
				"%s holds index %d; choose a vacant index, or ask to swap (--swap, or ?swap=true over HTTP)",
				holder.Name(), index)
		}
		if len(givenUp) == 0 {
			holder.Held = without(holder.Held, index)
		} else {
			tradeIndex(holder, index, givenUp[0])
			givenUp = givenUp[1:]
		}
	}
	member.Held = slices.Clone(move.Indexes)

	// A member that takes any index goes on doing so, unless a rebalance could then undo the move:
	// such a member keeps only one index, and moves down when a lower index is vacant.
	mustPin := len(member.Requested) > 0 || len(move.Indexes) > 1 || len(plan.Vacant()) > 0
	if mustPin {
		member.Requested = slices.Clone(move.Indexes)
	}

	id := member.ID
	inForce := func(later *assignment.Plan) bool {
		return slices.Equal(later.Indexes(id), move.Indexes)
	}
	return inForce, nil
}

// tradeIndex replaces one of a member's indexes with another, in a swap.
func tradeIndex(member *assignment.Member, lost, gained int) {
	member.Held = replaceIndex(member.Held, lost, gained)
	if len(member.Requested) > 0 {
		member.Requested = replaceIndex(member.Requested, lost, gained)
	}
}

// replaceIndex returns a sorted copy of indexes that lacks lost and has gained once.
func replaceIndex(indexes []int, lost, gained int) []int {
	replaced := append(without(indexes, lost), gained)
	slices.Sort(replaced)
	return slices.Compact(replaced)
}

// without returns a copy of indexes that lacks the unwanted ones.
func without(indexes []int, unwanted ...int) []int {
	return slices.DeleteFunc(slices.Clone(indexes), func(index int) bool { return slices.Contains(unwanted, index) })
}

// findMember returns the member that an operator names by its ID, its host, or an index that it
// holds. It ignores members that are leaving.
func findMember(plan *assignment.Plan, name string) (*assignment.Member, error) {
	name = strings.TrimSpace(name)
	index, err := strconv.Atoi(name)
	isNumber := err == nil

	var matches []*assignment.Member
	var running []string
	for i := range plan.Members {
		member := &plan.Members[i]
		if member.Leaving {
			continue
		}
		if strings.EqualFold(member.ID, name) {
			return member, nil
		}
		running = append(running, member.ID)
		holdsIndex := isNumber && slices.Contains(member.Held, index)
		if holdsIndex || strings.EqualFold(member.Host, name) {
			matches = append(matches, member)
		}
	}
	if len(matches) == 1 {
		return matches[0], nil
	}

	named := "no running instance"
	if len(matches) > 1 {
		named = "more than one instance"
	}
	choices := strings.Join(running, ", ")
	if choices == "" {
		choices = "none is running"
	}
	return nil, problem.New(assignment.CodeUnknownInstance, `%s names %s; use an ID from "delayer assign show" (%s)`,
		problem.Quote(name), named, problem.Clip(choices, 200))
}
