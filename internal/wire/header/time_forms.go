package header

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// timeForms are the ways to write a date and a time, apart from a number. The first that matches is used.
// None has the day and the month as numbers before the year, because their order would be a guess.
var timeForms = compileForms(
	// ISO 8601 and most databases: 2027-03-04 16:00:00.25+01, 2027/3/4 4:00 PM Europe/Berlin
	`{year}[-/.]{month}[-/.]{day}(?:[T ]{clock}{zone}|{place})`,
	// ISO 8601 with only the hour, or only the date: 2027-03-04T16+01:00, 2027-03-04+01:00
	`{year}-{month}-{day}(?:T(?P<hour>\d\d))?{zone}`,
	// ISO 8601's basic form: 20270304T150000Z
	`(?P<year>(?:19|2[01])\d\d)(?P<month>\d\d)(?P<day>\d\d)`+
		`(?:[T ]?(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?{zone}|{place})`,
	// HTTP, mail and cookies: Thu, 04 Mar 2027 15:00:00 GMT, 04-Mar-2027
	`(?:{weekday})?{day}[ -]{monthName}[ -]{year}(?:{at}{clock}{zone}|{place})`,
	// JavaScript, Java, .NET and SQL Server: Thu Mar 04 2027 16:00:00 GMT+0100, Mar 4, 2027, 4:00 PM
	`(?:{weekday})?{monthName} {day},? {year}(?:{at}{clock}{zone}|{place})`,
	// C, git and PostgreSQL's older style: Thu Mar 4 16:00:00 2027 +0100
	`{weekday}{monthName} {day} {clock} {year}{zone}`,
	`{weekday}{day} {monthName} {clock} {year}{zone}`,
	// date, and Java's Date: Thu Mar 4 15:00:00 UTC 2027
	`{weekday}{monthName} {day} {clock}{zone} {year}`,
	`{weekday}{day} {monthName} {clock}{zone} {year}`,
	// RFC 850 and RFC 822: Thursday, 04-Mar-27 15:00:00 GMT, 04 Mar 27 15:00 +0000
	`{weekday}{day}-{monthName}-(?P<year>\d\d) {clock}{zone}`,
	`(?:{weekday})?{day} {monthName} (?P<year>\d\d) {clock}{zone}`,
)

// formParts are the parts that the forms are made of. Each group is named for a field of writtenTime.
var formParts = strings.NewReplacer(
	"{year}", `(?P<year>\d{4})`,
	"{month}", `(?P<month>\d\d?)`,
	"{day}", `(?P<day>\d\d?)`,
	"{monthName}", `(?P<month>[a-z]{3,9})`,
	"{weekday}", `(?P<weekday>[a-z]{3,9}),? `,
	"{at}", `(?:,| at)? `,
	// SQL Server puts a colon before a fraction of three digits or more.
	"{clock}", `(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+)|:(?P<fraction>\d{3,7}))?)?`+
		`(?: ?(?P<half>[ap]m)\b)?`,
	// A date alone takes no offset, or 20270304-0900 would lose its time of day.
	"{place}", `(?: (?P<name>`+namePattern+`))?`,
	"{zone}", ` ?(?:`+
		// An offset may follow a name, as in GMT+0100 and in Rails' CET +01:00. It may also come before
		// a name, or before the number that Go prints for a zone that has no abbreviation.
		`(?:utc|gmt|[a-z]{3,5} )?(?P<offset>`+offsetPattern+`)(?: (?P<name>`+namePattern+`)| [+-][a-z\d]*)?`+
		`|(?:utc|gmt)(?P<offset>[+-]\d(?::\d\d)?)`+
		`|[a-z]{3,5}(?P<offset>[+-]\d{4})`+
		`|(?P<name>`+namePattern+`)`+
		`)?(?: m=[+-][\d.]+)?`, // Go's monotonic clock reading
)

const (
	offsetPattern = `[+-]\d\d(?::\d\d(?::\d\d)?|\d\d)?`
	// namePattern matches an abbreviation, an IANA name, or the words of a name such as Windows uses.
	namePattern = `[a-z][a-z\d]*(?:/[a-z][\w+-]*)*(?:\.? [a-z][a-z.]*)*`
)

func compileForms(forms ...string) []*regexp.Regexp {
	compiled := make([]*regexp.Regexp, len(forms))
	for i, form := range forms {
		compiled[i] = regexp.MustCompile(`(?i)^` + formParts.Replace(form) + `$`)
	}
	return compiled
}

// writtenTime holds the parts of a time as they were written. A part that the time does not have is empty.
type writtenTime struct {
	weekday, year, month, day      string
	hour, minute, second, fraction string
	// half is AM or PM.
	half   string
	offset string
	// name is the name or the abbreviation of a zone.
	name string
	// isHTTPDate is set if the time is in UTC unless a zone is given.
	isHTTPDate bool
}

// matchForm returns the parts of a text, if it has the given form.
func matchForm(form *regexp.Regexp, text string) (written writtenTime, matches bool) {
	match := form.FindStringSubmatch(text)
	for i, group := range match {
		if i > 0 && group != "" {
			*written.part(form.SubexpNames()[i]) = group
		}
	}
	return written, match != nil
}

