package header

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	// The time, offset, abbreviation and monotonic reading of Go's Time.String are each optional.
	isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?` +
		` ?(?:(Z|UTC|GMT)|(?:UTC|GMT)?([+-])(\d\d)(?::?(\d\d))?(?: [A-Z+-][A-Z\d]*)?)?(?: M=[+-][\d.]+)?$`)
	unixTime     = regexp.MustCompile(`^(\d+)(\.\d+)?$`)
	localDate    = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`)
	abbreviation = regexp.MustCompile(`:\d\d [A-Z]{2,4}T\b`)
	zoneSuffix   = regexp.MustCompile(`^(.*?) ?\[!?([^\]]+)\]$`)
	// JavaScript's Date.toString ends in the zone's long name.
	zoneComment = regexp.MustCompile(` \([^)]*\)$`)

	earliest = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

	errNotTime  = errors.New("not a time; write one like 2027-03-04T15:00:00Z, or Unix seconds")
	errNoOffset = errors.New("it has no offset; add Z or one like +01:00, or name a zone with " + TimeZone + " or --zone")
	errTooFar   = errors.New("more than 100 years ahead; check the year, and that a Unix time is in seconds or milliseconds")
)

// Only offsets, GMT and UTC: Go would read any other abbreviation as UTC without a word.
var wordyLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 GMT",
	"Mon, 2 Jan 2006 15:04:05 UTC",
	"Mon, 2 Jan 2006 15:04:05 -0700",
	"Monday, 02-Jan-06 15:04:05 GMT",
	"Mon Jan 2 15:04:05 UTC 2006",
	"Mon Jan 2 2006 15:04:05 GMT-0700",
}

// parseTime reads a due time. zoned says that the result rests on the time zone database.
func parseTime(value string, zone *time.Location, now time.Time, loadZone ZoneLoader) (due time.Time, zoned bool, err error) {
	if len(value) > maxValueBytes {
		return due, false, errValueSize
	}
	due, zoned, err = readTime(value, zone, loadZone)
	switch {
	case err != nil:
	case due.Before(earliest):
		err = errors.New("before the year 2000, so probably a time that was never set; for now, use " + In + ": 0s")
	case due.Sub(now) > horizon:
		err = errTooFar
	}
	return due, zoned, err
}

func readTime(value string, zone *time.Location, loadZone ZoneLoader) (due time.Time, zoned bool, err error) {
	// The usual spelling, when its fraction is short enough to need no rounding.
	if _, fraction, _ := strings.Cut(strings.Replace(value, ",", ".", 1), "."); strings.IndexAny(fraction, "Z+-") <= 9 {
		if due, err = time.Parse(time.RFC3339, value); err == nil {
			return due, false, nil
		}
	}
	text, zoneName := tidy(value), ""
	if parts := zoneSuffix.FindStringSubmatch(text); parts != nil {
		text, zoneName = parts[1], parts[2]
	}
	text = strings.ToUpper(zoneComment.ReplaceAllString(text, ""))

	if parts := isoTime.FindStringSubmatch(text); parts != nil {
		return readISO(parts, zone, zoneName, loadZone)
	}
	if parts := unixTime.FindStringSubmatch(text); parts != nil {
		due, err = readUnix(parts[1], parts[2])
		return due, false, err
	}
	for _, layout := range wordyLayouts {
		if due, err = time.Parse(layout, text); err == nil {
			return due, false, nil
		}
	}
	// HTTP's third form has no zone and means GMT.
	if due, err = time.Parse("Mon Jan 2 15:04:05 2006", text); err == nil {
		if zone == nil {
			return due, false, nil
		}
		due, err = inZone(due, zone)
		return due, true, err
	}
	if abbreviation.MatchString(text) {
		return due, false, errors.New("a zone's abbreviation can mean several offsets; write one like +01:00, or name an IANA zone")
	}
	if localDate.MatchString(text) {
		return due, false, errors.New("the order of day and month is unknown; write the year first, as in 2027-03-04T15:00:00Z")
	}
	return due, false, errNotTime
}

func readISO(parts []string, zone *time.Location, zoneName string, loadZone ZoneLoader) (due time.Time, zoned bool, err error) {
	date, clock, fraction, utc, sign := parts[1], cmp.Or(parts[2], "00:00"), parts[4], parts[5], parts[6]
	seconds, offsetHours, offsetMinutes := digits(parts[3]), digits(parts[7]), digits(parts[8])

	wall, err := time.Parse("2006-01-02 15:04", date+" "+clock)
	if err != nil || seconds > 60 || offsetHours > 23 || offsetMinutes > 59 {
		return due, false, errors.New("no such date or time; check each field, in the order year, month, day")
	}
	nanos, _ := roundUp(scale("0."+fraction+"0", time.Second))
	wall = wall.Add(seconds*time.Second + time.Duration(nanos))

	offset := offsetHours*time.Hour + offsetMinutes*time.Minute
	switch {
	case sign == "-":
		return wall.Add(offset), false, nil
	case sign == "+" || utc != "":
		return wall.Add(-offset), false, nil
	case zoneName != "":
		if zone, err = loadZone(zoneName); err != nil {
			return due, false, err
		}
	case zone == nil:
		return due, false, errNoOffset
	}
	due, err = inZone(wall, zone)
	return due, true, err
}

// readUnix tells the unit by the size: 12 digits of seconds are past the year 5000, and 11 digits
// of milliseconds are before 1974.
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

func digits(text string) time.Duration {
	n, _ := strconv.Atoi(text) // empty is zero
	return time.Duration(n)
}

// ParseMoment reads a time as Delayer-At does, or a duration from now, or "now". An empty zone is none.
func ParseMoment(what, value, zoneName string, now time.Time) (time.Time, *problem.Error) {
	var zone *time.Location
	if Trim(zoneName) != "" {
		var refusal *problem.Error
		if zone, refusal = zoneGiven(zoneName); refusal != nil {
			return now, refusal
		}
	}
	if d, err := ParseDuration(value); err == nil || strings.EqualFold(Trim(value), "now") {
		return now.Add(d), nil
	}
	moment, _, err := parseTime(Trim(value), zone, now, LoadZone)
	if err != nil {
		return now, problem.New(problem.BadTime, "%s %s: %v", what, problem.Quote(value), err)
	}
	return moment, nil
}
