package cron

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// systemdShorthands differ from those of cron in the week, which begins on Monday.
var systemdShorthands = map[string]string{
	"minutely":     "* * * * *",
	"hourly":       "@hourly",
	"daily":        "@daily",
	"weekly":       "0 0 * * mon",
	"monthly":      "@monthly",
	"quarterly":    "0 0 1 1,4,7,10 *",
	"semiannually": "0 0 1 1,7 *",
	"yearly":       "@yearly",
	"annually":     "@yearly",
}

const systemdValues = `([\d*][\d,./]*)`

var (
	// systemdEvent matches an event with a space after it. Its groups are the weekdays, the year, the month,
	// the ~ that counts days from the month's end, the day, the hour, the minute and the second.
	systemdEvent = regexp.MustCompile(`^(?i)(?:([a-z][a-z,.-]*[a-z])(?:,| |, ))?` +
		`(?:(?:` + systemdValues + `-)?` + systemdValues + `(?:-|(~))` + systemdValues + ` )?` +
		`(?:` + systemdValues + `:` + systemdValues + `(?::` + systemdValues + `)? )?$`)
	timeOfDay    = regexp.MustCompile(`^\d+:\d+(?::\d+)?$`)
	leadingZeros = regexp.MustCompile(`\b0+(\d)`)
)

// translateSystemd recognizes a calendar event of systemd, such as "Mon..Fri *-*-* 09:00".
func translateSystemd(words []string) (Translation, bool) {
	t := Translation{Reason: problem.CronSystemd}
	event := strings.TrimPrefix(strings.Join(words, " "), "OnCalendar=")
	if timeOfDay.MatchString(strings.Join(words, " ")) {
		// Azure Functions would take this for an interval.
		t.Reason = problem.CronTimeOfDay
	}
	if expression, ok := systemdShorthands[strings.ToLower(event)]; ok {
		t.Expression = expression
		return t, true
	}

	parts := systemdEvent.FindStringSubmatch(event + " ")
	if parts == nil {
		return t, false
	}
	for i, part := range parts {
		parts[i] = leadingZeros.ReplaceAllString(strings.ReplaceAll(part, "..", "-"), "$1")
	}
	year, fromEnd := parts[2], parts[4] != ""
	f := fields{
		second: cmp.Or(parts[8], "0"), minute: cmp.Or(parts[7], "0"), hour: cmp.Or(parts[6], "0"),
		day: cmp.Or(parts[5], "*"), month: cmp.Or(parts[3], "*"), weekday: cmp.Or(parts[1], "*"),
	}
	days, ok := readWeekdays(f[weekday])
	mayBeRange := parts[1] == "" && year == "" && parts[6] == "" // such as 1-5
	if !ok || mayBeRange {
		return t, false
	}

	if fromEnd {
		f[day] = mapItems(f[day], dayFromEnd)
	}
	f[weekday] = days.spelling()
	if f[day] != "*" && f[weekday] != "*" {
		// In systemd, both must match.
		f[weekday] = days.within(f[day])
		f[day] = "*"
	}
	if f[weekday] == "" || strings.Contains(f[day], lastWeek) || strings.Contains(f[day], "~") {
		return Translation{Reason: t.Reason}, true
	}
	t.Expression = f.String()
	return withYears(t, cmp.Or(year, "*")), true
}

// dayFromEnd translates a day that is counted from 1 for the month's last. It marks what has no translation
// with a ~.
func dayFromEnd(item string) string {
	switch counted := number(item, 0); {
	case item == "7/1" || item == "1-7":
		return lastWeek
	case counted == 1:
		return "L"
	case counted > 1:
		return "L-" + strconv.Itoa(counted-1)
	}
	return "~"
}
