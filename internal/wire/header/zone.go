package header

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// ZoneLoader finds a time zone by the name that a publisher wrote. Its error, which should be a
// [problem.ValueError], becomes the reason why the message is refused.
type ZoneLoader func(name string) (*time.Location, error)

var (
	// loadedZones caches the zones by their names in lower case. Unknown names are not kept, so
	// publishers cannot make it grow without bound.
	loadedZones sync.Map

	validZoneName = regexp.MustCompile(`^[a-z][a-z\d_+-]*(/[a-z][a-z\d_+-]*){0,2}$`)
	zoneWord      = regexp.MustCompile(`[a-z]+`)
	// offsetZone matches a fixed offset as Java and Python name it. UTC+1 is left out, because POSIX and
	// PostgreSQL take that to be an hour behind UTC.
	offsetZone = regexp.MustCompile(`^(?i:z|(?:utc|gmt)?([+-]\d\d:\d\d))$`)
	// displayName matches a name such as "W. Europe Standard Time", once its spaces are underscores.
	displayName = regexp.MustCompile(`_time(_|$)|^\(utc`)

	// oddZoneWords has the words that the database does not spell with one leading capital.
	oddZoneWords = map[string]string{
		"of": "of", "es": "es", "au": "au", "us": "US", "gmt": "GMT", "utc": "UTC", "uct": "UCT",
		"act": "ACT", "nsw": "NSW", "lhi": "LHI", "mcmurdo": "McMurdo", "dumontdurville": "DumontDUrville",
		"gb": "GB", "in": "IN", "bajanorte": "BajaNorte", "bajasur": "BajaSur", "denoronha": "DeNoronha",
		"comodrivadavia": "ComodRivadavia", "easterisland": "EasterIsland",
	}

	errNotZone      = problem.Because(problem.UnknownZone)
	errDisplayName  = problem.Because(problem.ZoneDisplayName)
	errNoSummerTime = problem.Because(problem.NoSummerTime)
)

// NoZones is a ZoneLoader that knows no time zone.
func NoZones(string) (*time.Location, error) { return nil, errNotZone }

// uncheckedZone stands for a zone that could not be looked up. It contradicts no offset or abbreviation.
var uncheckedZone = time.FixedZone("UTC", 0)

// AnyZone is the ZoneLoader for a program that has no time zone database, and only checks a message before
// it publishes it. It accepts every name, so the times that are read with it are not exact.
func AnyZone(string) (*time.Location, error) { return uncheckedZone, nil }

// LoadZone is the ZoneLoader that finds an IANA zone by its name, in any letter case. It also takes a fixed
// offset, such as +01:00. It is safe for concurrent use.
//
// Containers often have no zone files. This package leaves it to the program to import time/tzdata,
// so that the client does not add the database to every binary.
func LoadZone(name string) (*time.Location, error) {
	if len(name) > maxValueBytes {
		return nil, errNotZone
	}
	// From here on only the lower-case name is used. If the original spelling mattered, the cache would
	// let one instance accept a name that another refuses, depending on what each had seen before.
	lower := strings.ToLower(strings.ReplaceAll(name, " ", "_"))
	cached, _ := loadedZones.Load(lower)
	if zone, isCached := cached.(*time.Location); isCached {
		return zone, nil
	}

	if match := offsetZone.FindStringSubmatch(name); match != nil {
		return fixedZone(match[1])
	}
	switch {
	case displayName.MatchString(lower):
		return nil, errDisplayName
	case !validZoneName.MatchString(lower):
		return nil, errNotZone
	case strings.HasPrefix(lower, "local"):
		// The machine's own zone would differ from one instance to the next.
		return nil, errNotZone
	case lower == "est" || lower == "mst":
		// The database has these, but without the summer time that people mean by them.
		return nil, errNoSummerTime
	}

	capitalized := zoneWord.ReplaceAllStringFunc(lower, capitalizeZoneWord)
	for _, spelling := range []string{capitalized, strings.ToUpper(lower)} {
		if zone, err := time.LoadLocation(spelling); err == nil {
			loadedZones.Store(lower, zone)
			return zone, nil
		}
	}
	return nil, errNotZone
}

