package header

import (
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/problem"
)

// Limits on what one message may carry.
const (
	MaxNameBytes = 256 // an ID or a tag
	MaxTags      = 8
)

// Mode is the value of Delayer-Delivery.
type Mode uint8

// The ways to deliver.
const (
	Auto Mode = iota
	Stream
	Core
)

// Command is what one message's headers ask for.
type Command struct {
	CancelIDs  []string
	CancelTags []string
	Hold       time.Duration

	// Due is zero if the message only cancels. With Move empty, it schedules the message itself.
	Due   time.Time
	Zoned bool // Due rests on the time zone database
	Move  string
	// Jitter is the most that is added to the due time.
	Jitter time.Duration
	// Recurrence is set for a series, whose first run is Due.
	Recurrence *Recurrence

	ID      string
	Tags    []string
	Keep    bool
	Expires time.Duration // zero for never
	Mode    Mode

	Ask      string
	Imported *Imported
}

// Schedules reports whether the command schedules the message that carries it.
func (c *Command) Schedules() bool { return !c.Due.IsZero() && c.Move == "" }

// Parse reads the headers of a message that the broker stored at now. With an error the command
// still holds the cancels, which apply regardless, and whatever else was readable.
func Parse(h map[string][]string, hasBody bool, now time.Time) (Command, *problem.Error) {
	var p parser
	p.collect(h)

	c := Command{Ask: p.single(Ask)}
	for _, id := range p.all(Cancel) {
		if id = p.name(Cancel, id, problem.BadID); id != "" {
			c.CancelIDs = append(c.CancelIDs, id)
		}
	}
	c.CancelTags = p.tags(CancelTag, math.MaxInt)
	if p.has(CancelTag) && len(c.CancelTags) == 0 {
		p.fail(problem.BadTags, CancelTag, "", "empty; name the tag to cancel")
	}
	c.Hold = p.duration(Hold)

	// A # ID is the default one of an earlier delivery that is being published again.
	if id := p.single(ID); p.has(ID) && !strings.HasPrefix(id, "#") {
		c.ID = p.name(ID, id, problem.BadID)
	}
	if p.has(Move) {
		c.Move = p.name(Move, p.single(Move), problem.BadID)
	}
	if c.Tags = p.tags(Tags, MaxTags); len(c.Tags) > MaxTags {
		p.fail(problem.BadTags, Tags, strings.Join(c.Tags, ","), "more than 8 tags; use fewer")
	}
	c.Keep = p.choice(IfExists, "replace", "keep") == 1
	c.Mode = Mode(p.choice(Delivery, "auto", "stream", "core"))
	if c.Expires = p.duration(Expires); p.has(Expires) && c.Expires == 0 {
		p.fail(problem.BadDuration, Expires, p.single(Expires), "every message would expire; use a longer duration, or leave the header out")
	}
	c.Jitter = p.duration(Jitter)
	c.Imported = p.imported(c.ID)
	zone := p.zone()
	if c.Due, c.Zoned = p.due(now, zone); p.has(Cron) {
		p.recur(&c, now, zone)
	}
	p.checkCombination(&c, hasBody)
	return c, p.err
}

// parser keeps the first error and reads on.
type parser struct {
	// The first count of these are the headers that are given. A message has few.
	names  [len(inputs)]string
	values [len(inputs)][]string
	count  int
	// merged is set for those that came in several spellings.
	merged [len(inputs)]bool
	err    *problem.Error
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

func (p *parser) zone() *time.Location {
	if !p.has(TimeZone) {
		return nil
	}
	zone, err := LoadZone(p.single(TimeZone))
	if err != nil {
		p.fail(problem.BadZone, TimeZone, p.single(TimeZone), err.Error())
	}
	return zone
}

func (p *parser) due(now time.Time, zone *time.Location) (due time.Time, zoned bool) {
	var err error
	switch {
	case p.has(In) && p.has(At):
		p.fail(problem.Conflict, In, p.single(In), "given with "+At+" "+problem.Quote(p.single(At))+"; keep one of them")
	case p.has(In):
		due = now.Add(p.duration(In))
	case p.has(At):
		if due, zoned, err = parseTime(p.single(At), zone, now); err != nil {
			p.fail(problem.BadTime, At, p.single(At), err.Error())
			return time.Time{}, false
		}
	}
	return due, zoned
}

func (p *parser) checkCombination(c *Command, hasBody bool) {
	cancels, timed := p.has(Cancel) || p.has(CancelTag), p.has(In) || p.has(At) || p.has(Cron)
	if p.has(Hold) && !cancels {
		p.fail(problem.Conflict, Hold, p.single(Hold), "it only goes with a cancel; add "+Cancel+" or "+CancelTag+", or remove it")
	}
	for _, name := range [...]string{Missed, Until, Count} {
		if p.has(name) && !p.has(Cron) {
			p.fail(problem.Conflict, name, p.single(name), "it only goes with a recurrence; add "+Cron+", or remove it")
		}
	}
	described := ""
	for _, name := range [...]string{Tags, IfExists, Expires, Delivery, Cron} {
		if p.has(name) {
			described = name
		}
	}
	if c.ID != "" && c.ID != c.Move {
		described = ID
	}
	switch {
	case p.has(Move) && !timed:
		p.fail(problem.NoSchedule, Move, c.Move, "no new due time; add "+In+" or "+At)
	case p.has(Move) && described != "":
		p.fail(problem.Conflict, described, p.all(described)[0], "a move changes only the due time; remove this header, or publish the ID again without "+Move)
	// A cancel with a body and a description is a schedule that lacks its time.
	case !timed && (!cancels || hasBody && described != "") && p.err == nil:
		p.err = problem.New(problem.NoSchedule, "no schedule header: add %s, such as 15m, or %s, such as 2027-03-04T15:00:00Z", In, At)
	}
}
