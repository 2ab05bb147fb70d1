package header

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file is frozen. It is how the first release read times, durations and zones, mistakes included.
// Entries at format level 1 are still read this way, and must get the same results and the same refusals.

var (
	// releasedISOTime has the groups of the current forms, so that a writtenTime can hold them.
	releasedISOTime = regexp.MustCompile(`^(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)` +
		`(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?` +
		` ?(?:(?P<name>Z|UTC|GMT)|(?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?)(?: [A-Z+-][A-Z\d]*)?)?` +
		`(?: M=[+-][\d.]+)?$`)
	releasedUnixTime     = regexp.MustCompile(`^(\d+)(\.\d+)?$`)
	releasedZoneSuffix   = regexp.MustCompile(`^(.*?) ?\[!?([^\]]+)\]$`)
	releasedComment      = regexp.MustCompile(` \([^)]*\)$`)
	releasedAbbreviation = regexp.MustCompile(`:\d\d [A-Z]{2,4}T\b`)
	releasedLocalDate    = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`)

	releasedTerm         = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? (?:and )?)?`)
	releasedISODuration  = regexp.MustCompile(`^p((?:[\d.,]+[wd])*)(?:t((?:[\d.,]+[hms])+))?$`)
	releasedCalendarUnit = regexp.MustCompile(`^p[\d.,y]*[ym]|\d ?(y|yrs?|years?|mos?|mon|months?)\b`)
)

var releasedLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 GMT",
	"Mon, 2 Jan 2006 15:04:05 UTC",
	"Mon, 2 Jan 2006 15:04:05 -0700",
	"Monday, 02-Jan-06 15:04:05 GMT",
	"Mon Jan 2 15:04:05 UTC 2006",
	"Mon Jan 2 2006 15:04:05 GMT-0700",
}

// readReleased is the first release's timeReader.readForms.
func (r *timeReader) readReleased(text string) (t time.Time, zoned bool, err error) {
	zoneName := ""
	if match := releasedZoneSuffix.FindStringSubmatch(text); match != nil {
		text = match[1]
		zoneName = match[2]
	}
	text = strings.ToUpper(releasedComment.ReplaceAllString(text, ""))

	if written, matches := matchForm(releasedISOTime, text); matches {
		return r.resolveReleased(&written, zoneName)
	}
	if match := releasedUnixTime.FindStringSubmatch(text); match != nil {
		unit := time.Second
		if len(match[1]) > 11 {
			unit = time.Millisecond
		}
		t, err = sinceEpoch(match[0], unit)
		return t, false, err
	}
	for _, layout := range releasedLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, false, nil
		}
	}
	if wall, err := time.Parse("Mon Jan 2 15:04:05 2006", text); err == nil {
		if r.zone == nil {
			return wall, false, nil
		}
		t, err = inZone(wall, r.zone)
		return t, true, err
	}

	switch {
	case releasedAbbreviation.MatchString(text):
		return time.Time{}, false, errAbbreviation
	case releasedLocalDate.MatchString(text):
		return time.Time{}, false, errLocalDate
	}
	return time.Time{}, false, errNotTime
}

// resolveReleased lets a time's own offset win over the zone in its suffix, and that over the reader's zone.
func (r *timeReader) resolveReleased(written *writtenTime, zoneName string) (t time.Time, zoned bool, err error) {
	wall, err := written.wall()
	if err != nil {
		return time.Time{}, false, err
	}
	if written.offset != "" || written.name != "" {
		t, err = atOffset(wall, written.offset)
		return t, false, err
	}

	zone := r.zone
	if zoneName != "" {
		zone, err = r.findReleasedZone(zoneName)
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

// findReleasedZone knows only the names in the time zone database.
func (r *timeReader) findReleasedZone(name string) (*time.Location, error) {
	zone, err := r.loadZone(name)
	if offsetZone.MatchString(name) || errors.Is(err, errDisplayName) {
		return nil, errNotZone
	}
	return zone, err
}

// readReleasedDuration is the first release's readDuration.
func readReleasedDuration(text string) (time.Duration, error) {
	switch {
	case strings.HasPrefix(text, "-"), strings.HasPrefix(text, "pt-"):
		return 0, errNegative
	case bareNumber.MatchString(text):
		return 0, problem.Because(problem.NoUnit, text)
	case releasedCalendarUnit.MatchString(text):
		return 0, errCalendarUnit
	}
	if iso := releasedISODuration.FindStringSubmatch(text); iso != nil {
		text = strings.ReplaceAll(iso[1]+iso[2], ",", ".")
	}
	for rest := text; rest != ""; {
		term := releasedTerm.FindStringSubmatch(rest)
		if term == nil || units[term[2]] == 0 {
			return 0, errNotDuration
		}
		rest = rest[len(term[0]):]
	}
	return sumTerms(text)
}
