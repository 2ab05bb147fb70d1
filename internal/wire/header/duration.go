package header

import (
	"math/big"
	"regexp"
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

var (
	// durationTerm matches a number and a unit, with what separates them from the next term.
	durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? (?:and )?)?`)
	// isoDuration matches ISO 8601 in lower case. Its groups are the terms before and after the T.
	isoDuration = regexp.MustCompile(`^p((?:[\d.,]+[wd])*)(?:t((?:[\d.,]+[hms])+))?$`)

	// These two match durations that are refused, so that the refusal can say why.
	bareNumber   = regexp.MustCompile(`^[\d.,]+$`)
	calendarUnit = regexp.MustCompile(`^p[\d.,y]*[ym]|\d ?(y|yrs?|years?|mos?|mon|months?)\b`)

	errNotDuration = problem.Because(problem.NotDuration)
	errValueSize   = problem.Because(problem.ValueTooLong)
	errTooLong     = problem.Because(problem.DurationTooLong)
)

// ParseDuration reads a duration in Go's, ISO 8601's or plain English spelling. A day is 24 hours.
func ParseDuration(value string) (time.Duration, error) { return parseDurationAt(level.Current, value) }

// parseDurationAt is ParseDuration by the grammar of a format level. A later level reads every duration that
// an earlier one accepted, and gives it the same length.
func parseDurationAt(_ level.Level, value string) (time.Duration, error) {
	if len(value) > maxValueBytes {
		return 0, errValueSize
	}
	if d, ok := parseGoDuration(value); ok {
		return d, nil
	}
	text := strings.TrimPrefix(strings.ToLower(collapseSpace(value)), "+")
	switch {
	case strings.HasPrefix(text, "-"), strings.HasPrefix(text, "pt-"):
		return 0, problem.Because(problem.NegativeDuration)
	case bareNumber.MatchString(text):
		return 0, problem.Because(problem.NoUnit, text)
	case calendarUnit.MatchString(text):
		return 0, problem.Because(problem.CalendarUnit)
	}
	if iso := isoDuration.FindStringSubmatch(text); iso != nil {
		text = strings.ReplaceAll(iso[1]+iso[2], ",", ".")
	}
	return sumTerms(text)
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
		if term == nil || units[term[2]] == 0 {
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
