package header

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	// unixTime matches a Unix time, also with the @ of date and PHP.
	unixTime = regexp.MustCompile(`^@?(\d+(?:\.\d+)?)$`)
	// dotNetTime matches a time in .NET's older JSON. The offset does not change what the number means.
	dotNetTime = regexp.MustCompile(`(?i)^\\?/date\((\d+)(?:[+-]\d{4})?\)\\?/$`)
	// httpDate matches the form of HTTP's dates that has no zone: Thu Mar 4 15:00:00 2027.
	httpDate = regexp.MustCompile(`^(?i)[a-z]{3} [a-z]{3} \d\d? \d\d?:\d\d:\d\d([.,]\d+)? \d{4}$`)
	// abbreviation matches the short name of a zone's offset, such as CET or WITA.
	abbreviation = regexp.MustCompile(`^[A-Za-z]{1,5}$`)

	// These match a comment that names a zone: exactly, or as CET, Eastern Time and Windows' UTC+01:00 do.
	zoneComment = regexp.MustCompile(
		`^(?i:utc|(?:africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific|etc|us)/\S+)$`)
	vagueZoneComment = regexp.MustCompile(`^[A-Z]{1,4}T$|^[A-Z].* Time\b|^(?:UTC|GMT)?[+-]\d\d:\d\d$`)

	// meantAsDelay matches a text that lacks what a time has: a time of day, or the digits of a year.
	meantAsDelay = regexp.MustCompile(`^[^:\d]*(\d{1,3}[^:\d]+)*\d{0,7}$`)

	// These two match times that are refused, so that the refusal can say why.
	localDate = regexp.MustCompile(`^\d\d?[/.-] ?\d\d?[/.-] ?\d{2,4}\b`)
	timeOfDay = regexp.MustCompile(`^([01]?\d|2[0-3]):\d\d(:\d\d([.,]\d+)?)?$`)
)

var (
	// earliestTime is the earliest time that a header may give.
	earliestTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	// latestUnixTime is the latest time that a number may give.
	latestUnixTime = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
)

var (
	errNotTime      = problem.Because(problem.NotTime)
	errNoSuchTime   = problem.Because(problem.NoSuchTime)
	errLocalDate    = problem.Because(problem.AmbiguousDate)
	errAbbreviation = problem.Because(problem.ZoneAbbreviation)
	errNoOffset     = problem.Because(problem.NoOffset)
	errTooEarly     = problem.Because(problem.TimeTooEarly)
	errTooFar       = problem.Because(problem.TimeTooFar)
)

// timeReader reads times in the spellings that people, runtimes and databases use.
type timeReader struct {
	level level.Level
	now   time.Time
	// zone is the zone of a time that has neither an offset nor a zone of its own. It may be nil.
	zone     *time.Location
	loadZone ZoneLoader
	// forLog is set if the time is that of an entry in the log. Its offset is then not compared with its zone,
	// because instances whose time zone databases differ must all come to the same result.
	forLog bool
	// doubt says why a time that was accepted may not mean what its writer thinks. It is nil if there is none.
	doubt error
}

// ParseTime reads a time of any year. zone is for a time that has neither an offset nor a zone of its own,
// and may be nil. The result has the offset or the zone in which the time was written.
func ParseTime(value string, zone *time.Location) (time.Time, error) {
	reader := timeReader{level: level.Current, zone: zone, loadZone: LoadZone}
	t, _, err := reader.read(value)
	return t, err
}

// ParseMoment reads the value of a flag or of a request's field. The value may be a time as Delayer-At
// takes it, a duration from now with or without "in" before it, or "now". what names the flag or field in a
// refusal. zoneName may be empty.
func ParseMoment(what, value, zoneName string, now time.Time) (time.Time, *problem.Error) {
	reader := timeReader{level: level.Current, now: now, loadZone: LoadZone}
	if Trim(zoneName) != "" {
		zone, refusal := loadZoneArgument(zoneName)
		if refusal != nil {
			return now, refusal
		}
		reader.zone = zone
	}
	moment, err := reader.parseMoment(Trim(value))
	if err != nil {
		return now, problem.RefuseValue(problem.BadTime, what, value, err)
	}
	return moment, nil
}

