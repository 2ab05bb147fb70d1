package header

import (
	"encoding/json"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

var (
	// numberSyntax matches a decimal number, or a whole number in another base. The exponent is short,
	// which bounds the work of reading it.
	numberSyntax = regexp.MustCompile(`^[+-]?(?i:\d+(\.\d*)?(e[+-]?\d{1,3})?|0x[\da-f]+|0o[0-7]+|0b[01]+)$`)
	// thousandsOrFraction matches 1.000, which is a thousand in German and one in English.
	thousandsOrFraction = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}\.000$`)

	errNotWhole = problem.Because(problem.NotWhole)
)

// ParseWhole reads a whole number, which may be negative. It also accepts the spellings 1_000, 3.0, 1e3 and
// 0x10. A leading zero does not make it octal. The caller checks the range.
func ParseWhole(value string) (int64, error) {
	if len(value) > maxValueBytes {
		return 0, errValueSize
	}
	text := strings.ReplaceAll(Trim(value), "_", "")
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if thousandsOrFraction.MatchString(text) {
		return 0, errNotWhole
	}
	return exactWhole(text)
}

// ParseJSONWhole is ParseWhole for a JSON number or string. In a JSON number, a point is always a decimal point.
func ParseJSONWhole(encoded []byte) (int64, error) {
	if len(encoded) > maxValueBytes {
		return 0, errValueSize
	}
	var text string
	if json.Unmarshal(encoded, &text) == nil {
		return ParseWhole(text)
	}
	return exactWhole(string(encoded))
}

func exactWhole(text string) (int64, error) {
	if !numberSyntax.MatchString(text) {
		return 0, errNotWhole
	}
	number, isNumber := new(big.Rat).SetString(text)
	if !isNumber || !number.IsInt() || !number.Num().IsInt64() {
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
