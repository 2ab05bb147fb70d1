package builtin

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

const dayMinutes = 24 * 60

// window is when messages may leave, by the clock on the wall.
type window struct {
	minutes [dayMinutes]bool
	days    [7]bool
	except  map[string]bool
}

// opens returns the first instant from t on that is in the window.
func (w *window) opens(t time.Time) time.Time {
	for {
		minute, next := t.Hour()*60+t.Minute(), dayMinutes
		if w.days[t.Weekday()] && (len(w.except) == 0 || !w.except[t.Format(time.DateOnly)]) {
			if wait := slices.Index(w.minutes[minute:], true); wait == 0 {
				return t
			} else if wait > 0 {
				next = minute + wait
			}
		}
		// The wall clock keeps pace only up to its next change.
		_, change := t.ZoneBounds()
		before := t
		t = t.Add(time.Duration(next-minute)*time.Minute - time.Duration(t.Second())*time.Second - time.Duration(t.Nanosecond()))
		if change.After(before) && change.Before(t) {
			t = change
		}
	}
}

func readWindow(v conf.Value, fields map[string]conf.Value) (*window, error) {
	w := &window{except: map[string]bool{}}
	hours, quiet, days, except := fields["hours"], fields["quiet"], fields["days"], fields["except"]
	if !hours.Given() && !quiet.Given() && !days.Given() && !except.Given() {
		return nil, v.Errorf("give hours, quiet, days or except, as in quiet: 22:00-08:00")
	}
	for i := range w.minutes {
		w.minutes[i] = !hours.Given()
	}
	for i := range w.days {
		w.days[i] = !days.Given()
	}
	for _, part := range []struct {
		list conf.Value
		read func(string) bool
		hint string
	}{
		{hours, func(text string) bool { return w.readHours(text, true) }, hoursHint},
		{quiet, func(text string) bool { return w.readHours(text, false) }, hoursHint},
		{days, w.readDays, "write a day or a span of them, such as sat or mon-fri"},
		{except, w.readDate, "write a date with the year first, such as 2027-12-25"},
	} {
		words, err := part.list.Words()
		if err != nil {
			return nil, err
		}
		for _, word := range words {
			if !part.read(strings.ToLower(word.String())) {
				return nil, word.Errorf("%s", part.hint)
			}
		}
	}
	if !slices.Contains(w.minutes[:], true) || !slices.Contains(w.days[:], true) {
		return nil, v.Errorf("the window never opens; leave it some hours and days")
	}
	return w, nil
}

const hoursHint = "write two different times of day, such as 09:00-17:30 or 10pm-8am"

var (
	spanSeparator = regexp.MustCompile(`\s*(?:-|–|—|\.\.|\bto\b)\s*`)
	timeOfDay     = regexp.MustCompile(`^(\d\d?)(?:[:.](\d\d)(?::00)?)? ?(am|pm)?$`)
)

func (w *window) readHours(text string, open bool) bool {
	ends := spanSeparator.Split(text, -1)
	if len(ends) != 2 {
		return false
	}
	from, to := minuteOf(ends[0]), minuteOf(ends[1])
	// 9-5 and 9:00-5:00 could each be either of two spans.
	bare := !strings.Contains(text, "m") && !strings.HasPrefix(ends[1], "0") && to < from && from <= 12*60
	if from < 0 || to < 0 || from == to || bare || strings.HasSuffix(ends[0], "m") != strings.HasSuffix(ends[1], "m") {
		return false
	}
	if to < from {
		to += dayMinutes
	}
	for minute := from; minute < to; minute++ {
		w.minutes[minute%dayMinutes] = open
	}
	return true
}

// minuteOf is negative for what is no time of day.
func minuteOf(text string) int {
	parts := timeOfDay.FindStringSubmatch(text)
	if parts == nil {
		return -1
	}
	hour, _ := strconv.Atoi(parts[1])
	minute, _ := strconv.Atoi(parts[2])
	if minute > 59 || hour*60+minute > dayMinutes || parts[3] != "" && (hour < 1 || hour > 12) {
		return -1
	}
	if parts[3] != "" {
		hour = hour%12 + map[string]int{"pm": 12}[parts[3]]
	}
	return hour*60 + minute
}

func (w *window) readDays(text string) bool {
	if span, isName := map[string]string{"weekdays": "mon-fri", "weekends": "sat-sun"}[text]; isName {
		text = span
	}
	ends := spanSeparator.Split(text, -1)
	from, to := dayOf(ends[0]), dayOf(ends[len(ends)-1])
	if len(ends) > 2 || from < 0 || to < 0 {
		return false
	}
	for day := from; day <= from+(to-from+7)%7; day++ {
		w.days[day%7] = true
	}
	return true
}

func dayOf(text string) int {
	for day := range time.Saturday + 1 {
		if len(text) >= 2 && strings.HasPrefix(strings.ToLower(day.String()), text) {
			return int(day)
		}
	}
	return -1
}

func (w *window) readDate(text string) bool {
	date, err := time.Parse("2006-1-2", strings.NewReplacer("/", "-", ".", "-").Replace(text))
	w.except[date.Format(time.DateOnly)] = true
	return err == nil
}
