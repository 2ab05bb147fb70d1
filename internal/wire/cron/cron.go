// Package cron works out when a series runs next. It does no I/O and reads no clock.
//
// The library go-cron matches an expression against a wall-clock time, which is a date and a time of
// day with no zone. This package decides what happens when a zone's clocks change.
package cron

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	parserOptions = gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
		gocron.DowOrDom | gocron.DomL | gocron.DowNth | gocron.DowLast

	// maxSearchYears covers the rarest days. Two fifth Mondays in February can be 40 years apart.
	maxSearchYears = 41
)

var parser = gocron.MustNewParser(parserOptions).WithMaxSearchYears(maxSearchYears)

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

// Parse reads an expression of 5 fields, or of 6 fields with the second first, or a shorthand such as
// @daily. The schedule follows the clocks of the given zone. An error is a [problem.ValueError].
func Parse(expression string, zone *time.Location) (*Schedule, error) {
	if expanded, isShorthand := shorthands[strings.ToLower(expression)]; isShorthand {
		expression = expanded
	}
	fields := strings.Fields(expression)
	switch {
	case strings.HasPrefix(expression, "@"):
		return nil, problem.Because(problem.CronShorthand)
	case strings.Contains(expression, "="):
		return nil, problem.Because(problem.CronHasZone)
	case len(fields) != 5 && len(fields) != 6:
		return nil, problem.Because(problem.CronFieldCount, strconv.Itoa(len(fields)))
	}

	wallClock, err := parseFields(expression)
	if err != nil {
		return nil, blameField(fields, err)
	}
	if wallClock.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, problem.Because(problem.CronNeverRuns)
	}
	hour := fields[len(fields)-4]
	return &Schedule{wallClock: wallClock, zone: zone, wildcardHour: hour[0] == '*' || hour[0] == '?'}, nil
}

// parseFields passes an expression to go-cron, in the spelling that go-cron accepts.
func parseFields(expression string) (gocron.Schedule, error) {
	expression = plainDashes.Replace(expression)
	expression = longName.ReplaceAllString(expression, "$1$2")
	return parser.Parse("TZ=UTC " + expression)
}

// step matches the step of a range.
var step = regexp.MustCompile(`/[^,]*`)

// blameField explains why go-cron refused an expression. It finds the first bad field by trying each
// one alone, so that the result does not depend on the library's wording.
func blameField(fields []string, err error) *problem.ValueError {
	if len(fields) == 5 {
		fields = slices.Concat([]string{"0"}, fields)
	}
	position := 0
	for position < len(fields)-1 && isValidField(position, fields[position]) {
		position++
	}
	field := fields[position]
	reason := problem.CronField
	if isValidField(position, step.ReplaceAllString(field, "")) {
		reason = problem.CronStep
	}
	cause := problem.Because(reason, strconv.Itoa(position), field)
	cause.LibraryText = libraryText(err)
	return cause
}

// isValidField reports whether go-cron accepts a field at a position, counted from 0 for the second.
func isValidField(position int, field string) bool {
	fields := []string{"*", "*", "*", "*", "*", "*"}
	fields[position] = field
	_, err := parseFields(strings.Join(fields, " "))
	return field != "" && err == nil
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
