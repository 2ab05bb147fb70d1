// Package cron works out when a series runs next. It does no I/O and reads no clock.
//
// The library go-cron matches an expression against a wall-clock time, which is a date and a time of
// day with no zone. This package decides what happens when a zone's clocks change.
//
// There are two steps. [Translate] and [Check] read what a publisher wrote, and give the expression to
// store. [Parse] reads a stored expression, and never changes what one means.
package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	releasedOptions = gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
		gocron.DowOrDom | gocron.DomL | gocron.DowNth | gocron.DowLast

	// maxSearchYears covers the rarest days. Two fifth Mondays in February can be 40 years apart.
	maxSearchYears = 41
)

// grammar reads stored expressions. The current grammar reads all that the released one does, and alike.
type grammar struct {
	parser gocron.Parser
	hasW   bool
}

var (
	released = grammar{parser: gocron.MustNewParser(releasedOptions).WithMaxSearchYears(maxSearchYears)}
	current  = grammar{
		parser: gocron.MustNewParser(releasedOptions | gocron.DomW).WithMaxSearchYears(maxSearchYears),
		hasW:   true,
	}
)

var shorthands = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@hourly":   "0 * * * *",
}

var (
	// plainDashes replaces the en dashes and em dashes that an editor may have put in a range.
	plainDashes = strings.NewReplacer("\u2013", "-", "\u2014", "-")
	// longName matches the name of a weekday or a month. Its groups hold the first three letters, which
	// are all that go-cron accepts.
	longName = regexp.MustCompile(`(?i)\b(?:` +
		`(sun|mon|tue|wed|thu|fri|sat)(?:s|nes|r|rs|ur)?(?:day)?|` +
		`(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)` +
		`)\b`)
)

// lastRun is the latest time that a run may have. Not much later, a time would no longer fit in an
// int64 of nanoseconds.
var lastRun = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// Schedule is the set of instants at which a series runs. It is immutable, and safe for concurrent use.
type Schedule struct {
	// interval is set by Every. The other fields are then unused.
	interval time.Duration

	// wallClock matches wall-clock times, which are written as if in UTC.
	wallClock gocron.Schedule
	zone      *time.Location
	// wildcardHour is set if the hour is a wildcard. Such a schedule follows the hours that really pass:
	// it does not run at a time that a clock change skips, and runs twice at a time that repeats. A
	// schedule with a fixed hour runs once in both cases.
	wildcardHour bool
}

// Every returns a schedule that runs at a fixed interval, which must be above zero.
func Every(interval time.Duration) *Schedule { return &Schedule{interval: interval} }

// Parse reads a stored expression of 5 fields, or of 6 fields with the second first, or a shorthand such
// as @daily. The schedule follows the clocks of the given zone. An error is a [problem.ValueError].
func Parse(expression string, zone *time.Location) (*Schedule, error) {
	return current.parse(expression, zone)
}

// ParseReleased is like Parse, but accepts and refuses exactly what the first release did.
func ParseReleased(expression string, zone *time.Location) (*Schedule, error) {
	return released.parse(expression, zone)
}

func (g grammar) parse(expression string, zone *time.Location) (*Schedule, error) {
	if expanded, isShorthand := shorthands[strings.ToLower(expression)]; isShorthand {
		expression = expanded
	}
	words := strings.Fields(expression)
	f, hasFields := fieldsOf(words)
	switch {
	case strings.HasPrefix(expression, "@"):
		return nil, problem.Because(problem.CronShorthand)
	case strings.Contains(expression, "="):
		return nil, problem.Because(problem.CronHasZone)
	case !hasFields:
		return nil, problem.Because(problem.CronFieldCount, strconv.Itoa(len(words)))
	}

	wallClock, err := g.parseFields(f)
	if err != nil {
		return nil, g.blameField(f, err)
	}
	if wallClock.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, problem.Because(problem.CronNeverRuns)
	}
	return &Schedule{wallClock: wallClock, zone: zone, wildcardHour: beginsWithWildcard(f[hour])}, nil
}

func beginsWithWildcard(field string) bool { return field[0] == '*' || field[0] == '?' }

// parseFields passes the fields to go-cron, in the spelling that go-cron accepts.
func (g grammar) parseFields(f fields) (gocron.Schedule, error) {
	if before, ok := daysBeforeEnd(f); ok && g.hasW {
		f[day] = "*"
		everyDay, err := g.parseFields(f)
		return workdayNearEnd{everyDay: everyDay, before: before}, err
	}
	expression := plainDashes.Replace(strings.Join(f[:], " "))
	expression = longName.ReplaceAllString(expression, "$1$2")
	return g.parser.Parse("TZ=UTC " + expression)
}

