package expression

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/expr-lang/expr"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// builtins are those of expr whose cost grows no faster than what they are given.
var builtins = strings.Fields(`all any none one filter map find count sum len type abs ceil floor round min max int float
	trim trimPrefix trimSuffix upper lower indexOf hasPrefix hasSuffix first last keys values date`)

// onTexts stand in for expr's own: they check a size before they make it, or read as the headers do.
var onTexts = map[string]struct {
	arguments int
	call      func(texts []string) (any, error)
}{
	"string":   {1, func(t []string) (any, error) { return t[0], nil }},
	"fromJSON": {1, func(t []string) (any, error) { return decodeJSON([]byte(t[0]), "the text") }},
	"duration": {1, func(t []string) (any, error) { return header.ParseDuration(t[0]) }},
	"timezone": {1, func(t []string) (any, error) { return header.LoadZone(t[0]) }},
	"split": {2, func(t []string) (any, error) {
		if strings.Count(t[0], t[1])*itemBytes > maxBytes {
			return nil, errTooLarge
		}
		return strings.Split(t[0], t[1]), nil
	}},
	"replace": {3, func(t []string) (any, error) {
		if strings.Count(t[0], t[1])*len(t[2]) > maxBytes {
			return nil, errTooLarge
		}
		return strings.ReplaceAll(t[0], t[1], t[2]), nil
	}},
}

// hidden are what the rewriter calls. Each gets the run first.
var hidden = map[string]func(r *run, arguments []any) (any, error){
	"$body":      (*run).decodedBody,
	"$field":     (*run).field,
	"$header":    (*run).header,
	"$hasHeader": (*run).hasHeader,
	"$equal":     (*run).equal,
	"$in":        (*run).in,
	"$made":      (*run).made,
	"$again":     (*run).again,
	"$matches":   (*run).matches,
}

func knownNames() []string {
	return slices.Concat(strings.Fields("subject id tags headers body due now join"), builtins, slices.Sorted(maps.Keys(onTexts)))
}

func functions() []expr.Option {
	options := []expr.Option{expr.DisableAllBuiltins(), expr.Function("join", join)}
	for _, name := range builtins {
		options = append(options, expr.EnableBuiltin(name))
	}
	for name, function := range hidden {
		options = append(options, expr.Function(name, func(arguments ...any) (any, error) {
			r, _ := arguments[0].(*run)
			return function(r, arguments[1:])
		}))
	}
	for name, function := range onTexts {
		options = append(options, expr.Function(name, func(arguments ...any) (any, error) {
			texts, err := textsOf(arguments)
			if len(arguments) != function.arguments {
				err = fmt.Errorf("it takes %d arguments", function.arguments)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			return function.call(texts)
		}))
	}
	return options
}

func textsOf(values []any) (texts []string, err error) {
	texts = make([]string, len(values))
	for i := 0; i < len(values) && err == nil; i++ {
		texts[i], err = textOf(values[i])
	}
	return texts, err
}

func join(arguments ...any) (_ any, err error) {
	if len(arguments) != 2 {
		return nil, errors.New("join takes a list and what to put between")
	}
	texts, isList := arguments[0].([]string)
	if values, holdsValues := arguments[0].([]any); holdsValues {
		texts, err = textsOf(values)
	} else if !isList {
		err = fmt.Errorf("%s is not a list", describe(arguments[0]))
	}
	between, betweenErr := textOf(arguments[1])
	if err = errors.Join(err, betweenErr); err != nil {
		return nil, fmt.Errorf("join: %w", err)
	}
	size := 0
	for _, text := range texts {
		if size += len(text) + len(between); size > maxBytes {
			return nil, errTooLarge
		}
	}
	return strings.Join(texts, between), nil
}
