package header

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	// isoTime matches ISO 8601 and its relatives, such as the output of Go's Time.String. Everything
	// after the date is optional. isoFields names its groups.
	isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)` + // the date
		`(?:[T ](\d\d?:\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?` + // the time of day
		` ?(?:(Z|UTC|GMT)|(?:UTC|GMT)?([+-])(\d\d)(?::?(\d\d))?(?: [A-Z+-][A-Z\d]*)?)?` + // the offset
		`(?: M=[+-][\d.]+)?$`) // Go's monotonic clock reading
	unixTime = regexp.MustCompile(`^(\d+)(\.\d+)?$`)
	// zoneSuffix matches a time that ends in a zone, as Java writes it: [Europe/Paris].
	zoneSuffix = regexp.MustCompile(`^(.*?) ?\[!?([^\]]+)\]$`)
	// zoneComment matches the zone's long name at the end of JavaScript's Date.toString.
	zoneComment = regexp.MustCompile(` \([^)]*\)$`)

	// These two match times that are refused, so that the refusal can say why.
	localDate        = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`)
	zoneAbbreviation = regexp.MustCompile(`:\d\d [A-Z]{2,4}T\b`)
)

// earliestTime is the earliest time that a header may give.
var earliestTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

var (
	errNotTime      = problem.Because(problem.NotTime)
	errNoSuchTime   = problem.Because(problem.NoSuchTime)
	errLocalDate    = problem.Because(problem.AmbiguousDate)
	errAbbreviation = problem.Because(problem.ZoneAbbreviation)
	errNoOffset     = problem.Because(problem.NoOffset)
	errTooEarly     = problem.Because(problem.TimeTooEarly)
	errTooFar       = problem.Because(problem.TimeTooFar)
)

// namedMonthLayouts are the accepted layouts that spell out the month. They allow only an offset, GMT
// or UTC, because Go would silently read any other abbreviation as UTC.
var namedMonthLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 GMT",
	"Mon, 2 Jan 2006 15:04:05 UTC",
	"Mon, 2 Jan 2006 15:04:05 -0700",
	"Monday, 02-Jan-06 15:04:05 GMT",
	"Mon Jan 2 15:04:05 UTC 2006",
	"Mon Jan 2 2006 15:04:05 GMT-0700",
}

// asctimeLayout is HTTP's third form of date. It has no zone, and means GMT unless a zone is given.
const asctimeLayout = "Mon Jan 2 15:04:05 2006"

// timeReader reads times in the spellings that people and their libraries use.
type timeReader struct {
	now time.Time
	// zone is the zone of a time that has neither an offset nor a zone of its own. It may be nil.
	zone     *time.Location
	loadZone ZoneLoader
}

// parse reads a time, and checks that it is plausible. zoned is set if the result depends on the time
// zone database.
func (r *timeReader) parse(value string) (t time.Time, zoned bool, err error) {
	if len(value) > maxValueBytes {
		return time.Time{}, false, errValueSize
	}
	t, zoned, err = r.read(value)
	switch {
	case err != nil:
	case t.Before(earliestTime):
		err = errTooEarly
	case t.Sub(r.now) > horizon:
		err = errTooFar
	}
	return t, zoned, err
}

// read tries each spelling in turn.
func (r *timeReader) read(value string) (t time.Time, zoned bool, err error) {
	// RFC 3339 is the usual spelling, and Go reads it fastest. But Go would round a long fraction down.
	if !hasLongFraction(value) {
		if t, err := time.Parse(time.RFC3339, value); err == nil {
			return t, false, nil
		}
	}

	text := collapseSpace(value)
	zoneName := ""
	if match := zoneSuffix.FindStringSubmatch(text); match != nil {
		text = match[1]
		zoneName = match[2]
	}
	text = strings.ToUpper(zoneComment.ReplaceAllString(text, ""))

	if match := isoTime.FindStringSubmatch(text); match != nil {
		return r.readISO(newISOFields(match), zoneName)
	}
	if match := unixTime.FindStringSubmatch(text); match != nil {
		t, err = readUnix(match[1], match[2])
		return t, false, err
	}
	for _, layout := range namedMonthLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, false, nil
		}
	}
	if wall, err := time.Parse(asctimeLayout, text); err == nil {
		if r.zone == nil {
			return wall, false, nil
		}
		t, err = inZone(wall, r.zone)
		return t, true, err
	}

	switch {
	case zoneAbbreviation.MatchString(text):
		return time.Time{}, false, errAbbreviation
	case localDate.MatchString(text):
		return time.Time{}, false, errLocalDate
	}
	return time.Time{}, false, errNotTime
}

