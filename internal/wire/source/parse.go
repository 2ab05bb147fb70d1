package source

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Options lists the keys that may follow STREAM:FILTER=TARGET.
var Options = []string{"delay", "id_header", "start", "cancel", "hold", "id_field", "max_wait"}

// separators lists, for a character class, what may come between two options: any space, a comma
// or a semicolon.
const separators = `\s\v\x{85}\pZ,;`

var (
	// mappingSyntax splits a source into the stream, the filter, and the target with its options.
	mappingSyntax = regexp.MustCompile(`^([^\s:]+)\s*:\s*([^\s=]+)\s*=\s*(\S.*)$`)
	// optionKey matches a separator, an option's key and the equals sign.
	optionKey = regexp.MustCompile(`[` + separators + `]+([A-Za-z_-]+)\s*=\s*`)
	// word matches the text between separators. The spaces in {{ wildcard(1) }} separate nothing.
	word = regexp.MustCompile(`(?:\{\{[^{}]*\}\}|[^` + separators + `])+`)

	// fieldRoot matches the way in which JSONPath and jq begin a path.
	fieldRoot = regexp.MustCompile(`^(?:\$?\.|\$$)`)
	// arrayPosition matches a position as JSONPath and jq write it.
	arrayPosition = regexp.MustCompile(`(?:^\$|\.)?\[(\d+)\]`)
	// notInFieldPath matches the rest of those languages, a JSON Pointer, and what Whole could not
	// write back.
	notInFieldPath = regexp.MustCompile(`^/|[` + separators + `\pC\[\]{}*="']`)
)

// Parse reads STREAM:FILTER=TARGET, followed by options such as delay=15m and cancel.
func Parse(text string) (Source, error) {
	if len(text) > maxTextBytes {
		return Source{}, fmt.Errorf("it has %d bytes; use at most %d", len(text), maxTextBytes)
	}
	parts := mappingSyntax.FindStringSubmatch(header.Trim(text))
	if parts == nil {
		return Source{}, errors.New("write STREAM:FILTER=TARGET, as in 'ORDERS:orders.later.>=orders.due.> delay=15m'")
	}
	// Splitting at the options' keys leaves the target, followed by the value of each option. Bare
	// words may come after any of them.
	values := optionKey.Split(parts[3], -1)
	target, bareWords := cutValue(values[0], continuesTarget)
	s := Source{Stream: parts[1], Filter: parts[2], Target: header.Trim(target)}
	if err := s.setBare(bareWords); err != nil {
		return s, err
	}
	for i, match := range optionKey.FindAllStringSubmatch(parts[3], -1) {
		key := match[1]
		value, bareWords := cutValue(values[i+1], continuesOption(key))
		value = strings.TrimRight(value, ",;")
		if err := s.Set(key, value); err != nil {
			return s, fmt.Errorf("%s %s: %w", problem.Clip(key, 40), problem.Quote(value), err)
		}
		if err := s.setBare(bareWords); err != nil {
			return s, err
		}
	}
	return s, nil
}

// continuation reports whether the next word is still part of a value. The text before it is the
// value so far, and then the gap.
type continuation func(value, gap, next string) bool

// cutValue splits text into a value and the bare words that follow it. The first word always belongs
// to the value, so a target or a header may itself be named "cancel".
func cutValue(text string, continues continuation) (value string, bareWords []string) {
	spans := word.FindAllStringIndex(text, -1)
	for i := 1; i < len(spans); i++ {
		value = text[:spans[i-1][1]]
		gap := text[len(value):spans[i][0]]
		next := text[spans[i][0]:spans[i][1]]
		if strings.EqualFold(next, "cancel") || !continues(value, gap, next) {
			return value, word.FindAllString(text[len(value):], -1)
		}
	}
	return text, nil
}

// continuesTarget allows for a subject that has a comma or a semicolon in it.
func continuesTarget(_, gap, _ string) bool { return !strings.ContainsAny(gap, " \t") }

// continuesOption returns the rule for the value of an option. Only a duration has several words, as
// in "1 hour and 30 minutes".
func continuesOption(key string) continuation {
	isDuration := slices.Contains([]string{"delay", "hold", "max_wait"}, normalKey(key))
	return func(value, _, next string) bool {
		const numerals = "0123456789."
		isNumber := strings.ContainsAny(next[:1], numerals)
		isUnit := strings.ContainsAny(value[len(value)-1:], numerals)
		return isDuration && (isNumber || isUnit || strings.EqualFold(next, "and"))
	}
}

// setBare sets the options that are written without a value. Only cancel may be.
func (s *Source) setBare(words []string) error {
	for _, bare := range words {
		switch key := normalKey(bare); {
		case key == "cancel":
			s.Cancel = true
		case slices.Contains(Options, key):
			return fmt.Errorf("%s has no value; write %s=VALUE", bare, bare)
		default:
			return fmt.Errorf("%s: %w", problem.Quote(bare), unknownOption(key))
		}
	}
	return nil
}

// Set sets one of the Options. The key may be in any case, and may have - in place of _.
func (s *Source) Set(key, value string) error {
	key = normalKey(key)
	value = header.Trim(value)
	var err error
	switch key {
	case "delay":
		s.Delay, err = header.ParseDuration(value)
		// A Delay of zero would mean that the source has no default delay.
		s.Delay = max(s.Delay, time.Nanosecond)
	case "hold":
		s.Hold, err = header.ParseDuration(value)
	case "max_wait":
		s.MaxWait, err = header.ParseDuration(value)
		if err == nil && s.MaxWait == 0 {
			err = errors.New("no message could wait; use a duration above zero, or remove the option")
		}
	case "cancel":
		s.Cancel, err = parseSwitch(value)
	case "id_header":
		s.IDHeader = value
	case "id_field":
		s.IDField, err = parseFieldPath(value)
	case "start":
		s.FromFirst = strings.EqualFold(value, "first")
		if !s.FromFirst && !strings.EqualFold(value, "new") {
			err = errors.New("use new or first")
		}
	default:
		err = unknownOption(key)
	}
	return err
}

func normalKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") }

func unknownOption(key string) error {
	return fmt.Errorf("unknown option%s; the options are %s",
		problem.Suggest(key, Options), strings.Join(Options, ", "))
}

// parseSwitch reads true or false, in the spellings that the command's variables accept.
func parseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("use true or false")
}

// parseFieldPath returns the path to a field of a JSON body in its normal form, which is names and
// array positions joined by dots. For example, $.items[0].id becomes items.0.id.
func parseFieldPath(text string) (string, error) {
	if len(text) > maxFieldBytes {
		return "", fmt.Errorf("it has %d bytes; use at most %d", len(text), maxFieldBytes)
	}
	path := arrayPosition.ReplaceAllString(text, ".$1")
	path = fieldRoot.ReplaceAllString(path, "")
	if slices.Contains(strings.Split(path, "."), "") {
		return "", errors.New("the path has an empty part; put one dot between names, as in order.id")
	}
	if notInFieldPath.MatchString(path) || !utf8.ValidString(path) {
		return "", errors.New("write names and array positions with dots between them, as in order.id or items.0.id; " +
			"a name cannot have spaces, quotes, brackets, or any of * = , ;")
	}
	return path, nil
}
