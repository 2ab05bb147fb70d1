package expression

import (
	"cmp"
	"errors"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm/runtime"
)

// Expr computes with int, which wraps around, and float64, which rounds. The operators and functions in this file
// leave the work to Expr while neither can happen to a whole number, and otherwise use math/big.

// operator is a binary operator that takes numbers or durations, and perhaps other values.
type operator struct {
	// plain is Expr's own operator. It panics on operands of the wrong type, and Expr recovers from that.
	plain func(a, b any) any
	// exact returns nil if it has no result for the operands. Then plain decides.
	exact func(a, b *big.Rat) (any, error)
	// estimate is set if small operands can give a large result.
	estimate func(a, b float64) float64
	// compares is set if the result depends only on the order of the operands.
	compares bool
}

var operators = map[string]*operator{
	"+":  {plain: runtime.Add, exact: ratOperator((*big.Rat).Add)},
	"-":  {plain: runtime.Subtract, exact: ratOperator((*big.Rat).Sub)},
	"*":  {plain: multiply, exact: ratOperator((*big.Rat).Mul), estimate: product},
	"/":  {plain: boxed(runtime.Divide), exact: quotient},
	"%":  {plain: boxed(runtime.Modulo), exact: remainder},
	"**": {plain: boxed(runtime.Exponent), exact: power, estimate: math.Pow},
	"^":  {plain: boxed(runtime.Exponent), exact: power, estimate: math.Pow},
	"==": comparison(runtime.Equal, 0),
	"<":  comparison(runtime.Less, -1),
	"<=": comparison(runtime.LessOrEqual, -1, 0),
	">":  comparison(runtime.More, 1),
	">=": comparison(runtime.MoreOrEqual, 1, 0),
}

// operate implements $operate(operator, a, b).
func (*evaluation) operate(arguments []any) (any, error) {
	o, _ := arguments[0].(*operator)
	return o.apply(arguments[1], arguments[2])
}

func (o *operator) apply(a, b any) (any, error) {
	if o.mayRound(a, b) {
		result, err := o.applyExactly(a, b)
		if result != nil || err != nil {
			return result, err
		}
	}
	return o.plain(approximate(a), approximate(b)), nil
}

// mayRound reports whether the operands are numbers on which Expr's operator could round or overflow.
func (o *operator) mayRound(a, b any) bool {
	switch {
	case !isFinite(a) || !isFinite(b):
		return false
	case isLarge(a) || isLarge(b):
		return true
	}
	return o.estimate != nil && math.Abs(o.estimate(runtime.ToFloat64(a), runtime.ToFloat64(b))) >= smallBound
}

// applyExactly returns nil if it leaves the result to Expr's operator.
func (o *operator) applyExactly(a, b any) (any, error) {
	x, errOfA := toRat(a)
	y, errOfB := toRat(b)
	if err := cmp.Or(errOfA, errOfB); err != nil {
		// Rounding keeps the order of numbers that it leaves apart, such as 5 and SQLite's infinity, 9e999.
		if o.compares && !runtime.Equal(approximate(a), approximate(b)) {
			return nil, nil
		}
		return nil, err
	}
	result, err := o.exact(x, y)
	if errors.Is(err, errTooManyDigits) {
		return nil, nil // As a float it may be infinite, which is right for min(2 ** body.attempt, 3600).
	}
	return result, err
}

func boxed[T any](f func(a, b any) T) func(a, b any) any {
	return func(a, b any) any { return f(a, b) }
}

func ratOperator(method func(result, a, b *big.Rat) *big.Rat) func(a, b *big.Rat) (any, error) {
	return func(a, b *big.Rat) (any, error) { return fromRat(method(new(big.Rat), a, b)) }
}

// comparison returns an operator that is true for the given results of Cmp.
func comparison(plain func(a, b any) bool, signs ...int) *operator {
	exact := func(a, b *big.Rat) (any, error) { return slices.Contains(signs, a.Cmp(b)), nil }
	return &operator{plain: boxed(plain), exact: exact, compares: true}
}

// multiply is Expr's operator, except that a duration that would wrap around becomes a number of nanoseconds.
// That is what Expr gives for a duration times a fraction.
func multiply(a, b any) any {
	result := runtime.Multiply(a, b)
	if _, isDuration := result.(time.Duration); isDuration {
		rounded, isNumber := runtime.Multiply(runtime.Multiply(1.0, a), b).(float64)
		if isNumber && math.Abs(rounded) >= math.MaxInt64 {
			return rounded
		}
	}
	return result
}

func product(a, b float64) float64 { return a * b }

func quotient(a, b *big.Rat) (any, error) {
	if b.Sign() == 0 {
		return nil, nil
	}
	return fromRat(new(big.Rat).Quo(a, b))
}

func remainder(a, b *big.Rat) (any, error) {
	if !a.IsInt() || !b.IsInt() {
		return nil, nil
	}
	if b.Sign() == 0 {
		return nil, failuref("integer divide by zero")
	}
	return fromWhole(new(big.Int).Rem(a.Num(), b.Num()))
}

func power(base, exponent *big.Rat) (any, error) {
	if !base.IsInt() || !exponent.IsInt() || exponent.Sign() < 0 {
		return nil, nil
	}
	times, _ := exponent.Float64()
	if float64(base.Num().BitLen()-1)*times > float64(digitsBound.BitLen()) {
		return nil, errTooManyDigits
	}
	return fromWhole(new(big.Int).Exp(base.Num(), exponent.Num(), nil))
}

