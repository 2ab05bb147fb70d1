// Package source parses and checks the values of --source. A source is a user's stream whose
// messages the server copies into the log, so that they are delivered later. The package does no I/O.
package source

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	maxSources = 64
	// maxTextBytes is the length limit of one source. It has room for the longest filter and target.
	maxTextBytes = 2 << 10
	// maxFieldBytes is the length limit of an IDField.
	maxFieldBytes = 256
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
	MaxWait   time.Duration `json:"max_wait,omitempty"`
}

// String returns STREAM:FILTER=TARGET, without the options.
func (s Source) String() string { return s.Stream + ":" + s.Filter + "=" + s.Target }

// Whole returns the source with its options, in the form that Parse reads.
func (s Source) Whole() string {
	text := s.String()
	if s.Cancel {
		text += " cancel"
	}
	if s.Hold > 0 {
		text += " hold=" + s.Hold.String()
	}
	if s.Delay > 0 {
		text += " delay=" + s.Delay.String()
	}
	if s.MaxWait > 0 {
		text += " max-wait=" + s.MaxWait.String()
	}
	if s.IDHeader != "" {
		text += " id-header=" + s.IDHeader
	}
	if s.IDField != "" {
		text += " id-field=" + s.IDField
	}
	if s.FromFirst {
		text += " start=first"
	}
	return text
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
