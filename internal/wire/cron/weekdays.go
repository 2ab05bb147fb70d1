package cron

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"
)

// weekdays is what a weekday field means.
type weekdays struct {
	// weekly has a bit for each day that matches in every week. The lowest bit is Sunday.
	weekly uint64
	// monthly lists the days that match once a month, such as the second Friday.
	monthly []gocron.DowConstraint
}

const everyWeekday = 1<<7 - 1

func readWeekdays(field string) (w weekdays, ok bool) {
	spec := specOf(weekday, respellItems(weekday, field))
	if spec == nil {
		return w, false
	}
	w = weekdays{weekly: spec.Dow & everyWeekday, monthly: spec.DowConstraints}
	return w, w.weekly != 0 || len(w.monthly) > 0
}

var (
	// weekdayNumber matches a number that stands for a day, and what comes before it.
	weekdayNumber = regexp.MustCompile(`(^|[,-])(\d+)`)
	openStep      = regexp.MustCompile(`^(\w+)/`)
)

// readQuartzWeekdays reads a field as Quartz and AWS do. They count from 1 for Sunday to 7 for Saturday,
// which is also a lone L.
func readQuartzWeekdays(field string) (w weekdays, ok bool) {
	return readWeekdays(mapItems(plainDashes.Replace(field), func(item string) string {
		if strings.EqualFold(item, "L") {
			return "sat"
		}
		item = weekdayNumber.ReplaceAllStringFunc(item, func(match string) string {
			digits := strings.TrimPrefix(match, "-")
			counted := number(digits, 0)
			if counted < 1 || counted > 7 {
				return "none"
			}
			return strings.TrimSuffix(match, digits) + strconv.Itoa(counted-1)
		})
		return openStep.ReplaceAllString(item, "$1-sat/")
	}))
}

func (w weekdays) equal(other weekdays) bool {
	return w.weekly == other.weekly && slices.Equal(w.monthly, other.monthly)
}

// spelling returns the field with names, which every scheduler reads alike.
func (w weekdays) spelling() string {
	if w.weekly == everyWeekday {
		return "*"
	}
	short := func(day time.Weekday) string { return strings.ToLower(day.String()[:3]) }
	items := w.ranges(short, "-")
	for _, nth := range w.monthly {
		which := "L"
		if nth.N > 0 {
			which = strconv.Itoa(nth.N)
		}
		items = append(items, short(time.Weekday(nth.Weekday))+"#"+which)
	}
	return strings.Join(items, ",")
}

var ordinals = map[int]string{-1: "last", 1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth"}

// words returns the days for a sentence, such as "Tuesday to Saturday".
func (w weekdays) words() string {
	items := w.ranges(time.Weekday.String, " to ")
	for _, nth := range w.monthly {
		items = append(items, "the "+ordinals[nth.N]+" "+time.Weekday(nth.Weekday).String()+" of the month")
	}
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// ranges names the weekly days. It joins three or more in a row into a range.
func (w weekdays) ranges(name func(time.Weekday) string, to string) []string {
	has := func(day time.Weekday) bool { return w.weekly&(1<<(day%7)) != 0 }
	first := time.Sunday
	if has(time.Saturday) && !has(time.Monday) {
		first = time.Monday // which keeps a weekend together
	}
	var items []string
	for from := first; from < first+7; from++ {
		if !has(from) {
			continue
		}
		end := from
		for end+1 < first+7 && has(end+1) {
			end++
		}
		item := name(from % 7)
		if end-from >= 2 {
			item += to + name(end%7)
			from = end
		}
		items = append(items, item)
	}
	return items
}

// weeksOfMonth maps the days that are a month's first, second, third or fourth of their weekday to that
// number, and likewise for the last.
var weeksOfMonth = map[string]int{"1-7": 1, "8-14": 2, "15-21": 3, "22-28": 4, lastWeek: -1}

// lastWeek stands for the last seven days of a month, which the field of the day has no range for.
const lastWeek = "last week"

// within returns the weekday field for those of the days that also match a day-of-month field. It returns
// "" if there is no such field.
func (w weekdays) within(days string) string {
	nth, isWeek := weeksOfMonth[days]
	if !isWeek || len(w.monthly) > 0 {
		return ""
	}
	var both weekdays
	for day := range 7 {
		if w.weekly&(1<<day) != 0 {
			both.monthly = append(both.monthly, gocron.DowConstraint{Weekday: day, N: nth})
		}
	}
	return both.spelling()
}
