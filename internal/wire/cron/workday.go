package cron

import (
	"regexp"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// workdayNearEnd matches a day such as L-3W, which go-cron lacks: the Monday to Friday that is nearest to
// the day that lies some days before the month's last.
type workdayNearEnd struct {
	// everyDay matches the months and the times of day.
	everyDay gocron.Schedule
	before   int
}

var workdayNearEndField = regexp.MustCompile(`^(?i)L-(\d\d?)W$`)

// daysBeforeEnd returns the 3 of L-3W. Such a day cannot be in a list, or go with a weekday.
func daysBeforeEnd(f fields) (before int, ok bool) {
	parts := workdayNearEndField.FindStringSubmatch(f[day])
	if parts == nil || !isAny(f[weekday]) {
		return 0, false
	}
	before = number(parts[1], 0)
	return before, 1 <= before && before <= 30
}

// Next returns the first match after a wall-clock time, or the zero time.
func (w workdayNearEnd) Next(after time.Time) time.Time {
	for months := range time.Month(12 * maxSearchYears) {
		date, exists := w.dateIn(after.Year(), after.Month()+months)
		if !exists {
			continue
		}
		from := date.Add(-time.Nanosecond)
		if after.After(from) {
			from = after
		}
		match := w.everyDay.Next(from)
		if match.Before(date.AddDate(0, 0, 1)) {
			return match
		}
	}
	return time.Time{}
}

// dateIn returns the start of a month's day. The day does not exist if the month is too short.
func (w workdayNearEnd) dateIn(year int, month time.Month) (date time.Time, exists bool) {
	last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC)
	date = last.AddDate(0, 0, -w.before)
	shift := 0
	switch {
	case date.Weekday() == time.Sunday:
		shift = 1
	case date.Weekday() == time.Saturday && date.Day() == 1:
		shift = 2
	case date.Weekday() == time.Saturday:
		shift = -1
	}
	return date.AddDate(0, 0, shift), w.before < last.Day()
}
