package header

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// horizon is 100 years. Two of them past today still fit in int64 nanoseconds.
	horizon = 36525 * day
	// maxValueBytes bounds the work that one duration or time can cause.
	maxValueBytes = 128
)

var units = func() map[string]time.Duration {
	byName := map[string]time.Duration{}
	for unit, spellings := range map[time.Duration]string{
		time.Nanosecond:  "ns nanosecond nanoseconds",
		time.Microsecond: "us µs μs microsecond microseconds",
		time.Millisecond: "ms msec msecs milli millis millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		day:              "d day days",
		7 * day:          "w wk wks week weeks",
	} {
		for name := range strings.FieldsSeq(spellings) {
			byName[name] = unit
		}
	}
	return byName
}()

var (
	bareNumber   = regexp.MustCompile(`^[\d.,]+$`)
	durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? (?:and )?)?`)
	isoDuration  = regexp.MustCompile(`^p((?:[\d.,]+[wd])*)(?:t((?:[\d.,]+[hms])+))?$`)
	calendarUnit = regexp.MustCompile(`^p[\d.,y]*[ym]|\d ?(y|yrs?|years?|mos?|mon|months?)\b`)

	errNotDuration = errors.New("not a duration; write one like 90s, 1h30m, 2d or PT15M")
	errValueSize   = errors.New("longer than 128 bytes; write it in fewer")
	errTooLong     = errors.New("longer than 100 years; use a shorter duration")
)

// ParseDuration reads a duration in Go's, ISO 8601's or plain English spelling. A day is 24 hours.
func ParseDuration(value string) (time.Duration, error) {
	if len(value) > maxValueBytes {
		return 0, errValueSize
	}
	// Go reads "0" too, which is a bare number here, and rounds a fraction down.
	if d, err := time.ParseDuration(value); err == nil && d > 0 && d <= horizon && (!strings.Contains(value, ".") || d.String() == value) {
		return d, nil
	}
	text := strings.TrimPrefix(strings.ToLower(tidy(value)), "+")
	switch {
	case strings.HasPrefix(text, "-"), strings.HasPrefix(text, "pt-"):
		return 0, errors.New("negative; use 0s for now, or a positive duration")
	case bareNumber.MatchString(text):
		return 0, fmt.Errorf("a number has no unit; add one, as in %[1]ss or %[1]sms", text)
	case calendarUnit.MatchString(text):
		return 0, errors.New("months and years have no fixed length; use days, as in 30d, or a due time")
	}
	if iso := isoDuration.FindStringSubmatch(text); iso != nil {
		text = strings.ReplaceAll(iso[1]+iso[2], ",", ".")
	}
	return sumTerms(text)
}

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

// scale multiplies exactly: a float would lose the nanoseconds of a long delay.
// The caller's pattern has made sure that decimal is a number.
func scale(decimal string, unit time.Duration) *big.Rat {
	number, _ := new(big.Rat).SetString(decimal)
	return number.Mul(number, big.NewRat(int64(unit), 1))
}

// roundUp never rounds down, because that would be early.
func roundUp(number *big.Rat) (whole int64, fits bool) {
	quotient, remainder := new(big.Int).QuoRem(number.Num(), number.Denom(), new(big.Int))
	if remainder.Sign() > 0 {
		quotient.Add(quotient, big.NewInt(1))
	}
	return quotient.Int64(), quotient.IsInt64()
}
