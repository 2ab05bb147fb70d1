package header

import (
	"errors"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	day = 24 * time.Hour
	// horizon is the longest duration, and the furthest ahead that a time may be: 100 years. Twice that
	// from today still fits in an int64 of nanoseconds.
	horizon = 36525 * day
	// maxValueBytes is the greatest length of a duration or a time. It bounds the work of reading one.
	maxValueBytes = 128
)

// units maps each spelling of a unit to its length.
var units = unitsBySpelling(map[time.Duration]string{
	time.Nanosecond:  "ns nanosecond nanoseconds",
	time.Microsecond: "us µs μs microsecond microseconds",
	time.Millisecond: "ms msec msecs milli millis millisecond milliseconds",
	time.Second:      "s sec secs second seconds",
	time.Minute:      "m min mins minute minutes",
	time.Hour:        "h hr hrs hour hours",
	day:              "d day days",
	7 * day:          "w wk wks week weeks",
})

func unitsBySpelling(spellingsByUnit map[time.Duration]string) map[string]time.Duration {
	bySpelling := map[string]time.Duration{}
	for unit, spellings := range spellingsByUnit {
		for spelling := range strings.FieldsSeq(spellings) {
			bySpelling[spelling] = unit
		}
	}
	return bySpelling
}

// calendarUnits are the units that have no fixed length. Only zero of them is a duration.
var calendarUnits = strings.Fields("y yr yrs year years mo mos mon mons month months")

const (
	// clockPattern matches minutes and seconds, which follow the hours of a clock.
	clockPattern = `:([0-5]\d):([0-5]\d(?:[.,]\d+)?)$`
	isoNumber    = `[\d.,]+`
)

// durationForms are the spellings that are not a list of terms. Each has the template that makes it one. The
// first that matches is used.
var durationForms = []struct {
	pattern  *regexp.Regexp
	template string
}{
	// ISO 8601: P2DT3H, P0Y0M2DT3H
	{regexp.MustCompile(`^p(?:0+y|0+m|0+y0+m)$`), "0s"},
	{regexp.MustCompile(`^p(?:0+y)?(?:0+m)?((?:` + isoNumber + `[wd])*)(?:t((?:` + isoNumber + `[hms])+))?$`), "$1$2"},
	// Python, .NET and databases: 0:15:00, 838:59:59.5
	{regexp.MustCompile(`^(\d+)` + clockPattern), "${1}h${2}m${3}s"},
	// Python and PostgreSQL: 2 days, 3:00:00
	{regexp.MustCompile(`^((?:\d+ ?[a-z]+,? )*\d+ ?(?:d|days?)),? ?\+?(\d+)` + clockPattern), "$1 ${2}h${3}m${4}s"},
	// .NET: 2.03:00:00 and 2:3:00:00
	{regexp.MustCompile(`^(\d+)\.([01]\d|2[0-3])` + clockPattern), "${1}d${2}h${3}m${4}s"},
	{regexp.MustCompile(`^(0|[1-9]\d*):([01]?\d|2[0-3])` + clockPattern), "${1}d${2}h${3}m${4}s"},
	// Standard SQL, MySQL and Django: 2 03:00:00
	{regexp.MustCompile(`^(\d+) ([01]?\d|2[0-3])` + clockPattern), "${1}d${2}h${3}m${4}s"},
}

