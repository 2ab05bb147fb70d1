package names

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	wildcardCall = regexp.MustCompile(`^(?:{{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*}}|\$(\d+))$`)
	// These are the functions of a subject transform that can make more than one token.
	splittingCall = regexp.MustCompile(`{{\s*[sS](plit|lice)`)
)

// Wildcard reads a token of a subject transform's destination that is {{wildcard(N)}} or $N.
func Wildcard(token string) (number int, is bool) {
	found := wildcardCall.FindStringSubmatch(token)
	if found == nil {
		return 0, false
	}
	number, _ = strconv.Atoi(found[1] + found[2]) // one that is too large is the largest
	return number, true
}

// Transformed is the pattern of all that a subject transform's destination can become.
func Transformed(destination string) string {
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		if splittingCall.MatchString(token) {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if _, is := Wildcard(token); is || strings.Contains(token, "{{") {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
