// Package source describes a user's stream that feeds the log, and refuses a mapping that cannot work.
// It does no I/O.
package source

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
)

const (
	maxSources = 64
	// maxTextBytes has room for a filter and a target of the longest.
	maxTextBytes = 2 << 10
)

// Source is sidecar.Source. Its JSON is stored.
type Source struct {
	Stream    string        `json:"stream"`
	Filter    string        `json:"filter"`
	Target    string        `json:"target"`
	Delay     time.Duration `json:"delay,omitempty"`
	IDHeader  string        `json:"id_header,omitempty"`
	FromFirst bool          `json:"from_first,omitempty"`
}

func (s Source) String() string { return s.Stream + ":" + s.Filter + "=" + s.Target }

// Whole is the source as Parse reads it.
func (s Source) Whole() string {
	text := s.String()
	if s.Delay > 0 {
		text += " delay=" + s.Delay.String()
	}
	if s.IDHeader != "" {
		text += " id-header=" + s.IDHeader
	}
	if s.FromFirst {
		text += " start=first"
	}
	return text
}

// Options are the keys that may follow a mapping.
var Options = []string{"delay", "id_header", "start"}

var (
	option   = regexp.MustCompile(`[\s,;]+([A-Za-z_-]+)\s*=\s*`)
	mapping  = regexp.MustCompile(`^([^\s:]+)\s*:\s*([^\s=]+)\s*=\s*(\S.*)$`)
	wildcard = regexp.MustCompile(`^(?:{{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*}}|\$(\d+))$`)
)

// Parse reads STREAM:FILTER=TARGET, and then options such as delay=15m.
func Parse(text string) (s Source, _ error) {
	if len(text) > maxTextBytes {
		return s, fmt.Errorf("it has %d bytes; use at most %d", len(text), maxTextBytes)
	}
	parts := mapping.FindStringSubmatch(header.Trim(text))
	if parts == nil {
		return s, errors.New("write STREAM:FILTER=TARGET, as in 'ORDERS:orders.later.>=orders.due.> delay=15m'")
	}
	values := option.Split(parts[3], -1)
	s = Source{Stream: parts[1], Filter: parts[2], Target: header.Trim(values[0])}
	for i, found := range option.FindAllStringSubmatch(parts[3], -1) {
		if err := s.Set(found[1], values[i+1]); err != nil {
			return s, fmt.Errorf("%s %s: %w", problem.Clip(found[1], 40), problem.Quote(values[i+1]), err)
		}
	}
	return s, nil
}

// Set takes one of the Options.
func (s *Source) Set(key, value string) (err error) {
	switch key, value = strings.ReplaceAll(strings.ToLower(key), "-", "_"), header.Trim(value); key {
	case "delay":
		s.Delay, err = header.ParseDuration(value)
		s.Delay = max(s.Delay, time.Nanosecond) // zero is none
	case "id_header":
		s.IDHeader = value
	case "start":
		if s.FromFirst = strings.EqualFold(value, "first"); !s.FromFirst && !strings.EqualFold(value, "new") {
			err = errors.New("use new or first")
		}
	default:
		err = fmt.Errorf("unknown option; the nearest is %s, of %s", problem.Nearest(key, Options), strings.Join(Options, ", "))
	}
	return err
}

// Destination is the target as a subject transform writes it. Each * stands for the filter's next.
func (s Source) Destination() string {
	tokens, stars := strings.Split(s.Target, "."), 0
	for i, token := range tokens {
		if token == "*" {
			stars++
			tokens[i] = "{{wildcard(" + strconv.Itoa(stars) + ")}}"
		}
	}
	return strings.Join(tokens, ".")
}

// targets returns the pattern of all that it delivers to, and the highest wildcard of the filter that it uses.
func (s Source) targets() (pattern string, highest int) {
	tokens := strings.Split(s.Destination(), ".")
	for i, token := range tokens {
		if found := wildcard.FindStringSubmatch(token); found != nil {
			number, _ := strconv.Atoi(found[1] + found[2])
			tokens[i], highest = "*", max(highest, cmp.Or(number, math.MaxInt))
		}
	}
	return strings.Join(tokens, "."), highest
}

// Targets is the pattern of all that it delivers to.
func (s Source) Targets() string {
	pattern, _ := s.targets()
	return pattern
}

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
	stored := strings.Split(to, ".")
	for i, token := range stored {
		if strings.Contains(token, "{{") || wildcard.MatchString(token) {
			stored[i] = "*"
		}
	}
	if from != to && names.Overlap(s.Targets(), cmp.Or(from, ">")) && names.Overlap(strings.Join(stored, "."), s.Filter) {
		return fmt.Errorf("it would loop, since the stream's subject transform turns %s into %s; choose another target", from, to)
	}
	return nil
}
