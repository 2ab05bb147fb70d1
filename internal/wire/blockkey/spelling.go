package blockkey

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// A target can have too many spellings to try them all. The usual spellings are those with nothing
// escaped, and those with everything escaped in one case. Any other spelling, such as
// block.tag.eu=2Fuser.7, is found through an index, through AllKeys, or through a scan of the keys.

// maxSpellings is the most spellings that AllKeys returns. It is enough for any four ASCII characters
// that have an escape.
const maxSpellings = 100

// AllKeys returns every spelling of the target, or nil if it has too many. One of them may have other
// readings only, so pass each key that exists to Blocks.
func (t Target) AllKeys() []string {
	keys := spell([]string{tagPrefix}, t.Tag)
	if t.Tag == "" {
		keys = spell([]string{idPrefix}, t.ID)
		for token := range strings.SplitSeq(t.Subject, ".") {
			keys = spell(extend(keys, "."), token)
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !names.IsLiteral(key) })
}

// spell extends each of the keys by each spelling of a text. It returns nil if that makes too many.
func spell(keys []string, text string) []string {
	for text != "" && keys != nil {
		special := strings.IndexFunc(text, func(r rune) bool { return r >= utf8.RuneSelf || !isPlain(byte(r)) })
		if special < 0 {
			return extend(keys, text)
		}
		_, size := utf8.DecodeRuneInString(text[special:])
		character := text[special : special+size]
		escapes := escapesOf(character)
		if escapes == nil {
			return nil
		}
		keys = extend(extend(keys, text[:special]), append(escapes, character)...)
		text = text[special+size:]
	}
	return keys
}

// escapesOf returns each way to escape all the bytes of a character, or nil if there are too many.
func escapesOf(character string) []string {
	escapes := []string{""}
	for _, b := range []byte(character) {
		escapes = extend(escapes, "=")
		for _, digit := range hex.EncodeToString([]byte{b}) {
			cases := []string{strings.ToUpper(string(digit)), string(digit)}
			escapes = extend(escapes, slices.Compact(cases)...)
		}
	}
	return escapes
}

// extend returns each beginning followed by each ending, or nil if that makes more than maxSpellings.
func extend(beginnings []string, endings ...string) []string {
	if len(beginnings)*len(endings) > maxSpellings {
		return nil
	}
	var joined []string
	for _, beginning := range beginnings {
		for _, ending := range endings {
			joined = append(joined, beginning+ending)
		}
	}
	return joined
}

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
// is = and two hex digits. A letter, a digit, - or _ is never escaped, so user=42 has no escape.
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
		if err != nil || isPlain(byte(value)) {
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

// isPlain reports whether a byte has no escape.
func isPlain(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_'
}

// hasEscapedDot reports whether a part of a key has the escape of a dot.
func hasEscapedDot(text string) bool {
	return strings.Contains(text, "=2E") || strings.Contains(text, "=2e")
}
