package cron

import (
	"fmt"
	"regexp"
	"strings"
)

// Warning says where a stored expression may not mean what its writer thinks, and what to write instead.
// It returns "" if there is no such doubt. Nothing that is stored depends on the result.
func Warning(expression string) string {
	words := strings.Fields(expression)
	f, ok := fieldsOf(words)
	if !ok || strings.HasPrefix(expression, "@") {
		return ""
	}
	var warnings []string
	add := func(warning string) {
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	add(awsWarning(words))
	add(f.numberingWarning())
	add(f.eitherDayWarning())
	for position := range f {
		add(f.stepWarning(position))
		add(f.wildcardRangeWarning(position))
	}
	add(cutListWarning(words))
	return strings.Join(warnings, "; also, ")
}

// awsWarning warns of six fields that look like those of AWS. If they are valid there, only the first release
// can have stored them.
func awsWarning(words []string) string {
	if !looksLikeAWS(words) {
		return ""
	}
	const warning = "the first field is read as the second, and not as the minute as in AWS"
	if aws, _ := translateBareAWS(words); isValid(aws.Expression) {
		return warning + fmt.Sprintf("; for what AWS means, publish the series again with %q", aws.Expression)
	}
	return warning
}

// cutListWarning warns of six words that may be five fields, with a space in one of their lists.
func cutListWarning(words []string) string {
	joined := strings.ReplaceAll(strings.Join(words, " "), " ,", ",")
	if len(words) != 6 || len(strings.Fields(joined)) != 5 || !isValid(joined) {
		return ""
	}
	return fmt.Sprintf("the space before the comma begins a new field, so the first field is the second; "+
		"for one list, write %q", joined)
}

// wildcardRange matches a range that begins with a wildcard, whose end go-cron ignores.
var wildcardRange = regexp.MustCompile(`[*?][-\x{2013}\x{2014}][^,/]*`)

func (f fields) wildcardRangeWarning(position int) string {
	item := wildcardRange.FindString(f[position])
	if item == "" {
		return ""
	}
	return fmt.Sprintf("%q is read as *; write a range with both of its ends, as in 0-5, or a step, as in */5", item)
}

// numberingWarning names the weekdays of an expression that may be from Quartz, which requires the ?.
func (f fields) numberingWarning() string {
	if f[day] != "?" || !weekdayNumber.MatchString(f[weekday]) {
		return ""
	}
	here, validHere := readWeekdays(f[weekday])
	quartz, validInQuartz := readQuartzWeekdays(f[weekday])
	if !validHere || !validInQuartz || here.equal(quartz) {
		return ""
	}
	return fmt.Sprintf("the weekday field %q means %s here, but %s in Quartz and AWS; write %q or %q to say which",
		f[weekday], here.words(), quartz.words(), here.spelling(), quartz.spelling())
}

// eitherDayWarning warns of an expression that has both day fields. Spring and NCRONTAB require both to
// match, and so does Vixie cron if one of them begins with *.
func (f fields) eitherDayWarning() string {
	if isAny(f[day]) || isAny(f[weekday]) {
		return ""
	}
	days, ok := readWeekdays(f[weekday])
	if !ok {
		return ""
	}
	warning := fmt.Sprintf("the series runs on the days %q of the month and also on %s, not only when both match",
		f[day], days.words())
	if both := days.within(f[day]); both != "" {
		f[day] = "*"
		f[weekday] = both
		warning += fmt.Sprintf("; for the days that match both, write %q", f)
	}
	return warning
}

// stepWarning warns of a step that looks like an interval, and does not divide its field's cycle.
func (f fields) stepWarning(position int) string {
	field := f[position]
	start, stepText, hasStep := strings.Cut(field, "/")
	step := number(stepText, 1)
	if !hasStep || step == 1 {
		return ""
	}
	c := cycles[position]
	s, isNumeric := readStepped(position, field)
	isOpen := s.open || (!isNumeric && !strings.ContainsAny(start, "-,"))
	if !isOpen || (c.size()%step == 0 && position != weekday) {
		return ""
	}

	warning := fmt.Sprintf("the step in %q starts again in each %s", field, c.period)
	if position == weekday {
		days, ok := readWeekdays(field)
		if !ok {
			return ""
		}
		return warning + ", so it means " + days.words()
	}
	warning += fmt.Sprintf(", so it is not always %d %s from one to the next", step, c.unit)
	if every := f.interval(position); every != "" {
		warning += fmt.Sprintf("; for equal gaps, write %q and give the time of the first run", every)
	}
	return warning
}