// fixedZone returns the zone for an offset such as +01:00. LoadZone finds that zone again by its name.
func fixedZone(offset string) (*time.Location, error) {
	seconds, isValid := offsetSeconds(offset)
	switch {
	case !isValid:
		return nil, errNotZone
	case seconds == 0:
		return time.UTC, nil
	}
	return time.FixedZone(offset, seconds), nil
}

// offsetSeconds reads an offset that a pattern has matched, such as +1, +0100 or +01:00:00. An empty offset
// is zero.
func offsetSeconds(offset string) (total int, isValid bool) {
	hoursText, rest, hasColon := strings.Cut(strings.TrimLeft(offset, "+-"), ":")
	if !hasColon && len(hoursText) > 2 {
		hoursText, rest = hoursText[:2], hoursText[2:]
	}
	minutesText, secondsText, _ := strings.Cut(rest, ":")
	hours, minutes, seconds := optionalNumber(hoursText), optionalNumber(minutesText), optionalNumber(secondsText)
	total = int(clockLength(hours, minutes, seconds) / time.Second)
	if strings.HasPrefix(offset, "-") {
		total = -total
	}
	return total, hours <= 23 && minutes <= 59 && seconds <= 59
}

// atOffset returns the instant at which clocks with an offset show the date and time of wall.
func atOffset(wall time.Time, offset string) (time.Time, error) {
	seconds, isValid := offsetSeconds(offset)
	switch {
	case !isValid:
		return wall, errNoSuchTime
	case seconds == 0:
		return wall, nil
	}
	return wall.Add(-time.Duration(seconds) * time.Second).In(time.FixedZone("", seconds)), nil
}

// capitalizeZoneWord returns a lower-case word as the time zone database spells it.
func capitalizeZoneWord(word string) string {
	if odd, isOdd := oddZoneWords[word]; isOdd {
		return odd
	}
	return strings.ToUpper(word[:1]) + word[1:]
}

// loadZoneArgument is LoadZone for the value of a flag or of a request's field.
func loadZoneArgument(name string) (*time.Location, *problem.Error) {
	name = Trim(name)
	zone, err := LoadZone(name)
	if err != nil {
		return nil, problem.RefuseValue(problem.BadZone, "zone", name, err)
	}
	return zone, nil
}

// inZone returns the instant at which a zone's clocks show the date and time of wall, which is given as
// if in UTC. It fails if a clock change skips or repeats that time.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	// The offset in force is the one of the day before, or the one of the day after. Try both.
	before, fitsBefore := withOffsetAt(wall, zone, wall.Add(-day))
	after, fitsAfter := withOffsetAt(wall, zone, wall.Add(day))
	switch {
	case fitsBefore && fitsAfter && !before.Equal(after):
		return wall, problem.Because(problem.TimeRepeats, zone.String(), before.Format("-07:00"), after.Format("-07:00"))
	case fitsBefore:
		return before, nil
	case fitsAfter:
		return after, nil
	}
	return wall, problem.Because(problem.TimeSkipped, zone.String())
}

// inZoneAs is like inZone, for a time that has an abbreviation such as IST. That alone could be India, Ireland
// or Israel, so the zone must use it at that time. The zone may be nil.
func inZoneAs(wall time.Time, zone *time.Location, shortName string) (time.Time, error) {
	if zone == nil {
		return wall, errAbbreviation
	}
	for _, other := range [...]time.Time{wall.Add(-day), wall.Add(day)} {
		instant, fits := withOffsetAt(wall, zone, other)
		inUse, _ := instant.Zone()
		if fits && strings.EqualFold(inUse, shortName) || zone == uncheckedZone {
			return instant, nil
		}
	}
	return wall, errAbbreviation
}

// withOffsetAt converts wall to an instant, with the offset that a zone has at another time. fits is set
// if the zone has that same offset at the resulting instant.
func withOffsetAt(wall time.Time, zone *time.Location, other time.Time) (instant time.Time, fits bool) {
	_, offset := other.In(zone).Zone()
	instant = wall.Add(-time.Duration(offset) * time.Second).In(zone)
	_, actual := instant.Zone()
	return instant, actual == offset
}
