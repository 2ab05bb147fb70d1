package problem

import "github.com/agnivade/levenshtein"

// maxWordBytes limits how much of a word is compared, and so what a long word costs.
const maxWordBytes = 64

// Nearest returns the option that takes the fewest edits to reach from a misspelled word. If several
// options are equally near, it returns the first of them.
func Nearest(word string, options []string) string {
	word = oneRunePerByte(Clip(word, maxWordBytes))
	nearest := ""
	fewestEdits := 0
	for i, option := range options {
		edits := levenshtein.ComputeDistance(word, oneRunePerByte(option))
		if i == 0 || edits < fewestEdits {
			nearest = option
			fewestEdits = edits
		}
	}
	return nearest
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
