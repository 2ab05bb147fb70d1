package cron

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// dayRule is an item of a day field, with a test of a date that looks at the calendar one day at a time.
type dayRule struct {
	text    string
	matches func(date time.Time) bool
}

// datesOfMonth returns the dates in the month of a date for which keep is true.
func datesOfMonth(date time.Time, keep func(time.Time) bool) []time.Time {
	dates := make([]time.Time, 0, 31)
	first := date.AddDate(0, 0, 1-date.Day())
	for i := range time.Duration(lengthOfMonth(date)) {
		if d := first.Add(i * 24 * time.Hour); keep(d) {
			dates = append(dates, d)
		}
	}
	return dates
}

func isWorkday(date time.Time) bool {
	return date.Weekday() != time.Saturday && date.Weekday() != time.Sunday
}

func lengthOfMonth(date time.Time) int {
	return time.Date(date.Year(), date.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
}

// isNearestWorkday reports whether no workday of the month is nearer to a day than the date is.
func isNearestWorkday(date time.Time, day int) bool {
	distance := func(d time.Time) int { return max(d.Day()-day, day-d.Day()) }
	nearest := slices.MinFunc(datesOfMonth(date, isWorkday), func(a, b time.Time) int { return distance(a) - distance(b) })
	return 1 <= day && day <= lengthOfMonth(date) && nearest.Equal(date)
}

func drawDayOfMonth(t *rapid.T, alone bool) dayRule {
	n := rapid.OneOf(rapid.IntRange(1, 30), rapid.SampledFrom([]int{1, 28, 29, 30})).Draw(t, "day")
	rules := []dayRule{
		{fmt.Sprint(n), func(d time.Time) bool { return d.Day() == n }},
		{"L", func(d time.Time) bool { return d.Day() == lengthOfMonth(d) }},
		{fmt.Sprint("L-", n), func(d time.Time) bool { return d.Day() == lengthOfMonth(d)-n }},
		{"LW", func(d time.Time) bool { return isNearestWorkday(d, lengthOfMonth(d)) }},
		{fmt.Sprint(n, "W"), func(d time.Time) bool { return isNearestWorkday(d, n) }},
		{"31w", func(d time.Time) bool { return isNearestWorkday(d, 31) }},
		{fmt.Sprint(n, "/7"), func(d time.Time) bool { return d.Day() >= n && (d.Day()-n)%7 == 0 }},
	}
	if alone {
		rules = append(rules,
			dayRule{fmt.Sprint("L-", n, "W"), func(d time.Time) bool { return isNearestWorkday(d, lengthOfMonth(d)-n) }})
	}
	return rules[rapid.IntRange(0, len(rules)-1).Draw(t, "form")]
}

// drawWeekday draws an item in which Sunday has the given number.
func drawWeekday(t *rapid.T, sunday int) dayRule {
	draw := func() (time.Weekday, string) {
		day := time.Weekday(rapid.IntRange(0, 6).Draw(t, "weekday"))
		spellings := []string{strconv.Itoa(int(day) + sunday), strings.ToUpper(day.String()[:3]), day.String()}
		return day, rapid.SampledFrom(spellings).Draw(t, "spelling")
	}
	from, fromText := draw()
	to, toText := draw()
	nth := rapid.IntRange(1, 5).Draw(t, "nth")
	// place returns which of its month's days with the weekday a date is, or 0, and how many there are.
	place := func(date time.Time) (int, int) {
		dates := datesOfMonth(date, func(d time.Time) bool { return d.Weekday() == from })
		return slices.IndexFunc(dates, date.Equal) + 1, len(dates)
	}
	rules := []dayRule{
		{fromText, func(d time.Time) bool { return d.Weekday() == from }},
		{fromText + "-" + toText, func(d time.Time) bool { return (d.Weekday()-from+7)%7 <= (to-from+7)%7 }},
		{fromText + "L", func(d time.Time) bool { at, of := place(d); return at == of }},
		{fmt.Sprint(fromText, "#", nth), func(d time.Time) bool { at, _ := place(d); return at == nth }},
	}
	return rules[rapid.IntRange(0, len(rules)-1).Draw(t, "form")]
}

func anyOf(rules ...dayRule) dayRule {
	var texts []string
	for _, rule := range rules {
		texts = append(texts, rule.text)
	}
	return dayRule{strings.Join(texts, ","), func(d time.Time) bool {
		return slices.ContainsFunc(rules, func(rule dayRule) bool { return rule.matches(d) })
	}}
}

// requireNoonOn requires that an expression runs at noon on the days that match, and at no other time.
func requireNoonOn(t *rapid.T, expression string, matches func(time.Time) bool) {
	_, schedule, err := Check(expression, time.UTC)
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	// The 28 years hold every kind of year, and 2100 is no leap year.
	year := rapid.IntRange(2080, 2107).Draw(t, "year")
	start := time.Date(year, time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 12, 0, 0, 0, time.UTC)
	next := schedule.Next(start.Add(-time.Hour), start)
	for date := start; date.Before(start.AddDate(0, 2, 0)); date = date.AddDate(0, 0, 1) {
		if matches(date) != next.Equal(date) || next.Before(date) {
			t.Fatalf("%s: on %v the calendar says %v, and the next run is %v", expression, date, matches(date), next)
		}
		if next.Equal(date) {
			next = schedule.Next(date, date)
		}
	}
}

func TestTheDayFieldsAgreeWithACalendarThatIsReadDayByDay(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		switch rapid.IntRange(0, 3).Draw(t, "fields") {
		case 0:
			days := drawDayOfMonth(t, true)
			requireNoonOn(t, "0 0 12 "+days.text+" * ?", days.matches)
		case 1:
			days := anyOf(drawDayOfMonth(t, false), drawDayOfMonth(t, false))
			requireNoonOn(t, "0 12 "+days.text+" * *", days.matches)
		case 2:
			days := anyOf(drawWeekday(t, 0), drawWeekday(t, 0))
			requireNoonOn(t, "0 12 * * "+days.text, days.matches)
		default:
			ofMonth, ofWeek := drawDayOfMonth(t, false), drawWeekday(t, 0)
			requireNoonOn(t, "0 12 "+ofMonth.text+" * "+ofWeek.text, anyOf(ofMonth, ofWeek).matches)
		}
	})
}

var warnedSpellings = regexp.MustCompile(`write "(.*)" or "(.*)"`)

func TestTheSpellingForQuartzAndAWSMeansTheirDays(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		days := anyOf(drawWeekday(t, 1), drawWeekday(t, 1))
		form := rapid.SampledFrom([]string{"0 12 ? * %s *", "cron(0 12 ? * %s *)", "0 0 12 ? * %s *", "0 0 12 ? * %s"})
		expression := fmt.Sprintf(form.Draw(t, "dialect"), days.text)
		if translation, isForeign := Translate(expression); isForeign {
			expression = translation.Expression
		} else if spellings := warnedSpellings.FindStringSubmatch(Warning(Respell(expression))); spellings != nil {
			expression = "0 12 * * " + spellings[2]
		}
		// With neither a translation nor a warning, the expression must mean here what it means there.
		requireNoonOn(t, expression, days.matches)
	})
}
