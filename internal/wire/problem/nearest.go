package problem

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// maxWordBytes limits how much of a word is compared, and so what a long word costs.
const maxWordBytes = 64

// Suggest returns "; the nearest is X" for an error about an unknown word, or "" if no option is near.
func Suggest(word string, options []string) string {
	if option, found := near(word, options); found {
		return suggestion(option)
	}
	return ""
}

// near returns the option that a word is likely a misspelling of. The word must have two of its letters
// swapped, or differ in at most a third of them. Letter case does not count.
func near(word string, options []string) (option string, found bool) {
	word = strings.ToLower(Clip(word, maxWordBytes))
	lower := lowerAll(options)
	if i := slices.IndexFunc(lower, func(option string) bool { return isOneSwap(word, option) }); i >= 0 {
		return options[i], true
	}
	best := nearest(word, lower)
	letters := max(utf8.RuneCountInString(word), utf8.RuneCountInString(best))
	if best == "" || 3*levenshtein.ComputeDistance(word, best) > letters {
		return "", false
	}
	return options[slices.Index(lower, best)], true
}

func suggestion(option string) string { return "; the nearest is " + option }

func lowerAll(words []string) []string {
	lower := make([]string, len(words))
	for i, word := range words {
		lower[i] = strings.ToLower(word)
	}
	return lower
}

// isOneSwap reports whether swapping two neighbouring bytes turns a into b. The library counts that slip as
// two edits.
func isOneSwap(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}

// nearest returns the option that takes the fewest edits to reach from a misspelled word. If several
// options are equally near, it returns the first of them.
func nearest(word string, options []string) string {
	word = oneRunePerByte(Clip(word, maxWordBytes))
	best := ""
	fewestEdits := 0
	for i, option := range options {
		edits := levenshtein.ComputeDistance(word, oneRunePerByte(option))
		if i == 0 || edits < fewestEdits {
			best = option
			fewestEdits = edits
		}
	}
	return best
}

// oneRunePerByte makes the library, which counts edits of runes, count edits of bytes.
//
// At format level 1, the nearest header is part of the stored text of a refusal. So the choice must stay
// that of the first release, also for a word that is not ASCII.
func oneRunePerByte(text string) string {
	runes := make([]rune, len(text))
	for i := range len(text) {
		runes[i] = rune(text[i])
	}
	return string(runes)
}
