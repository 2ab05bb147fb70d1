package processing

import (
	"bytes"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Errors go to the log, to dead letters and to the history, which may be read by people who may not read
// bodies, and which outlast the message. So delayer's own errors name fields, types and positions, and never
// a value. This file is for the text that others have written.

// ForeignError wraps an error that a program's processor or a user's service has written, and that may
// therefore quote a body. The chain passes its text through Conceal.
type ForeignError struct{ Err error }

func (e *ForeignError) Error() string { return e.Err.Error() }

func (e *ForeignError) Unwrap() error { return e.Err }

const (
	// Concealed stands in a text for a word that was left out.
	Concealed = "*"
	// sharedBytes is how much of a word a body must have, if it does not have the word itself.
	sharedBytes = 6
	// A word of up to tinyBytes must stand alone in a body, since nearly any body has such bytes somewhere.
	tinyBytes = 3
)

var (
	word = regexp.MustCompile(`[\pL\pM\pN]+`)
	// byteList matches a slice of bytes as fmt prints it with %v or %#v. Its end may be cut off.
	byteList = regexp.MustCompile(`\[\d{1,3}( \d{1,3}){2,}\]?|\{0x[0-9a-f]{1,2}(, 0x[0-9a-f]{1,2}){2,}\}?`)
)

// Conceal replaces each word of a text that one of the bodies also has, in any letter case. Its cost is the
// product of their lengths, so the text must be short.
func Conceal(text string, bodies ...[]byte) string {
	text = byteList.ReplaceAllString(text, Concealed)
	for _, body := range slices.CompactFunc(bodies, bytes.Equal) {
		lower := bytes.ToLower(body)
		tiny := tinyWords(lower)
		text = word.ReplaceAllStringFunc(text, func(w string) string {
			lowerWord := strings.ToLower(w)
			if tiny[lowerWord] || hasPartOf(lower, []byte(lowerWord)) || isHexFrom(body, w) {
				return Concealed
			}
			return w
		})
	}
	return text
}

// tinyWords returns the words of a body that have up to tinyBytes.
func tinyWords(body []byte) map[string]bool {
	words := map[string]bool{}
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) }
	for field := range bytes.FieldsFuncSeq(body, isSeparator) {
		if len(field) <= tinyBytes && !words[string(field)] {
			words[string(field)] = true
		}
	}
	return words
}

// hasPartOf reports whether a body has a word that is not tiny, or sharedBytes of it. An escape such as
// \n, or a limit of length, leaves only a part of a word as it was.
func hasPartOf(body, word []byte) bool {
	size := min(len(word), sharedBytes)
	for start := 0; size > tinyBytes && start+size <= len(word); start++ {
		if bytes.Contains(body, word[start:start+size]) {
			return true
		}
	}
	return false
}

// isHexFrom reports whether a word begins with bytes of a body, as fmt prints them with %x.
func isHexFrom(body []byte, word string) bool {
	if len(word) < 2*sharedBytes {
		return false
	}
	decoded, err := hex.DecodeString(word[:2*sharedBytes])
	return err == nil && bytes.Contains(body, decoded)
}
