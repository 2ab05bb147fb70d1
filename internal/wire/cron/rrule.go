package cron

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// rrule is a recurrence rule of iCalendar (RFC 5545) while it is translated. Each part is removed from parts
// when it has been used, so a rule with parts left over has no translation.
type rrule struct {
	parts map[string]string
	// start is DTSTART on the wall clock. It gives the fields that the rule leaves out.
	start time.Time
}

// defaultStart is a Sunday and a New Year's Day at midnight, so that a rule with no DTSTART runs when the
// shorthand for its frequency does.
var defaultStart = time.Date(2023, time.January, 1, 0, 0, 0, 0, time.UTC)

var (
	isRRule = regexp.MustCompile(`(?i)(?:^|[:; ])FREQ=`)
	dtStart = regexp.MustCompile(`(?i)DTSTART(?:;VALUE=DATE(?:-TIME)?)?(?:;TZID=(` + zoneName + `))?[:=](\w+);?`)
	// byDay matches an item of BYDAY, such as MO, 2TU or -1FR.
	byDay = regexp.MustCompile(`^\+?(-1|[1-5])?(SU|MO|TU|WE|TH|FR|SA)$`)

	frequencies = map[string]int{
		"SECONDLY": second, "MINUTELY": minute, "HOURLY": hour, "DAILY": day, "WEEKLY": day, "MONTHLY": month,
		"YEARLY": month,
	}
	rruleDays = map[string]string{
		"SU": "sun", "MO": "mon", "TU": "tue", "WE": "wed", "TH": "thu", "FR": "fri", "SA": "sat",
	}
)

// translateRRule recognizes an RRULE, with or without a DTSTART.
func translateRRule(words []string) (Translation, bool) {
	text := strings.Join(words, " ")
	none := Translation{Reason: problem.CronRRule}
	if !isRRule.MatchString(text) {
		return none, false
	}

	t := none
	r := rrule{parts: map[string]string{}, start: defaultStart}
	if start := dtStart.FindStringSubmatch(text); start != nil {
		text = strings.Replace(text, start[0], "", 1)
		r.start, t.Start = readICalTime(start[2])
		if t.Start == "" {
			return none, true
		}
		t.Zone = start[1]
		if strings.HasSuffix(t.Start, "Z") {
			t.Zone = "UTC"
		}
	}
	text = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "RRULE:")
	for part := range strings.SplitSeq(strings.Trim(text, "; "), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		r.parts[name] = value
	}

	r.take("WKST") // It matters only with an interval of weeks and BYDAY, which has no translation.
	if isNumber(r.parts["COUNT"]) {
		t.Count = r.take("COUNT")
	}
	if _, until := readICalTime(r.parts["UNTIL"]); until != "" {
		t.Until = until
		if !strings.Contains(r.take("UNTIL"), "T") {
			t.Until = strings.Replace(until, "00:00:00", "23:59:59", 1)
		}
	}
	t.Expression = r.expression(t.Zone != "" && t.Zone != "UTC")
	if t.Expression == "" || len(r.parts) > 0 {
		return none, true
	}
	if r.start.Year() < 2000 {
		// The headers take no such time, so nothing can be counted from it.
		if t.Count != "" || strings.HasPrefix(t.Expression, "@") {
			return none, true
		}
		t.Start = ""
	}
	return t, true
}

// readICalTime reads a date or a time of iCalendar. It also returns it as a header spells it, or "" if it is
// not valid.
func readICalTime(text string) (wallClock time.Time, spelling string) {
	local, isUTC := strings.CutSuffix(strings.ToUpper(text), "Z")
	if !strings.Contains(local, "T") {
		local += "T000000"
	}
	wallClock, err := time.Parse("20060102T150405", local)
	if err != nil {
		return wallClock, ""
	}
	spelling = wallClock.Format("2006-01-02T15:04:05")
	if isUTC {
		spelling += "Z"
	}
	return wallClock, spelling
}

// take removes a part, and returns its value.
func (r rrule) take(name string) string {
	value := r.parts[name]
	delete(r.parts, name)
	return value
}

