// Package cron says when a recurrence next runs. It does no I/O and reads no clock.
//
// go-cron matches an expression against a clock's face. What a clock change does to that is decided here.
package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// The rarest days, such as a fifth Monday in February, can be 40 years apart.
var parser = gocron.MustNewParser(gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
	gocron.DowOrDom | gocron.DomL | gocron.DowNth | gocron.DowLast).WithMaxSearchYears(41)

var shorthands = map[string]string{
	"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
	"@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}

var (
	dashes   = strings.NewReplacer("\u2013", "-", "\u2014", "-")
	longName = regexp.MustCompile(`(?i)\b(?:(sun|mon|tue|wed|thu|fri|sat)(?:s|nes|r|rs|ur)?(?:day)?|(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember))\b`)
)

// end is as far as runs go. Later times would soon not fit in 64 bits of nanoseconds.
var end = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// Schedule is a set of instants. It is immutable.
type Schedule struct {
	interval time.Duration

	face gocron.Schedule
	zone *time.Location
	// realTime is set if the hour is a wildcard. Such runs go by the hours that pass, and others by the day's.
	realTime bool
}

// Every runs at an interval above zero.
func Every(interval time.Duration) *Schedule { return &Schedule{interval: interval} }

// Parse takes 5 fields, or 6 with the second first, or a shorthand such as @daily.
func Parse(expression string, zone *time.Location) (*Schedule, error) {
	if expanded, known := shorthands[strings.ToLower(expression)]; known {
		expression = expanded
	}
	fields := strings.Fields(expression)
	switch {
	case strings.HasPrefix(expression, "@"):
		return nil, errors.New("use @hourly, @daily, @weekly, @monthly, @yearly, or @every and a duration")
	case strings.Contains(expression, "="):
		return nil, errors.New("give the zone apart from the expression, with Delayer-Time-Zone or --zone")
	case len(fields) != 5 && len(fields) != 6:
		return nil, fmt.Errorf("it has %d fields; write minute, hour, day, month and weekday, as in 0 9 * * mon-fri, with seconds in front if wanted", len(fields))
	}
	face, err := parser.Parse("TZ=UTC " + longName.ReplaceAllString(dashes.Replace(expression), "$1$2"))
	if notNumber := (*strconv.NumError)(nil); errors.As(err, &notNumber) {
		err = fmt.Errorf("%q is no number or name that its field takes", notNumber.Num)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; write minute, hour, day, month and weekday, as in 0 9 * * mon-fri, or use @every", err)
	}
	if face.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("it can never run, since those months have no such day; check the day and the month")
	}
	return &Schedule{face: face, zone: zone, realTime: strings.ContainsAny(fields[len(fields)-4][:1], "*?")}, nil
}

// Interval is zero unless the schedule is one of Every.
func (s *Schedule) Interval() time.Duration { return s.interval }

// Next returns the first run after a time, or the zero time if there is none. A schedule of Every
// keeps in step with phase, which is not after that time.
func (s *Schedule) Next(after, phase time.Time) (next time.Time) {
	if s.interval > 0 {
		next = after.Add(s.interval - after.Sub(phase)%s.interval)
	} else {
		next = s.onClock(after)
	}
	if next.After(end) {
		return time.Time{}
	}
	return next
}

// onClock goes through the zone's periods, in each of which its clocks are a fixed offset from UTC.
func (s *Schedule) onClock(after time.Time) time.Time {
	for from := after.Add(time.Nanosecond); from.Before(end); {
		began, ends := from.In(s.zone).ZoneBounds()
		// Go ends a leap year's last period a day early.
		if !ends.IsZero() && !ends.After(from) {
			ends = from.Add(24 * time.Hour)
		}
		offset := s.offsetAt(from)
		earliest := from.Add(offset)
		if !began.IsZero() && !s.realTime {
			// unseen is the first time of day that the clocks had not shown when they were changed.
			switch unseen := began.Add(s.offsetAt(began.Add(-time.Second))); {
			case unseen.After(earliest):
				earliest = unseen
			case from.Equal(began):
				if skipped := s.onFace(unseen); !skipped.IsZero() && skipped.Before(earliest) {
					return began
				}
			}
		}
		match := s.onFace(earliest)
		if match.IsZero() {
			break
		}
		if run := match.Add(-offset); ends.IsZero() || run.Before(ends) {
			return run
		}
		from = ends
	}
	return time.Time{}
}

func (s *Schedule) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// onFace returns the first match at or after a time of day, both written as if in UTC.
func (s *Schedule) onFace(from time.Time) time.Time {
	return s.face.Next(from.UTC().Add(-time.Nanosecond))
}
