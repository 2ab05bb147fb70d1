package names

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	// wildcardCall matches {{wildcard(N)}} and $N.
	wildcardCall = regexp.MustCompile(`^(?:{{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*}}|\$(\d+))$`)
	// splittingCall matches the functions of a subject transform that can produce several tokens.
	splittingCall = regexp.MustCompile(`{{\s*[sS](plit|lice)`)
)

// Wildcard reports whether a token of a subject transform's destination is {{wildcard(N)}} or $N,
// and returns N.
func Wildcard(token string) (number int, ok bool) {
	found := wildcardCall.FindStringSubmatch(token)
	if found == nil {
		return 0, false
	}
	// Only one of the two groups has matched. If the number overflows, Atoi returns the largest int.
	number, _ = strconv.Atoi(found[1] + found[2])
	return number, true
}

// Transformed returns a pattern that matches every subject a transform's destination can produce.
func Transformed(destination string) string {
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		if splittingCall.MatchString(token) {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if _, isWildcard := Wildcard(token); isWildcard || strings.Contains(token, "{{") {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
