package cron

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The positions of the fields. Refusals store these numbers.
const (
	second = iota
	minute
	hour
	day
	month
	weekday
)

// fields is an expression's fields, by position.
type fields [6]string

// cycle describes the values of a field, which start again in each period.
type cycle struct {
	first, last  int
	unit, period string
	// suffix is the unit as a duration spells it. It is empty if no duration has that unit.
	suffix string
}

var cycles = [...]cycle{
	second:  {0, 59, "seconds", "minute", "s"},
	minute:  {0, 59, "minutes", "hour", "m"},
	hour:    {0, 23, "hours", "day", "h"},
	day:     {1, 31, "days", "month", "d"},
	month:   {1, 12, "months", "year", ""},
	weekday: {0, 6, "days", "week", ""},
}

func (c cycle) size() int { return c.last - c.first + 1 }

// fieldsOf returns the fields of an expression that has 5 or 6 words.
func fieldsOf(words []string) (f fields, ok bool) {
	switch len(words) {
	case 5:
		return fields(slices.Concat([]string{"0"}, words)), true
	case 6:
		return fields(words), true
	}
	return f, false
}

// String returns the expression, without the second if that is 0.
func (f fields) String() string {
	if f[second] == "0" {
		return strings.Join(f[minute:], " ")
	}
	return strings.Join(f[:], " ")
}

// isAny reports whether a field allows every value by a wildcard. A day field that lists every value is
// different, because it then matches days that the other day field does not.
func isAny(field string) bool {
	for item := range strings.SplitSeq(field, ",") {
		if item = strings.TrimSuffix(item, "/1"); item == "*" || item == "?" {
			return true
		}
	}
	return false
}

// isNumber reports whether a text has only digits.
func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// number returns the value of a few digits, or the fallback for any other text.
func number(text string, fallback int) int {
	if !isNumber(text) || len(text) > 6 {
		return fallback
	}
	value, _ := strconv.Atoi(text)
	return value
}

// mapItems applies a function to each item of a list.
func mapItems(list string, change func(item string) string) string {
	if !strings.Contains(list, ",") {
		return change(list)
	}
	items := strings.Split(list, ",")
	for i, item := range items {
		items[i] = change(item)
	}
	return strings.Join(items, ",")
}

// stepped is an item of a field that has a step, such as 8-18/2.
type stepped struct {
	from, to, step int
	// open is set if the item goes on to the end of its field's cycle.
	open bool
}

var steppedItem = regexp.MustCompile(`^(?:[*?]|(\d{1,6})(?:-(\d{1,6}))?)/(\d{1,6})$`)

// readStepped reads an item that has only numbers and wildcards.
func readStepped(position int, item string) (s stepped, ok bool) {
	parts := steppedItem.FindStringSubmatch(item)
	if parts == nil {
		return s, false
	}
	c := cycles[position]
	s = stepped{from: number(parts[1], c.first), to: number(parts[2], c.last), step: number(parts[3], 0)}
	s.open = parts[2] == "" || (s.from == c.first && s.to == c.last)
	return s, c.first <= s.from && s.from <= s.to && s.to <= c.last
}

// specOf returns what go-cron makes of one field, or nil if it refuses the field.
func specOf(position int, field string) *gocron.SpecSchedule {
	schedule, _ := current.parseField(position, field)
	spec, _ := schedule.(*gocron.SpecSchedule)
	return spec
}

// Check reads the fields or the shorthand that a publisher gives for a new series. It returns the
// expression to store, and what [Parse] makes of that. An error is a [problem.ValueError].
func Check(expression string, zone *time.Location) (stored string, schedule *Schedule, err error) {
	given, _ := fieldsOf(strings.Fields(expression))
	stored = Respell(expression)
	schedule, err = Parse(stored, zone)

	var cause *problem.ValueError
	if errors.As(err, &cause) && (cause.Reason == problem.CronField || cause.Reason == problem.CronStep) {
		cause.Details[1] = given[number(cause.Details[0], 0)]
	}
	return stored, schedule, err
}

// Respell rewrites the spellings that [Parse] would refuse, or would read differently from their
// synonyms. It leaves everything else as it is written.
func Respell(expression string) string {
	words := strings.Fields(expression)
	f, ok := fieldsOf(words)
	if !ok {
		return expression
	}
	for position, field := range f {
		f[position] = respellItems(position, field)
	}
	f[hour] = respellHours(f[hour])
	return strings.Join(f[len(f)-len(words):], " ")
}

func respellItems(position int, field string) string {
	return mapItems(field, func(item string) string { return respellItem(position, item) })
}

var lastWeekday = regexp.MustCompile(`(?i)^(\d|[a-z]{3,9})l$`)

func respellItem(position int, item string) string {
	if strings.HasPrefix(item, "/") {
		item = "*" + item
	}
	if position == weekday {
		return lastWeekday.ReplaceAllString(item, "$1#L")
	}
	// go-cron refuses a step that leaves only one value, as in 30/30. A step that is longer than the
	// field's cycle stays refused, because its writer wants an interval that the field cannot give.
	s, ok := readStepped(position, item)
	if ok && s.step > max(1, s.to-s.from) && !outlastsCycle(position, s.step) {
		return strconv.Itoa(s.from)
	}
	return item
}

// outlastsCycle reports whether a step is longer than the shortest period of its field.
func outlastsCycle(position, step int) bool {
	if position == day {
		return step >= cycles[day].size()
	}
	return step > cycles[position].size()
}

// respellHours writes a wildcard for the hours that are one in all but spelling, such as 0/2 and 0-23.
func respellHours(field string) string {
	if s, ok := readStepped(hour, field); ok && s.open && s.from == 0 && isNumber(field[:1]) {
		return strings.TrimSuffix("*/"+strconv.Itoa(s.step), "/1")
	}
	if isNumber(field) || beginsWithWildcard(field) {
		return field
	}
	const everyHour = 1<<24 - 1
	if spec := specOf(hour, field); spec != nil && spec.Hour&everyHour == everyHour {
		return "*"
	}
	return field
}

// interval returns the @every that runs as often as the step in a field suggests. It returns "" if the
// other fields ask for more than a phase.
func (f fields) interval(position int) string {
	s, ok := readStepped(position, f[position])
	if !ok || !s.open || cycles[position].suffix == "" {
		return ""
	}
	for other, field := range f {
		if (other < position && !isNumber(field)) || (other > position && !isAny(field)) {
			return ""
		}
	}
	return "@every " + strconv.Itoa(s.step) + cycles[position].suffix
}
