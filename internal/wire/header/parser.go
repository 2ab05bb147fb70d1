package header

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// parser holds one message's Delayer- headers while they are read. Call collect first. The other
// methods read a header each. After an error they go on reading, and only the first error is kept.
//
// The result must not depend on the order in which a map yields the headers, or two instances could
// read the same message differently.
type parser struct {
	// given[:count] are the headers that the message has. There are few, so they are searched in turn.
	given [maxParsedHeaders]givenHeader
	count int
	level level.Level
	times timeReader
	err   *problem.Error
	// warning is the first doubt about a value that was accepted.
	warning string
}

type givenHeader struct {
	// name is the header's name as the constants spell it.
	name   string
	values []string
	// merged is set if the message spelled the name in several ways.
	merged bool
}

// collect picks out the headers to read, and refuses those that are unknown or cannot be passed on.
func (p *parser) collect(h map[string][]string) {
	// Of several bad names, the greatest is reported.
	var unknown, unpublishable string
	allPublishable := true
	known := parsedHeaders
	if !p.level.HasLaterHeaders() {
		known = known[:len(known)-len(laterHeaders)]
	}
	for name, values := range h {
		if !IsOwn(name) {
			if !IsPublishable(name) {
				unpublishable = max(unpublishable, name)
				allPublishable = false
			}
			continue
		}
		name = strings.TrimSpace(name)
		if i := indexFold(known, name); i >= 0 {
			p.add(known[i], values)
		} else if !IsError(name) {
			unknown = max(unknown, name)
		}
	}
	for i := range p.count {
		if p.given[i].merged {
			slices.Sort(p.given[i].values)
		}
	}

	switch {
	case hasPrefixFold(unknown, targetPrefix) && p.level.HasLaterHeaders():
		p.err = problem.Refuse(problem.UnknownHeader, problem.NotForTarget, unknown)
	case unknown != "":
		p.err = problem.Refuse(problem.UnknownHeader, problem.HeaderUnknown, unknown)
	case !allPublishable:
		p.err = problem.Refuse(problem.BadHeader, problem.HeaderName, unpublishable)
	}
}

// add notes a header's values, after any that came under another spelling of its name.
func (p *parser) add(name string, values []string) {
	given := p.find(name)
	if given == nil {
		p.given[p.count] = givenHeader{name: name, values: values}
		p.count++
		return
	}
	if !given.merged {
		given.values = slices.Clone(given.values) // the original belongs to the caller
		given.merged = true
	}
	given.values = append(given.values, values...)
}

func (p *parser) find(name string) *givenHeader {
	for i := range p.count {
		if p.given[i].name == name {
			return &p.given[i]
		}
	}
	return nil
}

// fail refuses the message because of a header's value, unless it has been refused already.
func (p *parser) fail(code, name, value string, reason problem.Reason, details ...string) {
	p.failWith(code, name, value, problem.Because(reason, details...))
}

// failWith is like fail, for the error of the function that read the value.
func (p *parser) failWith(code, name, value string, cause error) {
	if p.err == nil {
		p.err = problem.RefuseValue(code, name, value, cause)
	}
}

// all returns every value of a header, untrimmed.
func (p *parser) all(name string) []string {
	if given := p.find(name); given != nil {
		return given.values
	}
	return nil
}

func (p *parser) has(name string) bool { return len(p.all(name)) > 0 }

// single returns a header's value, trimmed, or "" if the header is missing. The header may be repeated
// only with the same value.
func (p *parser) single(name string) string {
	values := p.all(name)
	if len(values) == 0 {
		return ""
	}
	first := Trim(values[0])
	for _, other := range values[1:] {
		if Trim(other) != first {
			p.fail(problem.Conflict, name, first, problem.GivenTwice, other)
			break
		}
	}
	return first
}

// checkName returns an ID or a tag, trimmed. If it is bad, checkName fails with the given code and
// returns "".
func (p *parser) checkName(header, value, code string) string {
	value = Trim(value)
	switch {
	case value == "":
		p.fail(code, header, value, problem.EmptyID)
	case len(value) > MaxNameBytes:
		p.fail(code, header, value, problem.NameTooLong)
	case !utf8.ValidString(value) || strings.ContainsAny(value, "\r\n"):
		p.fail(code, header, value, problem.NameNotText)
	default:
		return value
	}
	return ""
}

// tagList returns the distinct tags in a header's comma-separated values. It stops as soon as it has
// one more than limit.
func (p *parser) tagList(name string, limit int) []string {
	var tags []string
	var seen map[string]bool
	for _, list := range p.all(name) {
		for item := range strings.SplitSeq(list, ",") {
			if Trim(item) == "" {
				continue
			}
			tag := p.checkName(name, item, problem.BadTags)
			if tag == "" || seen[tag] {
				continue
			}
			if seen == nil {
				seen = map[string]bool{}
			}
			seen[tag] = true
			tags = append(tags, tag)
			if len(tags) > limit {
				return tags
			}
		}
	}
	return tags
}

// duration reads a header as a duration. It returns zero if the header is missing or bad.
func (p *parser) duration(name string) time.Duration {
	if !p.has(name) {
		return 0
	}
	value := p.single(name)
	d, err := parseDurationAt(p.level, value)
	if err != nil {
		p.failWith(problem.BadDuration, name, value, err)
	}
	return d
}

// choice returns the position of a header's value among the options. The first option is the default.
// Any other value is refused for the given reason.
func (p *parser) choice(name string, reason problem.Reason, options ...string) int {
	if !p.has(name) {
		return 0
	}
	value := p.single(name)
	i := indexFold(options, value)
	if i < 0 {
		p.fail(problem.BadValue, name, value, reason)
		return 0
	}
	return i
}