var (
	// durationTerm matches a number and a unit, with what separates them from the next term.
	durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? (?:and )?|,(?:and )?\b)?`)
	// decimalCommas puts a point for the comma of a fraction, and leaves a comma between terms.
	decimalCommas = strings.NewReplacer(", ", ", ", ",", ".")

	// These match durations that are refused, so that the refusal can say why.
	bareNumber      = regexp.MustCompile(`^[\d.,]+$`)
	negativePart    = regexp.MustCompile(`^-|[ ,a-z]-[\d.]| ago$`)
	isoCalendarUnit = regexp.MustCompile(`^p[\d.,y]*[ym]`)
	// monthsAsM matches a capital M that comes before days or weeks, and so means months: 1M 15d.
	monthsAsM  = regexp.MustCompile(`[1-9][\d.]*\s*M[\s,]*(?i:and\s+)?[\d.]+\s*[dDwW]`)
	shortClock = regexp.MustCompile(`^[^:]*\d:\d\d([.,]\d+)?$`)

	errNotDuration  = problem.Because(problem.NotDuration)
	errNegative     = problem.Because(problem.NegativeDuration)
	errCalendarUnit = problem.Because(problem.CalendarUnit)
	errValueSize    = problem.Because(problem.ValueTooLong)
	errTooLong      = problem.Because(problem.DurationTooLong)
)

// ParseDuration reads a duration in Go's, ISO 8601's or plain English spelling, or as hours, minutes and
// seconds with colons. A day is 24 hours.
func ParseDuration(value string) (time.Duration, error) { return parseDurationAt(level.Current, value) }

// parseDurationAt is ParseDuration by the grammar of a format level.
func parseDurationAt(inForce level.Level, value string) (time.Duration, error) {
	if len(value) > maxValueBytes {
		return 0, errValueSize
	}
	if d, ok := parseGoDuration(value); ok {
		return d, nil
	}
	text := strings.TrimPrefix(strings.ToLower(collapseSpace(value)), "+")
	if inForce.HasReleasedGrammar() {
		return readReleasedDuration(text)
	}
	if strings.Contains(value, "M") && monthsAsM.MatchString(value) {
		return 0, errCalendarUnit
	}
	return readDuration(strings.TrimPrefix(text, "@ ")) // PostgreSQL's verbose style begins with the @.
}

// readDuration reads a duration that is in lower case.
func readDuration(text string) (time.Duration, error) {
	d, err := sumTerms(toTerms(text))
	if !errors.Is(err, errNotDuration) {
		return d, err
	}
	switch {
	case negativePart.MatchString(text):
		return 0, errNegative
	case bareNumber.MatchString(text):
		return 0, problem.Because(problem.NoUnit, text)
	case isoCalendarUnit.MatchString(text):
		return 0, errCalendarUnit
	case shortClock.MatchString(text):
		return 0, problem.Because(problem.AmbiguousClock)
	}
	return 0, err
}

// toTerms rewrites a duration that has one of the durationForms as a list of terms.
func toTerms(text string) string {
	if !strings.HasPrefix(text, "p") && !strings.Contains(text, ":") {
		return text
	}
	for _, form := range durationForms {
		if match := form.pattern.FindStringSubmatchIndex(text); match != nil {
			terms := string(form.pattern.ExpandString(nil, form.template, text, match))
			return decimalCommas.Replace(terms)
		}
	}
	return text
}

// parseGoDuration is the fast path for the usual spelling. It declines wherever Go's reading could differ
// from ours: Go accepts a bare "0", and rounds a fraction down.
func parseGoDuration(value string) (d time.Duration, ok bool) {
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 || d > horizon {
		return 0, false
	}
	isExact := !strings.Contains(value, ".") || d.String() == value
	return d, isExact
}

// sumTerms adds up a list of numbers with units, such as "1h30m" or "1 hour and 30 minutes".
func sumTerms(text string) (time.Duration, error) {
	if text == "" {
		return 0, errNotDuration
	}
	total := new(big.Rat)
	for text != "" {
		term := durationTerm.FindStringSubmatch(text)
		if term == nil {
			return 0, errNotDuration
		}
		isCalendarUnit := slices.Contains(calendarUnits, term[2])
		switch {
		case isCalendarUnit && strings.Trim(term[1], "0.") != "":
			return 0, errCalendarUnit
		case !isCalendarUnit && units[term[2]] == 0:
			return 0, errNotDuration
		}
		total.Add(total, scale(term[1], units[term[2]]))
		text = text[len(term[0]):]
	}
	nanos, fits := roundUp(total)
	if !fits || time.Duration(nanos) > horizon {
		return 0, errTooLong
	}
	return time.Duration(nanos), nil
}

// scale returns a decimal number of units in nanoseconds. It is exact, whereas a float would lose the
// nanoseconds of a long delay. The caller must have checked that decimal is a number.
func scale(decimal string, unit time.Duration) *big.Rat {
	number, _ := new(big.Rat).SetString(decimal)
	return number.Mul(number, big.NewRat(int64(unit), 1))
}

// roundUp rounds a number of nanoseconds up, because rounding down would make a message early. fits is
// set if the result fits in an int64.
func roundUp(number *big.Rat) (whole int64, fits bool) {
	quotient, remainder := new(big.Int).QuoRem(number.Num(), number.Denom(), new(big.Int))
	if remainder.Sign() > 0 {
		quotient.Add(quotient, big.NewInt(1))
	}
	return quotient.Int64(), quotient.IsInt64()
}