// expression returns the expression for the parts that say when the rule runs, or "". zoned is set if the
// rule follows clocks that may change.
func (r rrule) expression(zoned bool) string {
	frequency := r.take("FREQ")
	position, isKnown := frequencies[frequency]
	interval := number(cmp.Or(r.take("INTERVAL"), "1"), 0)
	if !isKnown || interval == 0 {
		return ""
	}
	if interval > 1 && frequency != "MONTHLY" {
		if frequency == "YEARLY" || (zoned && position == day) {
			return ""
		}
		if frequency == "WEEKLY" {
			return "@every " + strconv.Itoa(interval) + "w"
		}
		return "@every " + strconv.Itoa(interval) + cycles[position].suffix
	}

	var f fields
	startClock := [...]int{second: r.start.Second(), minute: r.start.Minute(), hour: r.start.Hour()}
	for clock, part := range [...]string{second: "BYSECOND", minute: "BYMINUTE", hour: "BYHOUR"} {
		fallback := "*"
		if clock < position {
			fallback = strconv.Itoa(startClock[clock])
		}
		f[clock] = cmp.Or(r.take(part), fallback)
	}
	f[month] = r.months(frequency, interval)
	f[day], f[weekday] = r.days(frequency, f)
	if slices.Contains(f[:], "") {
		return ""
	}
	return f.String()
}

// months returns the month field, or "". Call it before days.
func (r rrule) months(frequency string, interval int) string {
	if interval > 1 {
		if 12%interval != 0 {
			return ""
		}
		return strconv.Itoa((int(r.start.Month())-1)%interval+1) + "/" + strconv.Itoa(interval)
	}
	if frequency == "YEARLY" && r.parts["BYDAY"] == "" && r.parts["BYMONTHDAY"] == "" {
		return cmp.Or(r.take("BYMONTH"), strconv.Itoa(int(r.start.Month())))
	}
	return cmp.Or(r.take("BYMONTH"), "*")
}

// days returns the two day fields, given the other fields. One of them is "" if there is no translation.
func (r rrule) days(frequency string, f fields) (ofMonth, ofWeek string) {
	// In a yearly rule, 2MO is counted within the year unless months are named, and so is BYSETPOS always.
	countsInMonth := frequency == "MONTHLY" || (frequency == "YEARLY" && f[month] != "*")
	setIsMonth := frequency == "MONTHLY" || (frequency == "YEARLY" && isNumber(f[month]))
	runsOnceADay := isNumber(f[second]) && isNumber(f[minute]) && isNumber(f[hour])

	if r.parts["BYDAY"] == "" {
		switch {
		case r.parts["BYMONTHDAY"] != "" && frequency != "WEEKLY":
			return mapItems(r.take("BYMONTHDAY"), monthDay), "*"
		case frequency == "WEEKLY":
			return "*", strings.ToLower(r.start.Weekday().String()[:3])
		case frequency == "MONTHLY" || frequency == "YEARLY":
			return strconv.Itoa(r.start.Day()), "*"
		}
		return "*", "*"
	}

	list := r.take("BYDAY")
	if r.parts["BYSETPOS"] != "" && setIsMonth && runsOnceADay {
		nth := r.take("BYSETPOS")
		switch {
		case list == "MO,TU,WE,TH,FR":
			return map[string]string{"1": "1W", "-1": "LW"}[nth], "*"
		case rruleDays[list] == "":
			return "", ""
		}
		list = nth + list
	}
	days, ok := readWeekdays(mapItems(list, rruleDay))
	if !ok || (len(days.monthly) > 0 && !countsInMonth) {
		return "", ""
	}
	return "*", days.spelling()
}

// monthDay translates an item of BYMONTHDAY, in which -1 is the last day.
func monthDay(item string) string {
	if counted, fromEnd := strings.CutPrefix(item, "-"); fromEnd && number(counted, 0) > 0 {
		return dayFromEnd(counted)
	}
	return item
}

// rruleDay translates an item of BYDAY. For a bad item, it returns one that no field takes.
func rruleDay(item string) string {
	parts := byDay.FindStringSubmatch(item)
	if parts == nil {
		return "none"
	}
	name := rruleDays[parts[2]]
	switch parts[1] {
	case "":
		return name
	case "-1":
		return name + "#L"
	}
	return name + "#" + parts[1]
}
