package expression

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

// A number has one of three types. The type of a number that is read depends on its value, and not on its
// spelling:
//
//	int          a whole number that fits: 1000, 1e3, 1000.0
//	float64      a fraction of up to floatDigits digits: 10.5
//	longNumber   any other: 12345678901234567891, 1.000000000000000001

const (
	// maxDigits limits a longNumber, written out in full. Every float64 has fewer digits.
	maxDigits = 400
	// floatDigits is the most digits that programs print for a float64, as in 0.10000000000000001.
	floatDigits = 17
	// safeDigits is the most digits that always survive in a float64.
	safeDigits = 15
	// smallBound is where a float64, or an int, stops holding every whole number.
	smallBound = min(1<<53, math.MaxInt)
)

var (
	errTooManyDigits = failuref("a number has over %d digits when it is written out", maxDigits)
	digitsBound      = new(big.Int).Exp(big.NewInt(10), big.NewInt(maxDigits), nil)
)

// longNumber is a number that an int or a float64 would change. It stays text until it is used, so that a
// body's other numbers cost nothing and cannot fail.
type longNumber struct {
	// text is a decimal number, or a ratio such as 1/3.
	text string
}

// parseNumber returns the value of a valid decimal number.
func parseNumber(text string) any {
	if !strings.ContainsAny(text, ".eE") {
		if whole, err := strconv.Atoi(text); err == nil {
			return whole
		}
	}
	mantissa, _ := cutExponent(text)
	significant := strings.Trim(mantissa, "+-0.")
	digits := len(significant) - strings.Count(significant, ".")
	rounded, _ := strconv.ParseFloat(text, 64) // A number that is out of range becomes infinite.
	size := math.Abs(rounded)
	switch {
	case digits == 0:
		return 0
	case digits <= floatDigits && rounded != math.Trunc(rounded):
		return rounded
	case digits <= safeDigits && size >= 1 && size < smallBound:
		return int(rounded)
	case size >= 1 && size <= math.MaxInt:
		// Only the exact value tells whether it is whole, and fits.
		if exact, err := toRat(longNumber{text}); err == nil && fitsInt(exact) {
			return int(exact.Num().Int64())
		}
	}
	return longNumber{text}
}

func cutExponent(text string) (mantissa, exponent string) {
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		return text[:at], text[at+1:]
	}
	return text, "0"
}

// isFinite reports whether a value is a number, and neither infinite nor NaN.
func isFinite(value any) bool {
	if v, isFloat := value.(float64); isFloat {
		return !math.IsInf(v, 0) && !math.IsNaN(v)
	}
	return typeOfValue(value) == typeNumber
}

// isLarge reports whether a value is a finite number that arithmetic in float64 could round or overflow.
func isLarge(value any) bool {
	switch v := value.(type) {
	case int:
		return v >= smallBound || v <= -smallBound
	case int64:
		return v >= smallBound || v <= -smallBound
	case float64:
		return math.Abs(v) >= smallBound && !math.IsInf(v, 0)
	case longNumber:
		return true
	}
	return false
}

// toRat returns the exact value of a finite number.
func toRat(number any) (*big.Rat, error) {
	switch v := number.(type) {
	case int:
		return big.NewRat(int64(v), 1), nil
	case int64:
		return big.NewRat(v, 1), nil
	case float64:
		// Going by its text makes 0.1 a tenth.
		return parseRat(strconv.FormatFloat(v, 'g', -1, 64))
	case longNumber:
		return parseRat(v.text)
	}
	return nil, failuref("%s is not a number", describe(number))
}

func parseRat(text string) (*big.Rat, error) {
	// The first check bounds the work of parsing, and leaves room for both halves of a ratio.
	_, exponentText := cutExponent(text)
	exponent, err := strconv.Atoi(exponentText)
	if err != nil || len(text) > 3*maxDigits || exponent > 3*maxDigits || exponent < -3*maxDigits {
		return nil, errTooManyDigits
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok || hasTooManyDigits(exact) {
		return nil, errTooManyDigits
	}
	return exact, nil
}

// fromRat returns an exact value as a number.
func fromRat(exact *big.Rat) (any, error) {
	switch {
	case fitsInt(exact):
		return int(exact.Num().Int64()), nil
	case hasTooManyDigits(exact):
		return nil, errTooManyDigits
	}
	return longNumber{exact.RatString()}, nil
}

func fitsInt(exact *big.Rat) bool {
	whole := exact.Num().Int64()
	return exact.IsInt() && exact.Num().IsInt64() && int64(int(whole)) == whole
}

func hasTooManyDigits(exact *big.Rat) bool {
	return exact.Num().CmpAbs(digitsBound) >= 0 || exact.Denom().Cmp(digitsBound) >= 0
}

// decimal returns the number with all of its digits, and no exponent. A fraction that never ends is written as a
// float64 is, unless that would change its whole part.
func (n longNumber) decimal() (string, error) {
	exact, err := toRat(n)
	if err != nil {
		return "", err
	}
	places, ends := exact.FloatPrec()
	if ends {
		return exact.FloatString(places), nil
	}
	if rounded, _ := exact.Float64(); rounded != math.Trunc(rounded) {
		return strconv.FormatFloat(rounded, 'f', -1, 64), nil
	}
	return exact.FloatString(places + floatDigits), nil
}

// approximate returns a longNumber as the nearest float64, which may be infinite, for the code of Expr. It
// returns any other value as it is.
func approximate(value any) any {
	long, isLong := value.(longNumber)
	if !isLong {
		return value
	}
	if exact, err := toRat(long); err == nil {
		rounded, _ := exact.Float64()
		return rounded
	}
	rounded, _ := strconv.ParseFloat(long.text, 64) // A ratio never has too many digits.
	return rounded
}
