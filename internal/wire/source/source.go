// Package source describes a user's stream that feeds the log, and refuses a mapping that cannot work.
// It does no I/O.
package source

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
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
	option  = regexp.MustCompile(`[\s,;]+([A-Za-z_-]+)\s*=\s*`)
	mapping = regexp.MustCompile(`^([^\s:]+)\s*:\s*([^\s=]+)\s*=\s*(\S.*)$`)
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
		if number, is := names.Wildcard(token); is {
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
