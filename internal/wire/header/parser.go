package header

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// parser keeps the first error and reads on.
type parser struct {
	// The first count of these are the headers that are given. A message has few.
	names  [len(inputs)]string
	values [len(inputs)][]string
	count  int
	// merged is set for those that came in several spellings.
	merged   [len(inputs)]bool
	err      *problem.Error
	loadZone ZoneLoader
}

func (p *parser) collect(h map[string][]string) {
	var unknown, unpublishable string
	publishable := true
	for name, values := range h {
		if !IsOwn(name) {
			if !IsPublishable(name) {
				unpublishable, publishable = max(unpublishable, name), false
			}
			continue
		}
		name = strings.TrimSpace(name)
		if input := indexFold(inputs[:], name); input >= 0 {
			p.add(inputs[input], values)
		} else if !strings.EqualFold(name, Due) && !IsError(name) {
			unknown = max(unknown, name)
		}
	}
	for i, merged := range p.merged[:p.count] {
		if merged {
			slices.Sort(p.values[i]) // so that the order of a map cannot reach the partition's state
		}
	}
	if unknown != "" {
		p.err = unknownHeader(unknown)
	} else if !publishable {
		p.fail(problem.BadHeader, "header name", unpublishable, "it cannot be passed on; use letters, digits, - and _")
	}
}

func (p *parser) fail(code, name, value, why string) {
	if p.err == nil {
		p.err = problem.New(code, "%s %s: %s", name, problem.Quote(value), why)
	}
}

func (p *parser) add(name string, values []string) {
	if i := slices.Index(p.names[:p.count], name); i >= 0 {
		if !p.merged[i] {
			p.values[i], p.merged[i] = slices.Clone(p.values[i]), true
		}
		p.values[i] = append(p.values[i], values...)
		return
	}
	p.names[p.count], p.values[p.count], p.count = name, values, p.count+1
}

func (p *parser) all(name string) []string {
	for i, given := range p.names[:p.count] {
		if given == name {
			return p.values[i]
		}
	}
	return nil
}

func (p *parser) has(name string) bool { return len(p.all(name)) > 0 }

func (p *parser) single(name string) string {
	values := p.all(name)
	if len(values) == 0 {
		return ""
	}
	first := Trim(values[0])
	for _, other := range values[1:] {
		if Trim(other) != first {
			p.fail(problem.Conflict, name, first, "given again as "+problem.Quote(other)+"; give it once")
			break
		}
	}
	return first
}

// name checks an ID or a tag, and returns "" for a bad one.
func (p *parser) name(name, value, code string) string {
	switch value = Trim(value); {
	case value == "":
		p.fail(code, name, value, "empty; give an ID")
	case len(value) > MaxNameBytes:
		p.fail(code, name, value, "longer than 256 bytes; use a shorter one, or a hash of it")
	case !utf8.ValidString(value) || strings.ContainsAny(value, "\r\n"):
		p.fail(code, name, value, "use UTF-8 text on one line")
	default:
		return value
	}
	return ""
}

// tags stops at the first that is over the limit.
func (p *parser) tags(name string, limit int) []string {
	var tags []string
	var seen map[string]bool
	for _, list := range p.all(name) {
		for tag := range strings.SplitSeq(list, ",") {
			if Trim(tag) == "" {
				continue
			}
			if tag = p.name(name, tag, problem.BadTags); tag == "" || seen[tag] {
				continue
			}
			if seen == nil {
				seen = map[string]bool{}
			}
			seen[tag] = true
			if tags = append(tags, tag); len(tags) > limit {
				return tags
			}
		}
	}
	return tags
}

func (p *parser) duration(name string) time.Duration {
	if !p.has(name) {
		return 0
	}
	value := p.single(name)
	d, err := ParseDuration(value)
	if err != nil {
		p.fail(problem.BadDuration, name, value, err.Error())
	}
	return d
}

// choice returns the index of the header's value among the options. The first is the default.
func (p *parser) choice(name string, options ...string) int {
	if !p.has(name) {
		return 0
	}
	value := p.single(name)
	index := indexFold(options, value)
	if index < 0 {
		p.fail(problem.BadValue, name, value, "use one of "+strings.Join(options, ", "))
	}
	return max(index, 0)
}

// synonyms are what people guess that spelling alone would not lead back from.
var synonyms = map[string]string{"delay": In, "after": In, "time": At, "when": At, "ttl": Expires, "tz": TimeZone, "zone": TimeZone, "every": Cron, "repeat": Cron}

func unknownHeader(name string) *problem.Error {
	word := strings.ToLower(problem.Clip(name, 64)[len(ownPrefix):])
	nearest, known := synonyms[word]
	if !known {
		var words []string
		for _, input := range inputs[:slices.Index(inputs[:], Ask)] {
			words = append(words, strings.ToLower(input[len(ownPrefix):]))
		}
		nearest = inputs[slices.Index(words, problem.Nearest(word, words))]
	}
	return problem.New(problem.UnknownHeader, "unknown header %s: remove it, or use the nearest known one, %s", problem.Quote(name), nearest)
}
