// Package source parses and checks the values of --source. A source is a user's stream whose
// messages the server copies into the log, so that they are delivered later. The package does no I/O.
package source

import (
	"errors"
	"fmt"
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
	// maxTextBytes is the length limit of one source. It has room for the longest filter and target.
	maxTextBytes = 2 << 10
)

// Source maps the messages of a stream that match Filter to Target. It has the same fields as
// sidecar.Source, which documents them. Its JSON is stored, so the field names must not change.
type Source struct {
	Stream    string        `json:"stream"`
	Filter    string        `json:"filter"`
	Target    string        `json:"target"`
	Delay     time.Duration `json:"delay,omitempty"`
	IDHeader  string        `json:"id_header,omitempty"`
	FromFirst bool          `json:"from_first,omitempty"`
	IDField   string        `json:"id_field,omitempty"`
	Cancel    bool          `json:"cancel,omitempty"`
	Hold      time.Duration `json:"hold,omitempty"`
}

// String returns STREAM:FILTER=TARGET, without the options.
func (s Source) String() string { return s.Stream + ":" + s.Filter + "=" + s.Target }

// Whole returns the source with its options, in the form that Parse reads.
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

// Options lists the keys that may follow STREAM:FILTER=TARGET.
var Options = []string{"delay", "id_header", "start"}

var (
	// mappingSyntax splits a source into the stream, the filter, and the target with its options.
	mappingSyntax = regexp.MustCompile(`^([^\s:]+)\s*:\s*([^\s=]+)\s*=\s*(\S.*)$`)
	// optionKey matches a separator, an option's key and the equals sign.
	optionKey = regexp.MustCompile(`[\s,;]+([A-Za-z_-]+)\s*=\s*`)
)

// Parse reads STREAM:FILTER=TARGET, followed by options such as delay=15m.
func Parse(text string) (Source, error) {
	if len(text) > maxTextBytes {
		return Source{}, fmt.Errorf("it has %d bytes; use at most %d", len(text), maxTextBytes)
	}
	parts := mappingSyntax.FindStringSubmatch(header.Trim(text))
	if parts == nil {
		return Source{}, errors.New("write STREAM:FILTER=TARGET, as in 'ORDERS:orders.later.>=orders.due.> delay=15m'")
	}
	// Splitting at the options' keys leaves the target, followed by the value of each option.
	values := optionKey.Split(parts[3], -1)
	s := Source{Stream: parts[1], Filter: parts[2], Target: header.Trim(values[0])}
	for i, match := range optionKey.FindAllStringSubmatch(parts[3], -1) {
		key := match[1]
		value := values[i+1]
		if err := s.Set(key, value); err != nil {
			return s, fmt.Errorf("%s %s: %w", problem.Clip(key, 40), problem.Quote(value), err)
		}
	}
	return s, nil
}

// Set sets one of the Options. The key may be in any case, and may have - in place of _.
func (s *Source) Set(key, value string) error {
	key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
	value = header.Trim(value)
	switch key {
	case "delay":
		delay, err := header.ParseDuration(value)
		// A Delay of zero would mean that the source has no default delay.
		s.Delay = max(delay, time.Nanosecond)
		return err
	case "id_header":
		s.IDHeader = value
		return nil
	case "start":
		s.FromFirst = strings.EqualFold(value, "first")
		if !s.FromFirst && !strings.EqualFold(value, "new") {
			return errors.New("use new or first")
		}
		return nil
	}
	return fmt.Errorf("unknown option; the nearest is %s, of %s",
		problem.Nearest(key, Options), strings.Join(Options, ", "))
}

// Destination returns the target in the syntax of a subject transform. The first * becomes
// {{wildcard(1)}}, the second becomes {{wildcard(2)}}, and so on.
func (s Source) Destination() string {
	tokens := strings.Split(s.Target, ".")
	stars := 0
	for i, token := range tokens {
		if token == "*" {
			stars++
			tokens[i] = "{{wildcard(" + strconv.Itoa(stars) + ")}}"
		}
	}
	return strings.Join(tokens, ".")
}

// Targets returns a pattern that matches every subject the source delivers to.
func (s Source) Targets() string {
	tokens := strings.Split(s.Destination(), ".")
	for i, token := range tokens {
		if _, isWildcard := names.Wildcard(token); isWildcard {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
