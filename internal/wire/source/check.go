package source

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Scope is what a deployment delivers to.
type Scope struct {
	Names                  names.Deployment
	Subjects, AllowTargets []string
}

// Check refuses what shows without a server.
func Check(sources []Source, scope Scope) error {
	if len(sources) > maxSources {
		return fmt.Errorf("there are %d sources; use at most %d", len(sources), maxSources)
	}
	for i, s := range sources {
		if err := cmp.Or(s.check(scope), s.checkOverlap(sources[:i]), checkLoop(sources, i)); err != nil {
			return fmt.Errorf("source %s: %w", problem.Quote(s.String()), err)
		}
	}
	return nil
}

func (s Source) check(scope Scope) error {
	pattern, highest := s.targets()
	filter, d := strings.Split(s.Filter, "."), scope.Names
	stars := len(filter) - len(slices.DeleteFunc(slices.Clone(filter), func(token string) bool { return token == "*" }))
	switch {
	case s.Stream == "" || strings.ContainsAny(s.Stream, ".*>/\\ \t"):
		return errors.New("name a stream, such as ORDERS")
	case slices.Contains([]string{d.LogStream(), d.DeadStream(), d.PagesStream(), d.IndexStream(), "KV_" + d.CancelBucket(), "KV_" + d.ControlBucket()}, s.Stream):
		return errors.New("that stream is delayer's own, and would feed itself; name one of yours")
	case !names.IsPattern(s.Filter) || !names.IsPattern(pattern) || strings.Contains(pattern, "{{"):
		return errors.New("the filter and the target must be subjects or patterns, as in orders.later.>=orders.due.>")
	case (filter[len(filter)-1] == ">") != names.HasTail(pattern) || highest > stars:
		return errors.New("the target must end in > if the filter does, and can have only wildcards that the filter has")
	case s.Delay < 0 || s.IDHeader != "" && !header.IsPublishable(s.IDHeader):
		return errors.New("use a delay above zero, and a header's name with no space or separator")
	case !slices.ContainsFunc(scope.Subjects, func(captured string) bool { return names.Covers(captured, pattern) }):
		return errors.New("--subjects leaves some of its targets out, so they could not be cancelled; add them there")
	}
	sample := strings.NewReplacer("*", "x", ">", "x").Replace(pattern)
	if refusal := d.CheckTarget(sample); refusal != nil {
		return refusal
	}
	if len(scope.AllowTargets) > 0 && !slices.ContainsFunc(scope.AllowTargets, func(allowed string) bool { return names.Overlap(allowed, pattern) }) {
		return errors.New("--allow-targets leaves its targets out; add a pattern for them there")
	}
	return nil
}

func (s Source) checkOverlap(others []Source) error {
	for _, other := range others {
		if other.Stream == s.Stream && names.Overlap(other.Filter, s.Filter) {
			return fmt.Errorf("its filter overlaps that of %s, and the log would drop the second copy of a message with a Nats-Msg-Id; part them", problem.Quote(other.String()))
		}
	}
	return nil
}

// checkLoop follows one source's deliveries through each filter that takes them up again.
func checkLoop(sources []Source, first int) error {
	path := []int{first}
	for next := 0; next < len(path); next++ {
		pattern := sources[path[next]].Targets()
		for i, s := range sources {
			switch {
			case !names.Overlap(pattern, s.Filter):
			case i == first:
				return fmt.Errorf("it would loop, since the deliveries to %s match its filter; choose a target outside the filters", problem.Line(pattern, 200))
			case !slices.Contains(path, i):
				path = append(path, i)
			}
		}
	}
	return nil
}

// CheckTransform refuses a loop by way of the stream's own subject transform.
func (s Source) CheckTransform(from, to string) error {
	if from != to && names.Overlap(s.Targets(), cmp.Or(from, ">")) && names.Overlap(names.Transformed(to), s.Filter) {
		return fmt.Errorf("it would loop, since the stream's subject transform turns %s into %s; choose another target", from, to)
	}
	return nil
}
