package expression

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/expr-lang/expr/file"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The errors of Expr and of the functions that it calls often quote a value. So the text of an error is
// passed on only if it is known to have none. Any other error is described from the expression's source.

// failureError is an error whose text has no value in it.
type failureError struct{ text string }

func (e *failureError) Error() string { return e.text }

// failuref returns a failureError. No argument may be a value; use describe for those.
func failuref(format string, arguments ...any) error {
	return &failureError{text: fmt.Sprintf(format, arguments...)}
}

// describe returns the words for the type of a value.
func describe(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case map[string]any:
		return "an object"
	case []any, []string:
		return "a list"
	case time.Time:
		return "a time"
	case time.Duration:
		return "a duration"
	}
	if t := typeOfValue(value); t != typeOther {
		return string(t)
	}
	return fmt.Sprintf("a %T", value)
}

const goType = `(?:<nil>|bool|string|int|float64|time\.Time|time\.Duration|\[\]string|(?:\[\]|map\[string\])interface \{\})`

// onlyTypes matches the errors of Expr that name nothing but types.
var onlyTypes = regexp.MustCompile(`^(?:invalid operation: ` + goType + ` [-+*/%<>]=? ` + goType +
	`|invalid argument for [a-z]+ \(type ` + goType + `\)` +
	`|interface conversion: interface \{\} is (?:nil|` + goType + `), not ` + goType +
	`|runtime error: integer divide by zero)$`)

// needs says what the functions that read text expect.
var needs = map[string]string{
	"int":      "a number, or text such as 42",
	"float":    "a number, or text such as 1.5",
	"date":     "text such as 2027-03-04T15:00:00Z",
	"duration": "text such as 10m",
	"timezone": "an IANA name, such as Europe/Paris",
}

// explainRunError returns the error of an evaluation as one line. It has a value only in a dry run.
func (p *Program) explainRunError(located *file.Error, dryRun bool) error {
	if failure, ok := errors.AsType[*failureError](located); ok {
		return failure
	}
	place := fmt.Sprintf("column %d", located.Column+1)
	if located.Line > 1 {
		place = fmt.Sprintf("line %d, %s", located.Line, place)
	}
	if dryRun || onlyTypes.MatchString(located.Message) {
		return fmt.Errorf("%s, at %s of the expression", located.Message, place)
	}

	source := []rune(p.source)
	end := min(located.To, len(source))
	operation := string(source[min(located.From, end):end])
	if need, known := needs[operation]; known {
		return fmt.Errorf("%s, at %s of the expression, cannot read its value; it needs %s", operation, place, need)
	}
	return fmt.Errorf(`%s, at %s of the expression, cannot work on its value; "delayer processors test" shows why`,
		problem.Quote(operation), place)
}
