package builtin

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

const (
	minutesPerDay = 24 * 60
	noon          = 12 * 60
)

const hoursAdvice = "write two different times of day, such as 09:00-17:30 or 10pm-8am"

// minuteSet is indexed by the minute of the day.
type minuteSet [minutesPerDay]bool

var wholeDay = minuteSet(slices.Repeat([]bool{true}, minutesPerDay))

// window is the set of local times at which a defer processor lets messages be delivered. It does
// not change once readWindow has returned it. A message with hours of its own gets a copy.
type window struct {
	// A minute is open if it is in hours, and not in quiet.
	hours, quiet minuteSet
	// openDays is indexed by time.Weekday.
	openDays [7]bool
	// closedDates has dates in the form of time.DateOnly.
	closedDates map[string]bool
}

// nextOpen returns the first instant, from t on, at which the window is open in t's time zone.
func (w *window) nextOpen(t time.Time) time.Time {
	for {
		minutes := w.minutesToWait(t)
		if minutes == 0 {
			return t
		}
		intoMinute := time.Duration(t.Second())*time.Second + time.Duration(t.Nanosecond())
		next := t.Add(time.Duration(minutes)*time.Minute - intoMinute)

		// If the clocks change on the way, local time jumps. Stop at the change and look again.
		_, clockChange := t.ZoneBounds()
		if clockChange.After(t) && clockChange.Before(next) {
			next = clockChange
		}
		t = next
	}
}

// minutesToWait returns the minutes on the local clock from t until the window opens, or until
// midnight if it does not open again that day.
func (w *window) minutesToWait(t time.Time) int {
	minute := t.Hour()*60 + t.Minute()
	if w.isOpenOnDay(t) {
		return w.firstOpenMinute(minute) - minute
	}
	return minutesPerDay - minute
}

// firstOpenMinute returns the first open minute of the day from the given one on, or minutesPerDay.
func (w *window) firstOpenMinute(minute int) int {
	for minute < minutesPerDay && (!w.hours[minute] || w.quiet[minute]) {
		minute++
	}
	return minute
}

// everOpens reports whether the window has an open minute and an open day. If not, nextOpen would never
// return.
func (w *window) everOpens() bool {
	return w.firstOpenMinute(0) < minutesPerDay && slices.Contains(w.openDays[:], true)
}

func (w *window) isOpenOnDay(t time.Time) bool {
	if !w.openDays[t.Weekday()] {
		return false
	}
	return len(w.closedDates) == 0 || !w.closedDates[t.Format(time.DateOnly)]
}

// readWindow builds a window from the fields of a defer processor's settings.
func readWindow(settings conf.Value, fields map[string]conf.Value) (*window, error) {
	hours, quiet, days, except := fields["hours"], fields["quiet"], fields["days"], fields["except"]
	limits := []conf.Value{hours, quiet, days, except, fields["hours_from"], fields["quiet_from"]}
	if !slices.ContainsFunc(limits, conf.Value.Given) {
		return nil, settings.Errorf("give hours, quiet, days or except, as in quiet: 22:00-08:00")
	}

	// Leaving out hours means all day, and leaving out days means every day.
	w := &window{closedDates: map[string]bool{}}
	if !hours.Given() {
		w.hours = wholeDay
	}
	for day := range w.openDays {
		w.openDays[day] = !days.Given()
	}

	const (
		daysAdvice = "write a day or a span of them, such as sat or mon-fri"
		dateAdvice = "write a date with the year first, such as 2027-12-25"
	)
	if err := readEachWord(hours, w.hours.add, hoursAdvice); err != nil {
		return nil, err
	}
	if err := readEachWord(quiet, w.quiet.add, hoursAdvice); err != nil {
		return nil, err
	}
	if err := readEachWord(days, w.openDaySpan, daysAdvice); err != nil {
		return nil, err
	}
	if err := readEachWord(except, w.closeDate, dateAdvice); err != nil {
		return nil, err
	}

	if !w.everOpens() {
		return nil, settings.Errorf("the window never opens; leave it some hours and days")
	}
	return w, nil
}

