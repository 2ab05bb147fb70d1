package blockkey

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// A target has too many spellings to try them all. The usual spellings are those with nothing
// escaped, and those with everything escaped in one case. Any other spelling, such as
// block.tag.eu=2Fuser.7, has to be found through an index or a scan of the keys.

// UsualKeys returns the usual spellings of the target. One of them may have other readings only, so
// pass each key that exists to Blocks.
func (t Target) UsualKeys() []string {
	escaped := t.Key()
	keys := []string{escaped}
	if !strings.Contains(escaped, "=") {
		return keys
	}
	// A dot in the ID may be typed as it is, and the rest then looks like a part of the subject.
	for i := range len(t.ID) {
		if t.ID[i] == '.' {
			keys = append(keys, Target{ID: t.ID[:i], Subject: t.ID[i+1:] + "." + t.Subject}.Key())
		}
	}
	for _, key := range keys {
		keys = append(keys, lowerEscapes(key))
	}
	keys = append(keys, t.Unescaped())
	keys = slices.DeleteFunc(keys, func(key string) bool { return !names.IsLiteral(key) })
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Unusual reports whether a key has a reading whose UsualKeys leave it out. If so, it also returns
// what Unescaped gives for all such readings.
func Unusual(key string) (unescaped string, isUnusual bool) {
	unescaped = unescape(key)
	if unescaped == key {
		return "", false
	}
	target, _ := firstSplit(key)
	escaped := target.Key()
	if key == escaped || key == lowerEscapes(escaped) {
		return "", false
	}
	return unescaped, true
}

// unescape replaces each escape with its byte. An = that begins no escape stays.
func unescape(text string) string {
	return replaceEscapes(text, func(_ string, b byte) string { return string([]byte{b}) })
}

// lowerEscapes writes the hex digits of each escape in lower case.
func lowerEscapes(text string) string {
	return replaceEscapes(text, func(escape string, _ byte) string { return strings.ToLower(escape) })
}

// replaceEscapes calls replace with each escape in a text, and the byte that it stands for. An escape
// is = and two hex digits. A letter or a digit is never escaped, so user=42 has no escape.
func replaceEscapes(text string, replace func(escape string, b byte) string) string {
	const escapeLength = len("=2E")
	var out strings.Builder
	copied := 0
	for i := 0; i+escapeLength <= len(text); i++ {
		if text[i] != '=' {
			continue
		}
		escape := text[i : i+escapeLength]
		value, err := strconv.ParseUint(escape[1:], 16, 8)
		if err != nil || isAlphanumeric(byte(value)) {
			continue
		}
		out.WriteString(text[copied:i])
		out.WriteString(replace(escape, byte(value)))
		copied = i + escapeLength
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
