package header

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	// decimalNumber matches a number that may have a fraction and an exponent. The exponent is short, which
	// bounds the work of reading it.
	decimalNumber = regexp.MustCompile(`^[+-]?\d+(_\d+)*(\.\d*)?([eE][+-]?\d{1,3})?$`)
	// thousandsOrFraction matches 1.000, which is a thousand in German and one in English.
	thousandsOrFraction = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}\.000$`)

	errNotWhole = problem.Because(problem.NotCount)
)

// ParseWhole reads a whole number, which may be negative. It also accepts the spellings 1_000, 3.0 and 1e3.
// The caller checks the range, and words the refusal.
func ParseWhole(value string) (int64, error) {
	if len(value) > maxValueBytes {
		return 0, errValueSize
	}
	text := Trim(value)
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if !decimalNumber.MatchString(text) || thousandsOrFraction.MatchString(text) {
		return 0, errNotWhole
	}
	number, _ := new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
	if !number.IsInt() || !number.Num().IsInt64() {
		return 0, errNotWhole
	}
	return number.Num().Int64(), nil
}

// parseCountAt reads a header's whole number of zero or more, by the grammar of a format level.
func parseCountAt(inForce level.Level, value string) (uint64, error) {
	if inForce.HasReleasedGrammar() {
		return parseWhole(strings.TrimPrefix(value, "+"))
	}
	n, err := ParseWhole(value)
	if err != nil || n < 0 {
		return 0, errNotWhole
	}
	return uint64(n), nil
}
