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

// Scope is what decides which targets a deployment delivers to.
type Scope struct {
	Names names.Deployment
	// Subjects and AllowTargets are the values of --subjects and --allow-targets.
	Subjects, AllowTargets []string
}

// Check finds the mistakes in a list of sources that can be found without asking the server.
func Check(sources []Source, scope Scope) error {
	if len(sources) > maxSources {
		return fmt.Errorf("there are %d sources; use at most %d", len(sources), maxSources)
	}
	for i, s := range sources {
		if err := checkOne(sources, i, scope); err != nil {
			return fmt.Errorf("source %s: %w", problem.Quote(s.String()), err)
		}
	}
	return nil
}

func checkOne(sources []Source, i int, scope Scope) error {
	s := sources[i]
	if err := s.checkFields(scope.Names); err != nil {
		return err
	}
	if err := s.checkOptions(); err != nil {
		return err
	}
	if err := s.checkTargets(scope); err != nil {
		return err
	}
	if err := s.checkOverlap(sources[:i]); err != nil {
		return err
	}
	return checkLoop(sources, i)
}

// checkFields checks the source's stream, filter and target.
func (s Source) checkFields(d names.Deployment) error {
	ownStreams := []string{
		d.LogStream(), d.DeadStream(), d.PagesStream(), d.IndexStream(),
		"KV_" + d.CancelBucket(), "KV_" + d.ControlBucket(),
	}
	targets := s.Targets()
	switch {
	case s.Stream == "" || strings.ContainsAny(s.Stream, ".*>/\\ \t"):
		return errors.New("name a stream, such as ORDERS")
	case slices.Contains(ownStreams, s.Stream):
		return errors.New("that stream is delayer's own, and would feed itself; name one of yours")
	case len(targets) > 1 && targets[0] == '>':
		return errors.New("the target begins with >; write = between the filter and the target, and not =>")
	case !names.IsPattern(s.Filter) || !names.IsPattern(targets) || strings.Contains(targets, "{{"):
		return errors.New("the filter and the target must be subjects or patterns, as in orders.later.>=orders.due.>")
	case names.HasTail(s.Filter) != names.HasTail(targets) || !s.usesOnlyFilterWildcards():
		return errors.New("the target must end in > if the filter does, and can have only wildcards that the filter has")
	case s.Filter == ">":
		return errors.New("the filter > matches every subject, so deliveries would loop back to it; " +
			"begin it with a word, as in orders.>")
	}
	return nil
}

// checkOptions checks the source's options, which a Go program sets without Parse.
func (s Source) checkOptions() error {
	if s.Delay < 0 {
		return fmt.Errorf("delay %s: use a delay above zero", s.Delay)
	}
	if s.IDHeader != "" && !header.IsPublishable(s.IDHeader) {
		return fmt.Errorf("id-header %s: write a header's name, with no colon, space or other separator",
			problem.Quote(s.IDHeader))
	}
	if s.Cancel && s.Delay > 0 {
		return errors.New("a source with cancel delivers nothing, so it takes no delay; remove the delay, " +
			"or use hold to make its cancels catch later messages too")
	}
	if _, err := header.ParseDuration(s.Hold.String()); err != nil {
		return fmt.Errorf("hold %s: %w", s.Hold, err)
	}
	if _, err := header.ParseDuration(s.MaxWait.String()); err != nil {
		return fmt.Errorf("max-wait %s: %w", s.MaxWait, err)
	}
	if s.Cancel && s.MaxWait > 0 {
		return errors.New("a source with cancel delivers nothing, so it takes no max-wait; remove that option")
	}
	if s.IDField == "" {
		return nil
	}
	path, err := parseFieldPath(s.IDField)
	if err != nil {
		return fmt.Errorf("id-field %s: %w", problem.Quote(s.IDField), err)
	}
	if path != s.IDField {
		return fmt.Errorf("id-field %s: write it as %s", problem.Quote(s.IDField), problem.Quote(path))
	}
	return nil
}

// usesOnlyFilterWildcards reports whether each wildcard of the target refers to a * of the filter.
func (s Source) usesOnlyFilterWildcards() bool {
	stars := 0
	for token := range strings.SplitSeq(s.Filter, ".") {
		if token == "*" {
			stars++
		}
	}
	for token := range strings.SplitSeq(s.Destination(), ".") {
		number, isWildcard := names.Wildcard(token)
		if isWildcard && (number < 1 || number > stars) {
			return false
		}
	}
	return true
}

// checkTargets refuses a source whose targets the deployment does not capture or deliver to.
func (s Source) checkTargets(scope Scope) error {
	targets := s.Targets()
	coversTargets := func(captured string) bool { return names.Covers(captured, targets) }
	if !slices.ContainsFunc(scope.Subjects, coversTargets) {
		return errors.New("--subjects leaves some of its targets out, so they could not be cancelled; add them there")
	}
	sample := strings.NewReplacer("*", "x", ">", "x").Replace(targets)
	if refusal := scope.Names.CheckTarget(sample); refusal != nil {
		return refusal
	}
	allowsSomeTarget := func(allowed string) bool { return names.Overlap(allowed, targets) }
	if len(scope.AllowTargets) > 0 && !slices.ContainsFunc(scope.AllowTargets, allowsSomeTarget) {
		return errors.New("--allow-targets leaves its targets out; add a pattern for them there")
	}
	return nil
}

// checkOverlap refuses a source that would copy some of the same messages as another source.
func (s Source) checkOverlap(others []Source) error {
	for _, other := range others {
		if other.Stream == s.Stream && names.Overlap(other.Filter, s.Filter) {
			return fmt.Errorf("its filter overlaps that of %s, and the log would drop the second copy of a message "+
				"with a Nats-Msg-Id; use filters that do not overlap", problem.Quote(other.String()))
		}
	}
	return nil
}

// checkLoop refuses a source whose deliveries would come back to it, directly or through other
// sources. It does a breadth-first search, in which one source leads to another if its targets
// overlap the other's filter. A source that cancels delivers nothing, so it leads to no other.
func checkLoop(sources []Source, start int) error {
	reached := []int{start}
	for next := 0; next < len(reached); next++ {
		from := sources[reached[next]]
		if from.Cancel {
			continue
		}
		targets := from.Targets()
		for i, s := range sources {
			if !names.Overlap(targets, s.Filter) {
				continue
			}
			if i == start {
				return fmt.Errorf("it would loop, since the deliveries to %s match its filter; "+
					"choose a target outside the filters", problem.Line(targets, 200))
			}
			if !slices.Contains(reached, i) {
				reached = append(reached, i)
			}
		}
	}
	return nil
}

// CheckTransform refuses a source whose deliveries would come back to it through its stream's own
// subject transform, which turns the pattern from into the destination to.
func (s Source) CheckTransform(from, to string) error {
	if s.Cancel || from == to {
		return nil
	}
	transformsDeliveries := names.Overlap(s.Targets(), cmp.Or(from, ">"))
	resultMatchesFilter := names.Overlap(names.Transformed(to), s.Filter)
	if transformsDeliveries && resultMatchesFilter {
		return fmt.Errorf("it would loop, since the stream's subject transform turns %s into %s; choose another target",
			from, to)
	}
	return nil
}
