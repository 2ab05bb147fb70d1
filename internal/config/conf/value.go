package conf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

type shape uint8

const (
	absent shape = iota
	scalar
	list
	mapping
)

// Value is a part of the file. The zero Value is one that the file leaves out or leaves empty.
type Value struct {
	// Key is what it is the value of, as written.
	Key  string
	Line int

	shape shape
	text  string
	// quoted tells "1" from 1, for a Go program that decodes it.
	quoted bool
	items  []Value
}

// Error is a mistake at a line of the file.
type Error struct {
	Line int
	Text string
}

func (e *Error) Error() string { return e.Text }

// Errorf says what is wrong with the value, and how to put it right.
func (v Value) Errorf(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	switch {
	case v.shape == scalar && v.Key != "":
		text = fmt.Sprintf("%s %s: %s", problem.Line(v.Key, 80), problem.Quote(v.text), text)
	case v.Key != "":
		text = problem.Line(v.Key, 80) + ": " + text
	}
	return &Error{Line: v.Line, Text: text}
}

// Given reports whether the value is there and not empty.
func (v Value) Given() bool { return v.shape != absent }

// Text is a single value, trimmed.
func (v Value) Text() (string, error) {
	if text := header.Trim(v.text); v.shape == scalar && text != "" {
		return text, nil
	}
	return "", v.Errorf("give one value")
}

// Items takes a single value for a list of one.
func (v Value) Items() ([]Value, error) {
	switch v.shape {
	case mapping:
		return nil, v.Errorf("give a list, as in [a, b], or with - before each item")
	case scalar:
		return []Value{v}, nil
	default:
		return v.items, nil
	}
}

// Words is a list whose items may also be parted by commas. Each keeps its line.
func (v Value) Words() (words []Value, _ error) {
	items, err := v.Items()
	for _, item := range items {
		text, err := item.Text()
		if err != nil {
			return nil, err
		}
		for word := range strings.SplitSeq(text, ",") {
			if item.text = header.Trim(word); item.text != "" {
				words = append(words, item)
			}
		}
	}
	return words, err
}

// String is a single value as it is written.
func (v Value) String() string { return v.text }

// Pairs are the values of a mapping whose keys are the user's own.
func (v Value) Pairs() ([]Value, error) {
	if v.shape == scalar || v.shape == list {
		return nil, v.Errorf("give names and their values, as in {Name: value}")
	}
	return v.items, nil
}

var keySeparators = strings.NewReplacer("-", "_", " ", "_")

// Normal is a key as it is looked for: on-error and On_Error are both on_error.
func Normal(key string) string {
	return keySeparators.Replace(strings.ToLower(header.Trim(key)))
}

// Fields is a mapping with known keys. Each is in the result, so that an error about one that is left out has its place.
func (v Value) Fields(known ...string) (map[string]Value, error) {
	if v.shape == scalar || v.shape == list {
		return nil, v.Errorf("give keys and their values, from %s", strings.Join(known, ", "))
	}
	fields, seen := map[string]Value{}, map[string]bool{}
	for _, key := range known {
		fields[key] = Value{Key: key, Line: v.Line}
	}
	for _, field := range v.items {
		switch key := Normal(field.Key); {
		case !slices.Contains(known, key):
			return nil, &Error{field.Line, fmt.Sprintf("unknown key %s; the nearest is %s, of %s", problem.Quote(field.Key), problem.Nearest(key, known), strings.Join(known, ", "))}
		case seen[key]:
			return nil, &Error{field.Line, fmt.Sprintf("the key %s is given twice; keep one", key)}
		default:
			fields[key], seen[key] = field, true
		}
	}
	return fields, nil
}

// Choice is one of a few words, or "" if none is given.
func (v Value) Choice(options ...string) (string, error) {
	if word := Normal(v.text); !v.Given() || slices.Contains(options, word) {
		return word, nil
	}
	return "", v.Errorf("use one of %s", strings.Join(options, ", "))
}

// Int is a whole number within bounds, or the fallback.
func (v Value) Int(fallback, low, high int) (int, error) {
	if !v.Given() {
		return fallback, nil
	}
	n, err := strconv.Atoi(strings.TrimSuffix(strings.ReplaceAll(header.Trim(v.text), "_", ""), ".0"))
	if err != nil || n < low || n > high {
		return 0, v.Errorf("use a whole number from %d to %d", low, high)
	}
	return n, nil
}

// Duration is spelled as in the headers. It is zero if none is given.
func (v Value) Duration(longest time.Duration) (time.Duration, error) {
	if !v.Given() {
		return 0, nil
	}
	d, err := header.ParseDuration(header.Trim(v.text))
	if err != nil {
		return 0, v.Errorf("%v", err)
	}
	if d <= 0 || d > longest {
		return 0, v.Errorf("use a duration above zero, up to %s", longest)
	}
	return d, nil
}

// Canonical is the same for values that differ only in layout, quoting, comments and the order of keys.
func (v Value) Canonical() string {
	if v.shape != list && v.shape != mapping {
		return strconv.Quote(strings.TrimSpace(v.text))
	}
	parts := make([]string, len(v.items))
	for i, item := range v.items {
		if parts[i] = item.Canonical(); v.shape == mapping {
			parts[i] = strconv.Quote(item.Key) + ":" + parts[i]
		}
	}
	if v.shape == list {
		return "[" + strings.Join(parts, ",") + "]"
	}
	slices.Sort(parts)
	return "{" + strings.Join(parts, ",") + "}"
}
