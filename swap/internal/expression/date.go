package expression

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// exprLayouts are the layouts of Expr's own date that take more than the headers do: a time of day alone, a time
// that a clock change skips or repeats, and any abbreviation of a zone.
var exprLayouts = []string{time.TimeOnly, time.DateTime, time.RFC822, time.RFC850, time.RFC1123}

// hoursAhead has the offsets of the abbreviations that RFC 822 defines, and of common ones that have one meaning in
// the time zone database.
var hoursAhead = map[string]float64{
	"GMT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
	"HST": -10, "AKST": -9, "AKDT": -8, "AST": -4, "ADT": -3,
	"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
	"WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "PKT": 5, "WIB": 7, "HKT": 8, "JST": 9, "KST": 9,
	"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}

// date implements date(text), date(text, layout) and date(text, layout, zone). With no layout it reads a time
// as Delayer-At does, but of any year. A time that has no offset is in UTC, unless a zone is named.
// Like Expr's own date, it also takes the result of timezone before its other arguments.
func date(arguments ...any) (any, error) {
	zone, hasZone := arguments[0].(*time.Location)
	if hasZone {
		arguments = arguments[1:]
	}
	texts, err := toTexts(arguments)
	if err != nil {
		return nil, failuref("date: %v", err)
	}
	switch len(texts) {
	case 1:
		return readDate(texts[0], zone)
	case 2:
		return readLayout(texts[1], texts[0], zone)
	case 3:
		zone, err = loadDateZone(texts[2])
		if err != nil {
			return nil, err
		}
		return readLayout(texts[1], texts[0], zone)
	}
	return nil, failuref("date takes a time, and then a layout and a zone if they are needed")
}

func readDate(text string, zone *time.Location) (time.Time, error) {
	t, err := header.ParseTime(text, cmp.Or(zone, time.UTC))
	if err == nil {
		return t, nil
	}
	for _, layout := range exprLayouts {
		if t, layoutErr := readLayout(layout, text, zone); layoutErr == nil {
			return t, nil
		}
	}
	return t, err
}

// loadDateZone also takes the names that Expr's own date takes and the headers refuse, such as EST and Local.
func loadDateZone(name string) (*time.Location, error) {
	zone, err := header.LoadZone(name)
	if err == nil {
		return zone, nil
	}
	if zone, goErr := time.LoadLocation(name); goErr == nil {
		return zone, nil
	}
	return nil, err
}

// readLayout reads a time as package time does, in a zone that may be nil. But that package takes an abbreviation
// for UTC if the zone does not use it. Such a time gets its true offset here, or is refused.
func readLayout(layout, text string, zone *time.Location) (t time.Time, err error) {
	if zone == nil {
		zone = time.Local // time.Parse looks an abbreviation up in the machine's zone.
		t, err = time.Parse(layout, text)
	} else {
		t, err = time.ParseInLocation(layout, text, zone)
	}
	hasOffset := strings.Contains(layout, "-07") || strings.Contains(layout, "Z07")
	if err != nil || hasOffset || t.Location() == zone || t.Location() == time.UTC {
		return t, err
	}

	abbreviation, _ := t.Zone()
	hours, isKnown := hoursAhead[abbreviation]
	if whole, err := strconv.Atoi(strings.TrimPrefix(abbreviation, "GMT")); err == nil {
		hours, isKnown = float64(whole), true // as in GMT+3 and -03
	}
	if !isKnown {
		return t, problem.Because(problem.ZoneAbbreviation)
	}
	offset := time.Duration(hours * float64(time.Hour))
	return t.Add(-offset).In(time.FixedZone(abbreviation, int(offset.Seconds()))), nil
}
