package header

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // containers often have no zone files

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	zones    sync.Map // lower-case name to *time.Location; only real zones are kept
	zoneName = regexp.MustCompile(`^[a-z][a-z\d_+-]*(/[a-z][a-z\d_+-]*){0,2}$`)
	zoneWord = regexp.MustCompile(`[a-z]+`)

	// Words that the database does not write with one leading capital.
	oddZoneWords = map[string]string{
		"of": "of", "es": "es", "au": "au", "us": "US", "gmt": "GMT", "utc": "UTC", "uct": "UCT",
		"act": "ACT", "nsw": "NSW", "lhi": "LHI", "mcmurdo": "McMurdo", "dumontdurville": "DumontDUrville",
		"gb": "GB", "in": "IN", "bajanorte": "BajaNorte", "bajasur": "BajaSur", "denoronha": "DeNoronha",
		"comodrivadavia": "ComodRivadavia", "easterisland": "EasterIsland",
	}

	errNotZone = errors.New("unknown time zone; use an IANA name, such as Europe/Paris or UTC")
)

// LoadZone finds an IANA zone by its name in any letter case.
func LoadZone(name string) (*time.Location, error) {
	if len(name) > maxValueBytes {
		return nil, errNotZone
	}
	// Only this may decide, or an instance would know a name that another refuses, by what it had met before.
	lower := strings.ToLower(strings.ReplaceAll(name, " ", "_"))
	if known, ok := zones.Load(lower); ok {
		if zone, isZone := known.(*time.Location); isZone {
			return zone, nil
		}
	}
	// The machine's own zone would differ from one instance to the next.
	if !zoneName.MatchString(lower) || strings.HasPrefix(lower, "local") {
		return nil, errNotZone
	}
	// The database has these, but without the summer time that people mean by them.
	if lower == "est" || lower == "mst" {
		return nil, errors.New("an abbreviation leaves summer time open; name the place, such as America/New_York or America/Denver")
	}
	capitalised := zoneWord.ReplaceAllStringFunc(lower, func(word string) string {
		if odd, ok := oddZoneWords[word]; ok {
			return odd
		}
		return strings.ToUpper(word[:1]) + word[1:]
	})
	for _, spelling := range []string{capitalised, strings.ToUpper(lower)} {
		if zone, err := time.LoadLocation(spelling); err == nil {
			zones.Store(lower, zone)
			return zone, nil
		}
	}
	return nil, errNotZone
}

// zoneGiven is LoadZone for a flag or a request's field.
func zoneGiven(name string) (*time.Location, *problem.Error) {
	zone, err := LoadZone(Trim(name))
	if err != nil {
		return nil, problem.New(problem.BadZone, "zone %s: %v", problem.Quote(Trim(name)), err)
	}
	return zone, nil
}

// inZone finds the one instant at which the zone's clocks show wall, which is given in UTC.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	var found []time.Time
	for _, near := range []time.Duration{-day, day} {
		_, offset := wall.Add(near).In(zone).Zone()
		instant := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := instant.Zone(); actual == offset && (len(found) == 0 || !found[0].Equal(instant)) {
			found = append(found, instant)
		}
	}
	switch len(found) {
	case 0:
		return wall, fmt.Errorf("the clocks of %s skip that time; choose another, or add an offset", zone)
	case 1:
		return found[0], nil
	}
	return wall, fmt.Errorf("the clocks of %s show that time twice; add the offset, %s or %s",
		zone, found[0].Format("-07:00"), found[1].Format("-07:00"))
}
