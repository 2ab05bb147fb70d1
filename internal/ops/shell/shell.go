// Package shell formats commands that people can paste into a POSIX shell.
package shell

import (
	"regexp"
	"strings"
)

// safeWord matches a word in which no character has a special meaning to the shell.
var safeWord = regexp.MustCompile(`^[\w.,:/=+-]+$`)

// Join joins words into a command line, and quotes each word that the shell would split or expand.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

func quote(word string) string {
	if safeWord.MatchString(word) {
		return word
	}
	// Nothing can be escaped inside single quotes. So for a single quote, close them, add an escaped
	// quote, and open them again.
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
