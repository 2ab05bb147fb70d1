package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The codes of a change that fails. Only the last two were stored.
const (
	codeOutOfRange = "out_of_range"
	codeHeld       = "index_held"
	codeUnknown    = "unknown_instance"
	codeReplaced   = "replaced"
	codeUnfinished = "unfinished"
)

// Change is what an operator asks of a plan. It returns the test for its still being in force.
type Change func(*Plan) (inForce func(*Plan) bool, _ error)

// Scale fixes the count or, for zero, lets it follow the instances. An empty mapping stays as it is.
func Scale(count int, mapping string) Change {
	return func(p *Plan) (func(*Plan) bool, error) {
		if count < 0 || count > len(p.Slots) {
			return nil, problem.New(codeOutOfRange, "a count of %d is out of range; use 1 to %d, the number of partitions", count, len(p.Slots))
		}
		p.Given, p.Fixed, p.Mapping = count, count > 0, cmp.Or(mapping, p.Mapping)
		for i := range p.Seats {
			if seat := &p.Seats[i]; seat.Auto {
				seat.Wants, seat.Holds = nil, seat.Holds[:min(len(seat.Holds), 1)]
			}
		}
		return func(later *Plan) bool { return later.Given == count && later.Mapping == p.Mapping }, nil
	}
}

// Move gives an instance these indexes in place of its own. With swap, whoever holds one gets one of
// the instance's in return.
func Move(instance string, indexes []int, swap bool) Change {
	return func(p *Plan) (func(*Plan) bool, error) {
		seat, err := p.find(instance)
		if err != nil {
			return nil, err
		}
		freed := slices.DeleteFunc(slices.Clone(seat.Holds), func(index int) bool { return slices.Contains(indexes, index) })
		for _, index := range indexes {
			switch holder := p.holder(index); {
			case index >= p.Count:
				return nil, problem.New(codeOutOfRange, "index %d is out of range; use 0 to %d, or first raise the count with \"%s %d\"", index, p.Count-1, p.scaleCommand(), index+1)
			case holder == nil || holder == seat:
			case !swap:
				return nil, problem.New(codeHeld, "%s holds index %d; choose a vacant one, or ask to swap (--swap, or ?swap=true over HTTP)", holder.name(), index)
			case len(freed) == 0:
				holder.Holds = without(holder.Holds, index)
			default:
				holder.trade(index, freed[0])
				freed = freed[1:]
			}
		}
		// An instance that took just any index goes on doing so, unless that could undo the move.
		if seat.Holds = slices.Clone(indexes); len(seat.Wants) > 0 || len(indexes) > 1 || len(p.Vacant()) > 0 {
			seat.Wants = slices.Clone(indexes)
		}
		id := seat.ID
		return func(later *Plan) bool { return slices.Equal(later.Indexes(id), indexes) }, nil
	}
}

func (s *Seat) trade(given, gotten int) {
	replace := func(indexes []int) []int {
		return slices.Compact(slices.Sorted(slices.Values(append(without(indexes, given), gotten))))
	}
	if s.Holds = replace(s.Holds); len(s.Wants) > 0 {
		s.Wants = replace(s.Wants)
	}
}

func without(indexes []int, unwanted int) []int {
	return slices.DeleteFunc(indexes, func(index int) bool { return index == unwanted })
}

// find takes an instance's ID, its host, or an index that it holds.
func (p *Plan) find(instance string) (*Seat, error) {
	instance = strings.TrimSpace(instance)
	index, notNumber := strconv.Atoi(instance)
	var found []*Seat
	var known []string
	for i := range p.Seats {
		seat := &p.Seats[i]
		if seat.Leaving {
			continue
		}
		if strings.EqualFold(seat.ID, instance) {
			return seat, nil
		}
		if known = append(known, seat.ID); strings.EqualFold(seat.Host, instance) || notNumber == nil && slices.Contains(seat.Holds, index) {
			found = append(found, seat)
		}
	}
	if len(found) == 1 {
		return found[0], nil
	}
	what := "no running instance"
	if len(found) > 1 {
		what = "more than one instance"
	}
	return nil, problem.New(codeUnknown, "%s names %s; use an ID from \"delayer assign show\" (%s)",
		problem.Quote(instance), what, problem.Clip(cmp.Or(strings.Join(known, ", "), "none is running"), 200))
}