func fromWhole(whole *big.Int) (any, error) { return fromRat(new(big.Rat).SetInt(whole)) }

// numberFunctions replace those of Expr's functions that take numbers. Expr has checked the number of
// arguments.
var numberFunctions = map[string]func(arguments []any) (any, error){
	"negate": exactIfLarge(runtime.Negate, func(x *big.Rat) *big.Rat { return x.Neg(x) }),
	"abs":    exactIfLarge(builtin.Abs, func(x *big.Rat) *big.Rat { return x.Abs(x) }),
	"floor":  exactIfLarge(builtin.Floor, floor),
	"ceil":   exactIfLarge(builtin.Ceil, ceil),
	"round":  exactIfLarge(builtin.Round, round),
	"int":    toInt,
	"float":  toFloat,
	"min":    func(arguments []any) (any, error) { return minOrMax("min", operators["<"], arguments) },
	"max":    func(arguments []any) (any, error) { return minOrMax("max", operators[">"], arguments) },
	"sum":    sum,
	"type":   typeName,
}

// callNumberFunction implements $number(name, arguments...).
func (*evaluation) callNumberFunction(arguments []any) (any, error) {
	name, _ := arguments[0].(string)
	return numberFunctions[name](arguments[1:])
}

// exactIfLarge returns a function of one argument, which calls exact for a large number and plain otherwise.
func exactIfLarge(plain func(any) any, exact func(*big.Rat) *big.Rat) func([]any) (any, error) {
	return func(arguments []any) (any, error) {
		if !isLarge(arguments[0]) {
			return plain(arguments[0]), nil
		}
		x, err := toRat(arguments[0])
		if err != nil {
			return nil, err
		}
		return fromRat(exact(x))
	}
}

func floor(x *big.Rat) *big.Rat { return x.SetInt(new(big.Int).Div(x.Num(), x.Denom())) }

func ceil(x *big.Rat) *big.Rat { return x.Neg(floor(x.Neg(x))) }

func truncate(x *big.Rat) *big.Rat { return x.SetInt(new(big.Int).Quo(x.Num(), x.Denom())) }

// round rounds a half away from zero.
func round(x *big.Rat) *big.Rat { return truncate(x.Add(x, big.NewRat(int64(x.Sign()), 2))) }

var decimalNumber = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$`)

// readIfNumber returns the number that a text spells, and any other value as it is.
func readIfNumber(value any) any {
	if text, isText := value.(string); isText && decimalNumber.MatchString(text) {
		return parseNumber(text)
	}
	return value
}

// toInt implements int(value). It drops the fraction of a number, but text must spell a whole number.
func toInt(arguments []any) (any, error) {
	value := arguments[0]
	if number := readIfNumber(value); isWhole(number) {
		return number, nil
	}
	if typeOfValue(value) == typeNumber && !isFinite(value) {
		return nil, failuref("int cannot read its value, which is infinite or not a number; look for a division by zero")
	}
	return exactIfLarge(builtin.Int, truncate)(arguments)
}

// toFloat implements float(value), which leaves a large number exact.
func toFloat(arguments []any) (any, error) {
	if number := readIfNumber(arguments[0]); isLarge(number) {
		return number, nil
	}
	return builtin.Float(arguments[0]), nil
}

// isWhole reports whether a value is an int, or a longNumber with no fraction.
func isWhole(value any) bool {
	if long, isLong := value.(longNumber); isLong {
		exact, err := toRat(long)
		return err == nil && exact.IsInt()
	}
	_, isInt := value.(int)
	return isInt
}

// typeName implements type(value).
func typeName(arguments []any) (any, error) {
	value := arguments[0]
	if isWhole(value) {
		return "int", nil
	}
	if _, isLong := value.(longNumber); isLong {
		return "float", nil
	}
	return builtin.Type(value), nil
}

// minOrMax implements min and max. As in Expr, they return a single value as it is, so that
// max(body.scores) ?? 0 allows for null.
func minOrMax(name string, beats *operator, arguments []any) (any, error) {
	if len(arguments) == 1 && reflect.ValueOf(arguments[0]).Kind() != reflect.Slice {
		return arguments[0], nil
	}
	return extreme(name, beats, arguments)
}

// extreme returns the value that beats all others, among numbers or durations, and lists of them.
func extreme(name string, beats *operator, values []any) (any, error) {
	var best any
	for _, value := range values {
		var err error
		_, isDuration := value.(time.Duration)
		if list, isList := value.([]any); isList {
			value, err = extreme(name, beats, list)
		} else if typeOfValue(value) != typeNumber && !isDuration {
			err = failuref("%s takes numbers, and not %s", name, describe(value))
		}
		if err != nil {
			return nil, err
		}
		if best == nil || value == nil {
			best = cmp.Or(best, value) // An empty list gives nil.
			continue
		}
		isBetter, err := beats.apply(value, best)
		if err != nil {
			return nil, err
		}
		if isBetter == true {
			best = value
		}
	}
	return best, nil
}

// sum implements sum(list), for numbers, or for durations and at most one time.
func sum(arguments []any) (any, error) {
	list, isList := arguments[0].([]any)
	if !isList {
		return nil, failuref("sum takes a list of numbers, and not %s", describe(arguments[0]))
	}
	var total any = 0
	for i, item := range list {
		switch item.(type) {
		case time.Duration, time.Time:
			if i == 0 {
				total = time.Duration(0)
			}
		}
		var err error
		total, err = operators["+"].apply(total, item)
		if err != nil {
			return nil, err
		}
	}
	return total, nil
}