func (r *timeReader) parseMoment(text string) (time.Time, error) {
	const in = "in "
	switch {
	case len(text) > maxValueBytes:
		return time.Time{}, errValueSize
	case strings.EqualFold(text, "now"):
		return r.now, nil
	case timeOfDay.MatchString(text):
		return time.Time{}, problem.Because(problem.TimeOrDelay)
	case hasPrefixFold(text, in):
		delay, err := ParseDuration(text[len(in):])
		return r.now.Add(delay), err
	}
	delay, delayErr := ParseDuration(text)
	if delayErr == nil {
		return r.now.Add(delay), nil
	}
	moment, _, err := r.parse(text)
	if err != nil && meantAsDelay.MatchString(text) && !errors.Is(delayErr, errNotDuration) {
		return moment, delayErr
	}
	return moment, err
}

// parse reads a time, and checks that it is plausible. zoned is set if the result depends on the time
// zone database.
func (r *timeReader) parse(value string) (t time.Time, zoned bool, err error) {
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

// read is parse for a time of any year.
func (r *timeReader) read(value string) (t time.Time, zoned bool, err error) {
	if len(value) > maxValueBytes {
		return time.Time{}, false, errValueSize
	}
	if t, isUsual := parseRFC3339(value); isUsual {
		return t, false, nil
	}
	if r.level.HasReleasedGrammar() {
		return r.readReleased(collapseSpace(value))
	}
	return r.readForms(collapseSpace(value))
}

// parseRFC3339 is the fast path for the usual spelling. It declines a fraction of a second that is finer than
// a nanosecond, which Go would round down.
func parseRFC3339(value string) (t time.Time, ok bool) {
	_, afterPoint, _ := strings.Cut(strings.Replace(value, ",", ".", 1), ".")
	if strings.IndexAny(afterPoint, "Z+-") > 9 {
		return time.Time{}, false
	}
	t, err := time.ParseInLocation(time.RFC3339, value, time.UTC)
	return t, err == nil
}

// readForms tries each spelling in turn.
func (r *timeReader) readForms(text string) (t time.Time, zoned bool, err error) {
	// JSON leaves quotes around a time, and some locales have a minus sign of their own.
	text = strings.ReplaceAll(strings.Trim(text, `"`), "\u2212", "-")
	text, notes, err := cutNotes(text)
	if err != nil {
		return time.Time{}, false, err
	}
	// The usual Unix times are read first, since no form has their number of digits.
	if (len(text) == 10 || len(text) == 13) && isDigits(text) {
		t, err = readUnix(text)
		return t, false, err
	}
	for _, form := range timeForms {
		if written, matches := matchForm(form, text); matches {
			written.isHTTPDate = httpDate.MatchString(text)
			return r.resolve(&written, notes)
		}
	}
	if match := unixTime.FindStringSubmatch(text); match != nil {
		t, err = readUnix(match[1])
		return t, false, err
	}
	if match := dotNetTime.FindStringSubmatch(text); match != nil {
		t, err = sinceEpoch(match[1], time.Millisecond)
		return t, false, err
	}
	if localDate.MatchString(text) {
		return time.Time{}, false, errLocalDate
	}
	return time.Time{}, false, errNotTime
}

// resolve returns the instant that a written time means. What the time itself says wins over the reader's
// zone, but its parts must not contradict each other.
func (r *timeReader) resolve(written *writtenTime, notes timeNotes) (t time.Time, zoned bool, err error) {
	wall, err := written.wall()
	if err != nil {
		return time.Time{}, false, err
	}
	if written.hasWrongWeekday() {
		r.doubt = problem.Because(problem.WrongWeekday)
	}
	name := written.name
	if name == "" && written.offset == "" && notes.zone == "" {
		name = r.zoneIn(notes.comment)
	}
	shortName := ""
	switch {
	case abbreviation.MatchString(name):
		shortName = strings.ToUpper(name)
	case name != "" && notes.zone != "":
		return time.Time{}, false, errSuffix
	case name != "":
		notes.zone = name
	}

	if written.offset != "" || isUTC(shortName) {
		t, err = r.resolveOffset(wall, written, notes)
		return t, false, err
	}
	zone := r.zone
	if notes.zone != "" {
		zone, err = r.loadZone(notes.zone)
	}
	switch {
	case err != nil:
	case shortName != "":
		t, err = inZoneAs(wall, zone, shortName)
	case zone == nil && written.isHTTPDate:
		r.doubt = errNoOffset // HTTP means UTC by it, but C's ctime prints local time in the same form.
		return wall, false, nil
	case zone == nil:
		err = errNoOffset
	default:
		t, err = inZone(wall, zone)
	}
	return t, true, err
}

// zoneIn returns the zone that the comment of a time with no offset names, or "" if the comment is to be ignored.
// A vague name is taken to describe the reader's zone, if that is other than UTC.
func (r *timeReader) zoneIn(comment string) string {
	isInUTC := r.zone == nil || r.zone == time.UTC
	switch {
	case comment == "Coordinated Universal Time", isInUTC && comment == "Greenwich Mean Time":
		return "UTC"
	case zoneComment.MatchString(comment), isInUTC && vagueZoneComment.MatchString(comment):
		return comment
	}
	return ""
}

func isUTC(shortName string) bool {
	return shortName == "Z" || shortName == "UTC" || shortName == "GMT" || shortName == "UT"
}

// resolveOffset is resolve for a time that has an offset or is in UTC.
func (r *timeReader) resolveOffset(wall time.Time, written *writtenTime, notes timeNotes) (time.Time, error) {
	t, err := atOffset(wall, written.offset)
	if err != nil {
		return t, err
	}
	_, offset := t.Zone()
	switch name := strings.ToUpper(written.name); {
	case name == "AM" && wall.Hour() >= 12, name == "PM" && wall.Hour() < 12, name == "BC":
		return t, errNotTime // These would pass for the offset's abbreviation, but they change the time.
	case written.hour == "" && offset < -12*60*60:
		return t, errNotTime // No zone is that far behind, so 2027-03-04-15:00 has a time of day.
	case notes.zone == "", r.forLog:
		return t, nil
	}
	return r.compareWithZone(t, written.offset, notes)
}

// compareWithZone returns a time that has an offset in the zone that it also names. If the two disagree, the
// offset wins, unless the zone is marked as critical. The writer may just have another time zone database.
func (r *timeReader) compareWithZone(t time.Time, writtenOffset string, notes timeNotes) (time.Time, error) {
	zone, err := r.loadZone(notes.zone)
	if err != nil && notes.isZoneCritical {
		return t, err
	}
	if zone == nil || zone == uncheckedZone {
		return t, nil // The offset is enough.
	}
	_, offset := t.Zone()
	local := t.In(zone)
	// By RFC 9557, Z and -00:00 give the instant, and say nothing about the local offset.
	isLocal := writtenOffset != "" && (offset != 0 || writtenOffset[0] == '+')
	if _, actual := local.Zone(); !isLocal || actual == offset {
		return local, nil
	}
	contradiction := problem.Because(problem.OffsetNotOfZone, zone.String(), local.Format("-07:00"))
	if notes.isZoneCritical {
		return t, contradiction
	}
	r.doubt = contradiction
	return t, nil
}

// findZone loads a zone, if the reader's level knows that kind of name.
func (r *timeReader) findZone(name string) (*time.Location, error) {
	if r.level.HasReleasedGrammar() {
		return r.findReleasedZone(name)
	}
	return r.loadZone(name)
}

// readUnix reads a Unix time in seconds, milliseconds, microseconds or nanoseconds. From 2000 to 2200, no
// two of those units give numbers of the same size. Any other number is refused, since its unit is unknown.
func readUnix(number string) (time.Time, error) {
	whole, _, _ := strings.Cut(strings.TrimLeft(number, "0"), ".")
	unit := time.Second
	for digits := len(whole); digits > 11 && unit > time.Nanosecond; digits -= 3 {
		unit /= 1000
	}
	t, err := sinceEpoch(number, unit)
	switch {
	case err != nil:
	case t.Before(earliestTime):
		err = errTooEarly
	case t.After(latestUnixTime):
		err = errTooFar
	}
	return t, err
}

// sinceEpoch returns the time that is a decimal number of units after 1970 began.
func sinceEpoch(number string, unit time.Duration) (time.Time, error) {
	nanos, fits := roundUp(scale(number, unit))
	if !fits {
		return time.Time{}, errTooFar
	}
	return time.Unix(0, nanos).UTC(), nil
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