// part returns the field for a group of a form.
func (w *writtenTime) part(group string) *string {
	switch group {
	case "weekday":
		return &w.weekday
	case "year":
		return &w.year
	case "month":
		return &w.month
	case "day":
		return &w.day
	case "hour":
		return &w.hour
	case "minute":
		return &w.minute
	case "second":
		return &w.second
	case "fraction":
		return &w.fraction
	case "half":
		return &w.half
	case "offset":
		return &w.offset
	}
	return &w.name
}

// wall returns the date and the time of day, as if they were in UTC.
func (w *writtenTime) wall() (time.Time, error) {
	date, err := w.date()
	if err != nil {
		return date, err
	}
	hour, minute, second := optionalNumber(w.hour), optionalNumber(w.minute), optionalNumber(w.second)
	if w.half != "" {
		if hour < 1 || hour > 12 {
			return date, errNoSuchTime
		}
		hour %= 12
		if strings.EqualFold(w.half, "pm") {
			hour += 12
		}
	}
	// Second 60 is a leap second.
	if hour > 23 || minute > 59 || second > 60 {
		return date, errNoSuchTime
	}
	return date.Add(clockLength(hour, minute, second) + fractionOfSecond(w.fraction)), nil
}

// date returns the beginning of the day, as if it were in UTC.
func (w *writtenTime) date() (time.Time, error) {
	year, month, dayOfMonth := optionalNumber(w.year), time.Month(optionalNumber(w.month)), optionalNumber(w.day)
	if len(w.year) == 2 {
		year = 1969 + (year+31)%100 // as POSIX reads it: 69 is 1969, and 68 is 2068
	}
	if !isDigits(w.month) {
		month = named(w.month, time.January, time.December)
	}

	date := time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC)
	switch {
	case month < 0, w.weekday != "" && named(w.weekday, time.Sunday, time.Saturday) < 0:
		return date, errNotTime
	case date.Month() != month || date.Day() != dayOfMonth:
		return date, errNoSuchTime
	}
	return date, nil
}

// hasWrongWeekday reports whether a valid date falls on another weekday than the one that is written.
func (w *writtenTime) hasWrongWeekday() bool {
	date, _ := w.date()
	return !hasPrefixFold(date.Weekday().String(), w.weekday)
}

// named returns the month or the weekday whose English name begins with a word, or -1.
func named[T interface {
	time.Month | time.Weekday
	String() string
}](word string, first, last T) T {
	for candidate := first; candidate <= last; candidate++ {
		if hasPrefixFold(candidate.String(), word) {
			return candidate
		}
	}
	return -1
}

// optionalNumber reads a group of digits. An empty group is zero.
func optionalNumber(digits string) int {
	if digits == "" {
		return 0
	}
	n, _ := strconv.Atoi(digits)
	return n
}

func clockLength(hours, minutes, seconds int) time.Duration {
	return time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute + time.Duration(seconds)*time.Second
}

// fractionOfSecond reads the digits after a second's point. It rounds up, or a message could be early.
func fractionOfSecond(digits string) time.Duration {
	const places = 9
	digits += "000000000"
	nanos := time.Duration(optionalNumber(digits[:places]))
	if strings.Trim(digits[places:], "0") != "" {
		nanos++
	}
	return nanos
}

// timeNotes is what a time has in brackets and parentheses at its end.
type timeNotes struct {
	// zone is from a suffix such as [Europe/Paris]. isZoneCritical is set if it is written [!Europe/Paris].
	zone           string
	isZoneCritical bool
	// comment is the text in parentheses, where JavaScript puts the zone's long name.
	comment string
}

var errSuffix = problem.Because(problem.UnusableSuffix)

// cutNotes splits the notes off a time. As RFC 9557 says, a suffix such as [key=value] is ignored, unless an
// exclamation mark makes it critical.
func cutNotes(text string) (rest string, notes timeNotes, err error) {
	for {
		before, suffix, found := cutEnclosed(text, "[", "]")
		if !found {
			break
		}
		text = before
		suffix, isCritical := strings.CutPrefix(suffix, "!")
		switch {
		case hasPrefixFold(suffix, "u-ca="): // A calendar says how to show the date, and does not change it.
		case strings.Contains(suffix, "=") && !isCritical:
		case strings.Contains(suffix, "="), suffix == "", notes.zone != "":
			return text, notes, errSuffix
		default:
			notes.zone = suffix
			notes.isZoneCritical = isCritical
		}
	}
	rest, notes.comment, _ = cutEnclosed(text, " (", ")")
	return rest, notes, nil
}

// cutEnclosed splits off the end of a text, if that is between the given marks.
func cutEnclosed(text, opening, closing string) (before, inside string, found bool) {
	unclosed, isClosed := strings.CutSuffix(text, closing)
	start := strings.LastIndex(unclosed, opening)
	if !isClosed || start < 0 {
		return text, "", false
	}
	return strings.TrimSuffix(text[:start], " "), unclosed[start+len(opening):], true
}
