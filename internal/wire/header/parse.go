package header

import (
	"math"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Limits on what one message may carry.
const (
	// MaxNameBytes is the greatest length of an ID or a tag.
	MaxNameBytes = 256
	// MaxTags is the most tags that a message may have.
	MaxTags = 8
)

// Mode is the value of Delayer-Delivery. Its numbers are stored.
type Mode uint8

// The ways to deliver a message.
const (
	Auto   Mode = iota // as Stream if a stream covers the subject, and otherwise as Core
	Stream             // wait for a stream's acknowledgement
	Core               // publish to core subscribers
	Reply              // publish to core subscribers, again and again until one of them replies
)

var modeNames = []string{"auto", "stream", "core", "reply"}

// String returns the mode as Delayer-Delivery spells it.
func (m Mode) String() string { return modeNames[m] }

// Command is what one message's headers ask for.
type Command struct {
	CancelIDs  []string
	CancelTags []string
	// Hold is how long the cancels also catch later messages.
	Hold time.Duration

	// Due is the due time of the message itself, or of the message that Move names. It is zero if the
	// message only cancels.
	Due time.Time
	// Zoned is set if Due depends on the time zone database.
	Zoned bool
	// Move is the ID of an earlier message to move to Due.
	Move string
	// Jitter is the most that is added to the due time.
	Jitter time.Duration
	// Recurrence is set for a series. Due is then the time of its first run.
	Recurrence *Recurrence

	ID   string
	Tags []string
	// Keep is set by Delayer-If-Exists: keep.
	Keep bool
	// MaxWait is the most that the due time may lie after the first of the replaced messages was stored. Zero
	// means no limit.
	MaxWait time.Duration
	// Expires is how long after its due time the message may still leave. Zero means no limit.
	Expires time.Duration
	Mode    Mode

	// RetryOf is set for a retry. ID may then be a default ID.
	RetryOf *Failure
	// MaxAttempts is zero if a retry's attempts have no limit.
	MaxAttempts uint32
	// Beside is set if the message neither replaces the pending messages with its ID, nor gives way to them.
	Beside bool

	// Ask is the address of a request that waits for the result.
	Ask string
	// Imported is set if the message comes from an export.
	Imported *Imported
	// Warning says where a time may not mean what its writer thinks. It is usually empty, and nothing that is
	// stored may depend on it.
	Warning string
}

// Schedules reports whether the command schedules the message that carries it.
func (c *Command) Schedules() bool { return !c.Due.IsZero() && c.Move == "" }

// Parse reads the headers of a message that the broker stored at now. If it returns an error, the
// command still holds whatever could be read. That includes the cancels, which apply regardless.
func Parse(h map[string][]string, hasBody bool, now time.Time) (Command, *problem.Error) {
	return ParseWithZones(h, hasBody, now, LoadZone)
}

// ParseWithZones is like Parse, but finds time zones with loadZone.
func ParseWithZones(h map[string][]string, hasBody bool, now time.Time, loadZone ZoneLoader) (Command, *problem.Error) {
	return parseWith(timeReader{level: level.Current, now: now, loadZone: loadZone}, h, hasBody)
}

// ParseAtLevel is like ParseWithZones, for an entry of the log. It goes by the grammar of the given format level,
// and does not compare a time's offset with its zone.
func ParseAtLevel(
	inForce level.Level, h map[string][]string, hasBody bool, now time.Time, loadZone ZoneLoader,
) (Command, *problem.Error) {
	return parseWith(timeReader{level: inForce, now: now, loadZone: loadZone, forLog: true}, h, hasBody)
}

func parseWith(times timeReader, h map[string][]string, hasBody bool) (Command, *problem.Error) {
	p := parser{level: times.level, times: times}
	p.collect(h)
	c := p.command()
	if p.has(Retry) {
		p.readRetry(&c, h)
	} else {
		p.checkNoRetry()
	}
	p.checkCombination(&c, hasBody)
	c.Warning = p.warning
	return c, p.err
}

// command reads each header. Only the first error is kept, so the order here decides which of several
// mistakes a publisher is told about. Read a new header after the existing ones.
func (p *parser) command() (c Command) {
	c.Ask = p.single(Ask)
	c.CancelIDs = p.cancelIDs()
	c.CancelTags = p.cancelTags()
	c.Hold = p.duration(Hold)
	c.ID = p.id()
	if p.has(Move) {
		c.Move = p.checkName(Move, p.single(Move), problem.BadID)
	}
	c.Tags = p.tags()
	c.Keep = p.choice(IfExists, problem.NotIfExists, "replace", "keep") == 1
	c.Mode = p.mode()
	c.Expires = p.expires()
	c.Jitter = p.duration(Jitter)
	c.Imported = p.imported(c.ID)
	if c.Imported != nil {
		c.RetryOf = c.Imported.RetryOf
	}
	p.times.zone = p.zone()
	c.Due, c.Zoned = p.due()
	if p.has(Cron) {
		p.readSeries(&c)
	}
	c.MaxWait = p.maxWait(c.ID)
	p.checkTargetHeaders()
	return c
}

func (p *parser) cancelIDs() []string {
	var ids []string
	for _, value := range p.all(Cancel) {
		if id := p.checkName(Cancel, value, problem.BadID); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func (p *parser) cancelTags() []string {
	tags := p.tagList(CancelTag, math.MaxInt)
	if p.has(CancelTag) && len(tags) == 0 {
		p.fail(problem.BadTags, CancelTag, "", problem.EmptyTag)
	}
	return tags
}

// id reads Delayer-Id. An ID that begins with # is ignored: it is the default ID of an earlier
// delivery that is being published again.
func (p *parser) id() string {
	id := p.single(ID)
	if !p.has(ID) || strings.HasPrefix(id, "#") {
		return ""
	}
	return p.checkName(ID, id, problem.BadID)
}

func (p *parser) tags() []string {
	tags := p.tagList(Tags, MaxTags)
	if len(tags) > MaxTags {
		p.fail(problem.BadTags, Tags, strings.Join(tags, ","), problem.TooManyTags)
	}
	return tags
}

func (p *parser) mode() Mode {
	options := modeNames
	if !p.level.HasReplyDelivery() {
		options = modeNames[:Reply]
	}
	return Mode(p.choice(Delivery, problem.NotDelivery, options...))
}

func (p *parser) expires() time.Duration {
	expires := p.duration(Expires)
	if p.has(Expires) && expires == 0 {
		p.fail(problem.BadDuration, Expires, p.single(Expires), problem.ExpiresAtOnce)
	}
	return expires
}

// maxWait reads Delayer-Max-Wait, for a message with the given ID.
func (p *parser) maxWait(id string) time.Duration {
	if !p.has(MaxWait) {
		return 0
	}
	maxWait := p.duration(MaxWait)
	switch {
	case maxWait == 0:
		p.fail(problem.BadDuration, MaxWait, p.single(MaxWait), problem.NoWait)
	case p.has(Cron):
		p.fail(problem.Conflict, MaxWait, p.single(MaxWait), problem.MaxWaitWithCron)
	case id == "" && !p.has(Move):
		p.fail(problem.Conflict, MaxWait, p.single(MaxWait), problem.MaxWaitNeedsID)
	}
	return maxWait
}

// zone reads Delayer-Time-Zone. It returns nil if that is missing or bad.
func (p *parser) zone() *time.Location {
	if !p.has(TimeZone) {
		return nil
	}
	name := p.single(TimeZone)
	zone, err := p.times.findZone(name)
	if err != nil {
		p.failWith(problem.BadZone, TimeZone, name, err)
	}
	return zone
}

// due reads Delayer-In or Delayer-At. It returns the zero time if neither is given. zoned is set if the
// result depends on the time zone database.
func (p *parser) due() (due time.Time, zoned bool) {
	switch {
	case p.has(In) && p.has(At):
		p.fail(problem.Conflict, In, p.single(In), problem.InWithAt, p.single(At))
	case p.has(In):
		return p.times.now.Add(p.duration(In)), false
	case p.has(At):
		return p.instant(At)
	}
	return time.Time{}, false
}

// instant reads a header as a time. It returns the zero time if the header is missing or bad.
func (p *parser) instant(name string) (t time.Time, zoned bool) {
	if !p.has(name) {
		return time.Time{}, false
	}
	value := p.single(name)
	p.times.doubt = nil
	t, zoned, err := p.times.parse(value)
	if err != nil {
		p.failWith(problem.BadTime, name, value, err)
		return time.Time{}, false
	}
	if p.times.doubt != nil && p.warning == "" {
		p.warning = name + " is read as " + t.UTC().Format(time.RFC3339) + ", but " + p.times.doubt.Error()
	}
	return t, zoned
}

// checkCombination refuses headers that make no sense together, or without another.
func (p *parser) checkCombination(c *Command, hasBody bool) {
	cancels := p.has(Cancel) || p.has(CancelTag)
	if p.has(Hold) && !cancels {
		p.fail(problem.Conflict, Hold, p.single(Hold), problem.NeedsCancel)
	}
	for _, name := range [...]string{Missed, Until, Count} {
		if p.has(name) && !p.has(Cron) {
			p.fail(problem.Conflict, name, p.single(name), problem.NeedsCron)
		}
	}

	timed := p.has(In) || p.has(At) || p.has(Cron) || p.has(Retry)
	describing := p.describingHeader(c)
	// A cancel that has a body, and describes it, is a schedule that lacks its due time.
	onlyCancels := cancels && (!hasBody || describing == "")
	switch {
	case p.has(Move) && !timed:
		p.fail(problem.NoSchedule, Move, c.Move, problem.MoveNeedsTime)
	case p.has(Move) && describing != "":
		p.fail(problem.Conflict, describing, p.all(describing)[0], problem.NotWithMove)
	case !timed && !onlyCancels && p.err == nil:
		p.err = problem.Refuse(problem.NoSchedule, problem.NoDueTime)
	}
}

// describingHeader returns the name of a header that describes a new message, or "" if none is given.
func (p *parser) describingHeader(c *Command) string {
	if c.ID != "" && c.ID != c.Move {
		return ID
	}
	for _, name := range [...]string{Cron, Delivery, Expires, IfExists, Tags, MaxWait, TargetRollup, TargetTTL, TargetIncr} {
		// A cancel or a move may be made from a delivery's headers, which have its tags.
		isCopied := name == Tags && p.has(Due) && p.level.DeliversTags()
		if p.has(name) && !isCopied {
			return name
		}
	}
	return ""
}
