package expression

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // So that timezone() works on a host with no time zone database.

	"github.com/expr-lang/expr"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// exprFunctions are the functions of Expr that are available. The cost of each grows no faster than
// its arguments. Those that take numbers are replaced by numberFunctions, once Expr has checked their use.
var exprFunctions = []string{
	"all", "any", "none", "one", "filter", "map", "find", "count", "sum", "len", "type",
	"abs", "ceil", "floor", "round", "min", "max", "int", "float",
	"trim", "trimPrefix", "trimSuffix", "upper", "lower", "indexOf", "hasPrefix", "hasSuffix",
	"first", "last", "keys", "values",
}

// textFunction is a function whose arguments are all converted to text.
type textFunction struct {
	argumentCount int
	call          func(texts []string) (any, error)
}

// textFunctions are our own functions. Most replace Expr's of the same names: ours check the size of a
// result before they make it, and read durations and time zones in the same way as delayer's headers.
var textFunctions = map[string]textFunction{
	"string":   {1, func(texts []string) (any, error) { return texts[0], nil }},
	"fromJSON": {1, func(texts []string) (any, error) { return decodeJSON([]byte(texts[0]), "the text") }},
	"duration": {1, func(texts []string) (any, error) { return header.ParseDuration(texts[0]) }},
	"timezone": {1, func(texts []string) (any, error) { return header.LoadZone(texts[0]) }},
	"hash":     {1, func(texts []string) (any, error) { return hash(texts[0]), nil }},
	"split":    {2, split},
	"replace":  {3, replace},
}

// internalFunctions are the functions that the rewriter adds calls to. An expression cannot call
// them itself, because names that begin with $ are refused.
var internalFunctions = map[string]func(e *evaluation, arguments []any) (any, error){
	"$body":        (*evaluation).decodedBody,
	"$field":       (*evaluation).field,
	"$header":      (*evaluation).header,
	"$hasHeader":   (*evaluation).hasHeader,
	"$equal":       (*evaluation).equal,
	"$in":          (*evaluation).in,
	"$operate":     (*evaluation).operate,
	"$number":      (*evaluation).callNumberFunction,
	"$matches":     (*evaluation).matches,
	"$meterResult": (*evaluation).meterResult,
	"$meterLoop":   (*evaluation).meterLoop,
}

// valueNames are the names to suggest in place of a misspelled variable.
var valueNames = []string{"subject", "id", "tags", "headers", "body", "due", "now", "true", "false", "nil"}

// functionNames returns the names of the functions that an expression can call, sorted.
func functionNames() []string {
	names := slices.AppendSeq(slices.Concat(exprFunctions, []string{"join", "date"}), maps.Keys(textFunctions))
	slices.Sort(names)
	return names
}

// functionOptions returns the options that tell Expr which functions there are.
func functionOptions() []expr.Option {
	options := []expr.Option{expr.DisableAllBuiltins(), expr.Function("join", join)}
	options = append(options, expr.Function("date", date, new(func(any, ...any) time.Time)))
	for _, name := range exprFunctions {
		options = append(options, expr.EnableBuiltin(name))
	}
	for name, function := range internalFunctions {
		options = append(options, expr.Function(name, func(arguments ...any) (any, error) {
			e, _ := arguments[0].(*evaluation)
			return function(e, arguments[1:])
		}))
	}
	for name, function := range textFunctions {
		options = append(options, expr.Function(name, func(arguments ...any) (any, error) {
			return function.convertAndCall(name, arguments)
		}))
	}
	return options
}

func (f textFunction) convertAndCall(name string, arguments []any) (any, error) {
	if len(arguments) != f.argumentCount {
		return nil, failuref("%s: it takes %d arguments", name, f.argumentCount)
	}
	texts, err := toTexts(arguments)
	if err != nil {
		return nil, failuref("%s: %v", name, err)
	}
	return f.call(texts)
}

func toTexts(values []any) ([]string, error) {
	texts := make([]string, len(values))
	numberBytes := 0
	for i, value := range values {
		text, err := toText(value)
		if err != nil {
			return nil, err
		}
		// A number such as 1e300 is far longer when it is written out.
		if isLarge(value) {
			numberBytes += len(text)
		}
		if numberBytes > maxBytes {
			return nil, errTooLarge
		}
		texts[i] = text
	}
	return texts, nil
}

// hash implements hash(text): the first 31 bits of the text's SHA-256, which fit an int on any machine.
// It must never change, since users' rules pick messages by it. It is not the hash of partitions, or a
// canary would fall on only some of them.
func hash(text string) int {
	sum := sha256.Sum256([]byte(text))
	return int(binary.BigEndian.Uint32(sum[:]) >> 1)
}

// split implements split(text, separator).
func split(arguments []string) (any, error) {
	text, separator := arguments[0], arguments[1]
	if strings.Count(text, separator)*bytesPerItem > maxBytes {
		return nil, errTooLarge
	}
	return strings.Split(text, separator), nil
}

// replace implements replace(text, old, replacement).
func replace(arguments []string) (any, error) {
	text, old, replacement := arguments[0], arguments[1], arguments[2]
	if strings.Count(text, old)*len(replacement) > maxBytes {
		return nil, errTooLarge
	}
	return strings.ReplaceAll(text, old, replacement), nil
}

// join implements join(list, separator).
func join(arguments ...any) (any, error) {
	if len(arguments) != 2 {
		return nil, failuref("join takes a list and a separator")
	}
	texts, listErr := listToTexts(arguments[0])
	separator, separatorErr := toText(arguments[1])
	if err := errors.Join(listErr, separatorErr); err != nil {
		return nil, failuref("join: %v", err)
	}

	size := 0
	for _, text := range texts {
		size += len(text) + len(separator)
		if size > maxBytes {
			return nil, errTooLarge
		}
	}
	return strings.Join(texts, separator), nil
}

func listToTexts(value any) ([]string, error) {
	switch list := value.(type) {
	case []string:
		return list, nil
	case []any:
		return toTexts(list)
	}
	return nil, failuref("%s is not a list", describe(value))
}