// parseField parses one field, with wildcards in all the others.
func (g grammar) parseField(position int, field string) (gocron.Schedule, error) {
	f := fields{"*", "*", "*", "*", "*", "*"}
	f[position] = field
	return g.parseFields(f)
}

func (g grammar) isValidField(position int, field string) bool {
	_, err := g.parseField(position, field)
	return field != "" && err == nil
}

// stepPart matches the step of a range.
var stepPart = regexp.MustCompile(`/[^,]*`)

// blameField explains why go-cron refused an expression. It finds the first bad field by trying each
// one alone, so that the result does not depend on the library's wording.
func (g grammar) blameField(f fields, err error) *problem.ValueError {
	position := second
	for position < weekday && g.isValidField(position, f[position]) {
		position++
	}
	if g.isValidField(position, f[position]) {
		position = day // L-3W is valid only if the weekday is a wildcard
	}
	field := f[position]
	reason := problem.CronField
	if strings.Contains(field, "/") && g.isValidField(position, stepPart.ReplaceAllString(field, "")) {
		reason = problem.CronStep
	}
	cause := problem.Because(reason, strconv.Itoa(position), field)
	cause.LibraryText = libraryText(err)
	return cause
}

// libraryText returns go-cron's error as the first release quoted it. Format level 1 stores this text,
// so if a new go-cron words an error differently, this function must put the old words back.
func libraryText(err error) string {
	var notNumber *strconv.NumError
	if errors.As(err, &notNumber) {
		return fmt.Sprintf("%q is no number or name that its field takes", notNumber.Num)
	}
	return err.Error()
}

// Interval returns the interval of a schedule made by Every, and zero for any other schedule.
func (s *Schedule) Interval() time.Duration { return s.interval }

// Next returns the first run after the given time, or the zero time if there is none.
//
// A schedule made by Every runs a whole number of intervals after phase, which must not be later than
// after. Other schedules ignore phase.
func (s *Schedule) Next(after, phase time.Time) time.Time {
	var next time.Time
	if s.interval > 0 {
		sinceLastRun := after.Sub(phase) % s.interval
		next = after.Add(s.interval - sinceLastRun)
	} else {
		next = s.nextInZone(after)
	}
	if next.After(lastRun) {
		return time.Time{}
	}
	return next
}

// nextInZone returns the first run after the given time, or the zero time. It goes through the zone's
// periods one at a time. Within a period, the zone's clocks are at a fixed offset from UTC.
func (s *Schedule) nextInZone(after time.Time) time.Time {
	from := after.Add(time.Nanosecond)
	for from.Before(lastRun) {
		periodStart, periodEnd := s.periodAt(from)
		offset := s.offsetAt(from)
		// wallFrom is the wall-clock time at which the search begins.
		wallFrom := from.Add(offset)

		if !periodStart.IsZero() && !s.wildcardHour {
			// wallAtChange is what the clocks showed just as they were changed.
			wallAtChange := periodStart.Add(s.offsetAt(periodStart.Add(-time.Second)))
			if wallAtChange.After(wallFrom) {
				// The clocks went back. The times that they show again have already had their runs.
				wallFrom = wallAtChange
			} else if from.Equal(periodStart) && s.matchesBetween(wallAtChange, wallFrom) {
				// The clocks went forward past a run, which happens at the end of the gap instead.
				return periodStart
			}
		}

		match := s.nextMatch(wallFrom)
		if match.IsZero() {
			break
		}
		run := match.Add(-offset)
		if periodEnd.IsZero() || run.Before(periodEnd) {
			return run
		}
		from = periodEnd
	}
	return time.Time{}
}

// periodAt returns the bounds of the zone's period that contains t. A zero time means no bound.
func (s *Schedule) periodAt(t time.Time) (start, end time.Time) {
	start, end = t.In(s.zone).ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Go ends the last period of a leap year a day early.
		end = t.Add(24 * time.Hour)
	}
	return start, end
}

// offsetAt returns how far the zone's clocks are ahead of UTC at t.
func (s *Schedule) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// nextMatch returns the first wall-clock time at or after from that the expression matches, or the zero
// time.
func (s *Schedule) nextMatch(from time.Time) time.Time {
	return s.wallClock.Next(from.UTC().Add(-time.Nanosecond))
}

// matchesBetween reports whether the expression matches a wall-clock time that is at or after from,
// and before to.
func (s *Schedule) matchesBetween(from, to time.Time) bool {
	match := s.nextMatch(from)
	return !match.IsZero() && match.Before(to)
}