// hasLongFraction reports whether a time's fraction of a second is finer than a nanosecond.
func hasLongFraction(value string) bool {
	_, afterPoint, _ := strings.Cut(strings.Replace(value, ",", ".", 1), ".")
	return strings.IndexAny(afterPoint, "Z+-") > 9
}

// isoFields holds the groups that isoTime matched. A part that the time does not have is empty or zero.
type isoFields struct {
	date string
	// clock is the hour and the minute.
	clock    string
	seconds  int
	fraction string
	// isUTC is set by Z, UTC or GMT with no offset.
	isUTC         bool
	offsetSign    string
	offsetHours   int
	offsetMinutes int
}

func newISOFields(match []string) isoFields {
	return isoFields{
		date:          match[1],
		clock:         match[2],
		seconds:       optionalNumber(match[3]),
		fraction:      match[4],
		isUTC:         match[5] != "",
		offsetSign:    match[6],
		offsetHours:   optionalNumber(match[7]),
		offsetMinutes: optionalNumber(match[8]),
	}
}

// optionalNumber reads a group of digits. An empty group is zero.
func optionalNumber(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// readISO returns the time that the fields give. Their own offset wins over zoneName, which is the zone
// in the time's suffix, and that wins over the reader's zone.
func (r *timeReader) readISO(fields isoFields, zoneName string) (t time.Time, zoned bool, err error) {
	if fields.clock == "" {
		fields.clock = "00:00"
	}
	wall, err := time.Parse("2006-01-02 15:04", fields.date+" "+fields.clock)
	// Second 60 is a leap second.
	if err != nil || fields.seconds > 60 || fields.offsetHours > 23 || fields.offsetMinutes > 59 {
		return time.Time{}, false, errNoSuchTime
	}
	nanos, _ := roundUp(scale("0."+fields.fraction+"0", time.Second))
	wall = wall.Add(time.Duration(fields.seconds)*time.Second + time.Duration(nanos))

	offset := time.Duration(fields.offsetHours)*time.Hour + time.Duration(fields.offsetMinutes)*time.Minute
	switch {
	case fields.offsetSign == "-":
		return wall.Add(offset), false, nil
	case fields.offsetSign == "+" || fields.isUTC:
		return wall.Add(-offset), false, nil
	}

	zone := r.zone
	if zoneName != "" {
		zone, err = r.loadZone(zoneName)
		if err != nil {
			return time.Time{}, false, err
		}
	}
	if zone == nil {
		return time.Time{}, false, errNoOffset
	}
	t, err = inZone(wall, zone)
	return t, true, err
}

// readUnix reads a Unix time in seconds or milliseconds. The number of digits tells which: 12 digits of
// seconds would be after the year 5000, and 11 digits of milliseconds would be before 1974.
func readUnix(whole, fraction string) (time.Time, error) {
	unit := time.Second
	if len(whole) > 11 {
		unit = time.Millisecond
	}
	nanos, fits := roundUp(scale(whole+fraction, unit))
	if !fits {
		return time.Time{}, errTooFar
	}
	return time.Unix(0, nanos), nil
}

// ParseMoment reads the value of a flag or of a request's field. The value may be a time as Delayer-At
// takes it, a duration from now, or "now". what names the flag or field in a refusal. zoneName may be
// empty.
func ParseMoment(what, value, zoneName string, now time.Time) (time.Time, *problem.Error) {
	reader := timeReader{now: now, loadZone: LoadZone}
	if Trim(zoneName) != "" {
		zone, refusal := loadZoneArgument(zoneName)
		if refusal != nil {
			return now, refusal
		}
		reader.zone = zone
	}
	if strings.EqualFold(Trim(value), "now") {
		return now, nil
	}
	if d, err := ParseDuration(value); err == nil {
		return now.Add(d), nil
	}
	moment, _, err := reader.parse(Trim(value))
	if err != nil {
		return now, problem.RefuseValue(problem.BadTime, what, value, err)
	}
	return moment, nil
}
