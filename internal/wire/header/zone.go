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

	// oddZoneWords has the words that the database does not spell with one leading capital.
	oddZoneWords = map[string]string{
		"of": "of", "es": "es", "au": "au", "us": "US", "gmt": "GMT", "utc": "UTC", "uct": "UCT",
		"act": "ACT", "nsw": "NSW", "lhi": "LHI", "mcmurdo": "McMurdo", "dumontdurville": "DumontDUrville",
		"gb": "GB", "in": "IN", "bajanorte": "BajaNorte", "bajasur": "BajaSur", "denoronha": "DeNoronha",
		"comodrivadavia": "ComodRivadavia", "easterisland": "EasterIsland",
	}

	errNotZone      = problem.Because(problem.UnknownZone)
	errNoSummerTime = problem.Because(problem.NoSummerTime)
)

// NoZones is a ZoneLoader that knows no time zone.
func NoZones(string) (*time.Location, error) { return nil, errNotZone }

// LoadZone is the ZoneLoader that finds an IANA zone by its name, in any letter case. It is safe for
// concurrent use.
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

	switch {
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

// withOffsetAt converts wall to an instant, with the offset that a zone has at another time. fits is set
// if the zone has that same offset at the resulting instant.
func withOffsetAt(wall time.Time, zone *time.Location, other time.Time) (instant time.Time, fits bool) {
	_, offset := other.In(zone).Zone()
	instant = wall.Add(-time.Duration(offset) * time.Second).In(zone)
	_, actual := instant.Zone()
	return instant, actual == offset
}
