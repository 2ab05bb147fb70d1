package header

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	minInterval  = 10 * time.Millisecond
	maxCronBytes = 256
	// maxSeriesIDBytes leaves room for the @ and the time that name a run.
	maxSeriesIDBytes = MaxNameBytes - 32
)

// MissedPolicy is the value of Delayer-Missed. Its numbers are stored.
type MissedPolicy uint8

// What becomes of the runs that could not leave in time.
const (
	RunOnce MissedPolicy = iota
	SkipMissed
	RunAll
)

var missedNames = []string{"once", "skip", "all"}

func (m MissedPolicy) String() string { return missedNames[m] }

// Recurrence is what makes a message a series.
type Recurrence struct {
	Cron string
	// Zone is empty if the runs do not rest on the time zone database.
	Zone   string
	Missed MissedPolicy
	// Until and Count are zero for no end.
	Until time.Time
	Count uint64
}

// ParseCron reads an expression, @every included. A nil zone is UTC.
func ParseCron(value string, zone *time.Location) (*cron.Schedule, error) {
	if len(value) > maxCronBytes {
		return nil, errors.New("longer than 256 bytes; use ranges and steps")
	}
	text := tidyCron(value)
	if !hasPrefixFold(text, "@every") {
		return cron.Parse(text, cmp.Or(zone, time.UTC))
	}
	interval, err := ParseDuration(text[len("@every"):])
	if err == nil && interval < minInterval {
		err = errors.New("use an interval of 10ms or more")
	}
	if err != nil {
		return nil, err
	}
	return cron.Every(interval), nil
}

// tidyCron also takes off the quotes that a shell or a file needed.
func tidyCron(value string) string {
	return strings.ReplaceAll(tidy(strings.Trim(Trim(value), `"'`)), ", ", ",")
}

// recur takes the due time that the command has, if any, for the earliest of the first run.
func (p *parser) recur(c *Command, now time.Time, zone *time.Location) {
	value := p.single(Cron)
	r := &Recurrence{Missed: MissedPolicy(p.choice(Missed, missedNames...))}
	schedule, err := ParseCron(value, zone)
	switch {
	case err != nil:
		p.fail(problem.BadCron, Cron, value, problem.Line(err.Error(), 300))
		return
	case p.has(Move):
		return
	case c.ID == "":
		p.fail(problem.BadID, Cron, value, "a series needs a name by which to replace and cancel it; add "+ID)
	case len(c.ID) > maxSeriesIDBytes:
		p.fail(problem.BadID, ID, c.ID, "longer than 224 bytes, which leaves no room for a run's time; use a shorter one")
	}
	if r.Cron = tidyCron(value); p.has(Count) {
		if r.Count, err = parseWhole(strings.TrimPrefix(p.single(Count), "+")); err != nil || r.Count == 0 {
			p.fail(problem.BadValue, Count, p.single(Count), "use a whole number from 1, in digits alone")
		}
	}
	if p.has(Until) {
		if r.Until, _, err = parseTime(p.single(Until), zone, now, p.loadZone); err != nil {
			p.fail(problem.BadTime, Until, p.single(Until), err.Error())
		}
	}
	if zone != nil && zone.String() != "UTC" && schedule.Interval() == 0 {
		r.Zone, c.Zoned = zone.String(), true
	}

	if c.Recurrence = r; c.Imported != nil && c.Imported.Run != 0 {
		p.resume(c)
		return
	}

	// A start that has passed only sets the phase, so that publishing a series again repeats no run.
	after, phase := now, now
	if !c.Due.IsZero() {
		after, phase = latest(c.Due, now).Add(-time.Nanosecond), c.Due.Add(-schedule.Interval())
	}
	switch c.Due = schedule.Next(after, phase); {
	case c.Due.IsZero():
		p.fail(problem.BadCron, Cron, value, "it has no run left; check it against the zone's clock changes, and its start")
	case !r.Until.IsZero() && c.Due.After(r.Until):
		p.fail(problem.BadTime, Until, p.single(Until), "it is before the first run, at "+c.Due.UTC().Format(time.RFC3339)+"; use a later time")
	}
}

// parseWhole checks the size first, since strconv copies what it refuses.
func parseWhole(text string) (uint64, error) {
	if len(text) > maxValueBytes {
		return 0, errValueSize
	}
	return strconv.ParseUint(text, 10, 63)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// MaxRuns is the most that NextRuns gives.
const MaxRuns = 1000

// NextRuns previews an expression, in its zone's time. An empty zone is UTC.
func NextRuns(expression, zoneName string, after time.Time, count int) (runs []time.Time, _ *problem.Error) {
	zone, refusal := zoneGiven(cmp.Or(Trim(zoneName), "UTC"))
	if refusal != nil {
		return nil, refusal
	}
	schedule, err := ParseCron(expression, zone)
	if err != nil {
		return nil, problem.New(problem.BadCron, "cron %s: %s", problem.Quote(expression), problem.Line(err.Error(), 300))
	}
	if count < 1 || count > MaxRuns {
		return nil, problem.New(problem.BadValue, "a count of %d runs is out of range; use 1 to %d", count, MaxRuns)
	}
	for next := schedule.Next(after, after); !next.IsZero() && len(runs) < count; next = schedule.Next(next, after) {
		runs = append(runs, next.In(zone))
	}
	return runs, nil
}
