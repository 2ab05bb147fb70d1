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

// shape says what sort of value a Value is.
type shape uint8

const (
	// absent is a value that is left out, empty or null.
	absent shape = iota
	scalar
	list
	mapping
)

// Value is a part of a config file: a scalar, a list or a mapping. The zero Value stands for a part
// that the file leaves out or leaves empty.
type Value struct {
	// Key is the key that the value belongs to, as it is written. The items of a list have the
	// list's key.
	Key  string
	Line int

	shape shape
	// text is a scalar's text.
	text string
	// quoted tells "1" from 1, which matters only to Decode.
	quoted bool
	// items has a list's items or a mapping's values.
	items []Value
}

// Error is a mistake at a line of the file.
type Error struct {
	Line int
	Text string
}

func (e *Error) Error() string {
	return e.Text
}

// Errorf returns an [Error] at the value's line, which begins with the key and the value. The
// message should say what is wrong and how to fix it.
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

// Given reports whether the file gives the value, as opposed to leaving it out or leaving it empty.
func (v Value) Given() bool {
	return v.shape != absent
}

func (v Value) isCollection() bool {
	return v.shape == list || v.shape == mapping
}

// String returns a scalar's text as it is written, or "" for any other value.
func (v Value) String() string {
	return v.text
}

// Text returns a scalar's text without the space around it. Blank text is an error.
func (v Value) Text() (string, error) {
	text := header.Trim(v.text)
	if v.shape != scalar || text == "" {
		return "", v.Errorf("give one value")
	}
	return text, nil
}

// Items returns the items of a list. A scalar counts as a list with one item.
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

// Words is like Items, but also splits each item at its commas, so "a, b" is the same as [a, b].
// Each word has the line of its item.
func (v Value) Words() ([]Value, error) {
	items, err := v.Items()
	if err != nil {
		return nil, err
	}
	var words []Value
	for _, item := range items {
		text, err := item.Text()
		if err != nil {
			return nil, err
		}
		for part := range strings.SplitSeq(text, ",") {
			word := item
			word.text = header.Trim(part)
			if word.text != "" {
				words = append(words, word)
			}
		}
	}
	return words, nil
}

// Pairs returns the values of a mapping whose keys the user chooses, such as header names.
func (v Value) Pairs() ([]Value, error) {
	if v.shape == scalar || v.shape == list {
		return nil, v.Errorf("give names and their values, as in {Name: value}")
	}
	return v.items, nil
}

var keySeparators = strings.NewReplacer("-", "_", " ", "_")

// Normal returns the spelling by which a key is looked up. For example, on-error and On_Error both
// become on_error.
func Normal(key string) string {
	return keySeparators.Replace(strings.ToLower(header.Trim(key)))
}

// Fields returns the values of a mapping by their normal keys. It refuses a key that is not known
// or is given twice.
//
// The result has every known key. A key that the file leaves out has an absent value with the
// mapping's line, so that an error about it still has a line.
func (v Value) Fields(known ...string) (map[string]Value, error) {
	if v.shape == scalar || v.shape == list {
		return nil, v.Errorf("give keys and their values, from %s", strings.Join(known, ", "))
	}
	fields := map[string]Value{}
	for _, field := range v.items {
		key := Normal(field.Key)
		if !slices.Contains(known, key) {
			text := fmt.Sprintf("unknown key %s%s; the keys are %s",
				problem.Quote(field.Key), problem.Suggest(key, known), strings.Join(known, ", "))
			return nil, &Error{Line: field.Line, Text: text}
		}
		if _, seen := fields[key]; seen {
			return nil, &Error{Line: field.Line, Text: fmt.Sprintf("the key %s is given twice; keep one", key)}
		}
		fields[key] = field
	}
	for _, key := range known {
		if _, seen := fields[key]; !seen {
			fields[key] = Value{Key: key, Line: v.Line}
		}
	}
	return fields, nil
}

// Choice returns the option that the value names, or "" if the value is not given.
func (v Value) Choice(options ...string) (string, error) {
	if !v.Given() {
		return "", nil
	}
	word := Normal(v.text)
	if !slices.Contains(options, word) {
		return "", v.Errorf("use one of %s", strings.Join(options, ", "))
	}
	return word, nil
}

// Int returns a whole number from low to high, or the fallback if the value is not given. It accepts
// the same spellings as the Delayer-Count header.
func (v Value) Int(fallback, low, high int) (int, error) {
	if !v.Given() {
		return fallback, nil
	}
	n, err := header.ParseWhole(v.text)
	if err != nil || n < int64(low) || n > int64(high) {
		return 0, v.Errorf("use a whole number from %d to %d", low, high)
	}
	return int(n), nil
}

// Duration returns a positive duration up to longest, or zero if the value is not given. It accepts
// the same spellings as the Delayer-In header.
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

// Canonical returns a text that is the same for values that differ only in layout, quoting, comments
// and the order of their keys. [Identity.Digest] is computed from it, so its form must never change.
func (v Value) Canonical() string {
	if !v.isCollection() {
		return strconv.Quote(strings.TrimSpace(v.text))
	}
	parts := make([]string, len(v.items))
	if v.shape == list {
		for i, item := range v.items {
			parts[i] = item.Canonical()
		}
		return "[" + strings.Join(parts, ",") + "]"
	}
	for i, item := range v.items {
		parts[i] = strconv.Quote(item.Key) + ":" + item.Canonical()
	}
	slices.Sort(parts)
	return "{" + strings.Join(parts, ",") + "}"
}
