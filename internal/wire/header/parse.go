package header

import (
	"math"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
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
	return ParseWithZones(h, hasBody, now, LoadZone)
}

// ZoneLoader finds a time zone by the name that a publisher wrote.
type ZoneLoader func(name string) (*time.Location, error)

// ParseWithZones is Parse with the time zones that loadZone finds.
func ParseWithZones(h map[string][]string, hasBody bool, now time.Time, loadZone ZoneLoader) (Command, *problem.Error) {
	p := parser{loadZone: loadZone}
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

func (p *parser) zone() *time.Location {
	if !p.has(TimeZone) {
		return nil
	}
	zone, err := p.loadZone(p.single(TimeZone))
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
		if due, zoned, err = parseTime(p.single(At), zone, now, p.loadZone); err != nil {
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