// readEachWord passes each word of a list to read, in lower case. If read returns false, the error
// names the word and gives the advice.
func readEachWord(list conf.Value, read func(word string) (ok bool), advice string) error {
	words, err := list.Words()
	if err != nil {
		return err
	}
	for _, word := range words {
		ok := read(strings.ToLower(word.String()))
		if !ok {
			return word.Errorf("%s", advice)
		}
	}
	return nil
}

// add adds a span of the day, which may run past midnight. It reports whether the span is valid.
func (s *minuteSet) add(span string) bool {
	from, to, ok := parseHours(span)
	if !ok {
		return false
	}
	if to < from {
		to += minutesPerDay
	}
	for minute := from; minute < to; minute++ {
		s[minute%minutesPerDay] = true
	}
	return true
}

// spanSeparator matches what stands between the two ends of a span of hours or days.
var spanSeparator = regexp.MustCompile(`\s*(?:-|–|—|\.\.|\bto\b)\s*`)

// parseHours returns the ends of a span such as "09:00-17:30", as minutes of the day.
func parseHours(span string) (from, to int, ok bool) {
	ends := spanSeparator.Split(span, -1)
	if len(ends) != 2 {
		return 0, 0, false
	}
	from, fromOK := parseTimeOfDay(ends[0])
	to, toOK := parseTimeOfDay(ends[1])
	if !fromOK || !toOK || from == to {
		return 0, 0, false
	}

	// Either both ends have am or pm, or neither has.
	twelveHour := strings.HasSuffix(ends[0], "m")
	if twelveHour != strings.HasSuffix(ends[1], "m") {
		return 0, 0, false
	}
	// "9-5" and "9:00-5:00" could end in the afternoon or the next morning. "9:00-05:00" is clear.
	ambiguous := !twelveHour && from <= noon && to < from && !strings.HasPrefix(ends[1], "0")
	return from, to, !ambiguous
}

// timeOfDayPattern matches "9", "09:30", "9.30", "09:30:00" and "9 pm". Its groups are the hour, the
// minute, and am or pm.
var timeOfDayPattern = regexp.MustCompile(`^(\d\d?)(?:[:.](\d\d)(?::00)?)? ?(am|pm)?$`)

// parseTimeOfDay returns the minutes since midnight. It accepts 24:00 for the end of the day.
func parseTimeOfDay(text string) (minutes int, ok bool) {
	match := timeOfDayPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	hour, _ := strconv.Atoi(match[1])
	minute, _ := strconv.Atoi(match[2]) // It is 0 if it is left out.
	if suffix := match[3]; suffix != "" {
		if hour < 1 || hour > 12 {
			return 0, false
		}
		hour %= 12
		if suffix == "pm" {
			hour += 12
		}
	}
	minutes = hour*60 + minute
	return minutes, minute < 60 && minutes <= minutesPerDay
}

// openDaySpan opens a day or a span of days, such as "sat" or "fri-mon". It reports whether the span
// is valid.
func (w *window) openDaySpan(span string) bool {
	switch span {
	case "weekdays":
		span = "mon-fri"
	case "weekends":
		span = "sat-sun"
	}
	ends := spanSeparator.Split(span, -1)
	first, firstOK := parseWeekday(ends[0])
	last, lastOK := parseWeekday(ends[len(ends)-1])
	if len(ends) > 2 || !firstOK || !lastOK {
		return false
	}
	if last < first {
		last += 7
	}
	for day := first; day <= last; day++ {
		w.openDays[day%7] = true
	}
	return true
}

// parseWeekday accepts a day's English name, or its first two or more letters.
func parseWeekday(text string) (day time.Weekday, ok bool) {
	if len(text) < 2 {
		return 0, false
	}
	for day := time.Sunday; day <= time.Saturday; day++ {
		if strings.HasPrefix(strings.ToLower(day.String()), text) {
			return day, true
		}
	}
	return 0, false
}

// closeDate closes a date that is written with the year first. It reports whether the date is valid.
func (w *window) closeDate(text string) bool {
	date, err := header.ParseTime(text, time.UTC)
	// Tools that convert YAML write a date as its midnight. Any other time would not say which day is meant.
	if err != nil || date.Format(time.TimeOnly) != "00:00:00" {
		return false
	}
	w.closedDates[date.Format(time.DateOnly)] = true
	return true
}
