package cron

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/testutil/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(600, 0)
	m.Run()
}

func runs(t *testing.T, expression, zoneName, from string, count int) string {
	t.Helper()
	zone, zoneErr := time.LoadLocation(zoneName)
	s, err := Parse(expression, zone)
	at, timeErr := time.Parse(time.RFC3339, from)
	if err != nil || zoneErr != nil || timeErr != nil {
		t.Fatal(err, zoneErr, timeErr)
	}
	var all []string
	for range count {
		at = s.Next(at, at)
		all = append(all, at.In(zone).Format(time.RFC3339))
	}
	return strings.Join(all, " ")
}

func TestClockChangesAndDaysThatOthersGotWrong(t *testing.T) {
	for _, c := range []struct{ behaviour, expression, zone, from, want string }{
		{
			"a skipped time runs at the end of the gap",
			"30 2 * * *", "America/New_York", "2027-03-13T12:00:00Z",
			"2027-03-14T03:00:00-04:00 2027-03-15T02:30:00-04:00",
		},
		{
			"a repeated time runs the first time",
			"30 1 * * *", "America/New_York", "2027-11-06T12:00:00Z",
			"2027-11-07T01:30:00-04:00 2027-11-08T01:30:00-05:00",
		},
		{
			"a skipped midnight loses no month",
			"0 0 9 15 * *", "America/Santiago", "2026-08-16T00:00:00Z",
			"2026-09-15T09:00:00-03:00 2026-10-15T09:00:00-03:00",
		},
		{
			"a wildcard hour follows real time",
			"30 * * * *", "America/New_York", "2027-11-07T05:00:00Z",
			"2027-11-07T01:30:00-04:00 2027-11-07T01:30:00-05:00",
		},
		{
			"the day of the month or of the week",
			"0 0 13 * Fri", "UTC", "2027-01-09T00:00:00Z",
			"2027-01-13T00:00:00Z 2027-01-15T00:00:00Z",
		},
		{
			"Sunday is 7 too",
			"0 0 * JAN 6-7", "UTC", "2027-01-01T00:00:00Z",
			"2027-01-02T00:00:00Z 2027-01-03T00:00:00Z",
		},
		{
			"names in full",
			"0 0 * January Saturday\u2013sunday", "UTC", "2027-01-01T00:00:00Z",
			"2027-01-02T00:00:00Z 2027-01-03T00:00:00Z",
		},
		{
			"the last day",
			"0 0 l * *", "UTC", "2028-02-01T00:00:00Z",
			"2028-02-29T00:00:00Z 2028-03-31T00:00:00Z",
		},
		{
			"a leap day eight years on",
			"0 0 29 2 *", "Europe/Berlin", "2096-01-01T00:00:00Z",
			"2096-02-29T00:00:00+01:00 2104-02-29T00:00:00+01:00",
		},
		{
			"the end of a leap year past the zone's table",
			"@Daily", "Europe/Berlin", "2040-12-30T12:00:00Z",
			"2040-12-31T00:00:00+01:00 2041-01-01T00:00:00+01:00",
		},
	} {
		if got := runs(t, c.expression, c.zone, c.from, 2); got != c.want {
			t.Errorf("%s: got %s, want %s", c.behaviour, got, c.want)
		}
	}
}

func TestAnExpressionThatCannotWorkIsRefusedWithItsFix(t *testing.T) {
	for expression, says := range map[string]string{
		"0 0 30 2 *":            "can never run",
		"0 0 31 apr,jun *":      "can never run",
		"* * * *":               "but has 4",
		"60 * * * *":            `"60" is not a valid minute; use 0 to 59`,
		"60 * * * * *":          `"60" is not a valid second`,
		"0 24/2 * * *":          `"24/2" is not a valid hour`,
		"0 0 32 13 *":           `"32" is not a valid day of the month`,
		"* * * * 8":             `"8" is not a valid weekday`,
		"0 0 0 * * ? 2027":      "but has 7",
		"@reboot":               "@daily",
		"CRON_TZ=UTC 0 9 * * *": "--zone",
		"*/0 * * * *":           `the step in the minute field "*/0"`,
		"":                      "but has 0",
		"*/90 * * * *":          "@every",
		"* * * * 5C":            `"5C" is not a valid weekday`,
	} {
		if _, err := Parse(expression, time.UTC); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%q: got %v, want %q", expression, err, says)
		}
	}
}

// These zones include clock changes of half an hour and of two hours, changes at midnight, and a change
// that skips a whole day.
var zones = []string{
	"America/New_York", "America/Santiago", "America/Havana", "America/Sao_Paulo", "America/Asuncion",
	"America/St_Johns", "America/Nuuk", "Europe/Berlin", "Europe/Dublin", "Europe/Moscow",
	"Atlantic/Azores", "Africa/Casablanca", "Africa/Cairo", "Asia/Tehran", "Asia/Beirut",
	"Asia/Gaza", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Chatham", "Pacific/Apia",
	"Antarctica/Troll", "UTC",
}

// field draws one field's text, and returns it with the values that it stands for, or nil for a plain *.
func field(t *rapid.T, name string, low, high, likely int) (text string, values []int) {
	switch rapid.IntRange(0, 4).Draw(t, name+" form") {
	case 0, 1:
		return "*", nil
	case 2:
		step := rapid.IntRange(2, 5).Draw(t, name+" step")
		for value := low; value <= high; value += step {
			values = append(values, value)
		}
		return fmt.Sprint("*/", step), values
	}
	values = rapid.SliceOfN(rapid.IntRange(low, high), 0, 2).Draw(t, name)
	nearLikely := likely + rapid.IntRange(-1, 1).Draw(t, name+" near")
	values = append(values, min(max(nearLikely, low), high))
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ","), values
}

func TestNextAgreesWithAClockThatIsReadEachMinute(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zone, _ := time.LoadLocation(rapid.SampledFrom(zones).Draw(t, "zone"))
		year := rapid.IntRange(2010, 2045).Draw(t, "year")
		month := time.Month(rapid.IntRange(1, 12).Draw(t, "month"))
		change := time.Date(year, month, 1, 0, 0, 0, 0, zone)
		if _, ends := change.ZoneBounds(); !ends.IsZero() {
			change = ends.Truncate(time.Minute) // a table may end at the last second of 32 bits
		}
		near := change.Add(-time.Minute).In(zone)
		minuteText, minutes := field(t, "minute", 0, 59, 30)
		hourText, hours := field(t, "hour", 0, 23, (near.Hour()+1)%24)
		dayText, days := field(t, "day", 1, 31, near.Day())
		weekdayText, weekdays := field(t, "weekday", 0, 6, int(near.Weekday()))
		s, err := Parse(strings.Join([]string{minuteText, hourText, dayText, "*", weekdayText}, " "), zone)
		if err != nil {
			t.Fatal(err)
		}
		matches := func(wall time.Time) bool {
			in := func(values []int, value int) bool { return values == nil || slices.Contains(values, value) }
			day, weekday := in(days, wall.Day()), in(weekdays, int(wall.Weekday()))
			dateMatches := day && weekday
			if days != nil && weekdays != nil {
				dateMatches = day || weekday
			}
			return in(minutes, wall.Minute()) && in(hours, wall.Hour()) && dateMatches
		}
		wallAt := func(at time.Time) time.Time {
			_, offset := at.In(zone).Zone()
			return at.UTC().Add(time.Duration(offset) * time.Second)
		}

		start := change.Add(-26 * time.Hour)
		shown := wallAt(start)
		next := s.Next(start, start)
		for at := start.Add(time.Minute); at.Before(change.Add(26 * time.Hour)); at = at.Add(time.Minute) {
			// A fixed hour runs when the clock first comes to its time, or past it.
			due := false
			for shown.Before(wallAt(at)) {
				shown = shown.Add(time.Minute)
				due = due || matches(shown)
			}
			if strings.HasPrefix(hourText, "*") {
				due = matches(wallAt(at))
			}
			if due != next.Equal(at) {
				t.Fatalf("at %v the reference says %v, and the next run is %v", at.In(zone), due, next.In(zone))
			}
			// From anywhere between two runs the answer is the same.
			if between := at.Sub(change).Abs() < 3*time.Hour && at.Minute()%10 == 0; due || between {
				again := s.Next(at, at)
				if !due && !again.Equal(next) {
					t.Fatalf("from %v the next run is %v, not %v", at.In(zone), again.In(zone), next.In(zone))
				}
				next = again
			}
		}
	})
}
