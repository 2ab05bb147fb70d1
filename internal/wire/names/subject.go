package names

import "strings"

// IsPattern reports whether s is a valid subject, with or without wildcards.
func IsPattern(s string) bool {
	if strings.ContainsAny(s, " \t\r\n\f\x00") {
		return false
	}
	afterTail := false
	for token := range strings.SplitSeq(s, ".") {
		if token == "" || afterTail {
			return false
		}
		afterTail = token == ">"
	}
	return true
}

// IsLiteral reports whether s is a valid subject with no wildcard.
func IsLiteral(s string) bool {
	for token := range strings.SplitSeq(s, ".") {
		if token == "*" || token == ">" {
			return false
		}
	}
	return IsPattern(s)
}

// Match reports whether a literal subject matches a pattern.
func Match(pattern, subject string) bool {
	for {
		want, patternRest, patternGoesOn := strings.Cut(pattern, ".")
		got, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != "*" && want != got:
			return false
		case !patternGoesOn || !subjectGoesOn:
			return patternGoesOn == subjectGoesOn
		}
		pattern = patternRest
		subject = subjectRest
	}
}

// Overlap reports whether some subject matches both patterns.
func Overlap(a, b string) bool {
	for {
		aToken, aRest, aGoesOn := strings.Cut(a, ".")
		bToken, bRest, bGoesOn := strings.Cut(b, ".")
		switch {
		case aToken == ">" || bToken == ">":
			return true
		case aToken != "*" && bToken != "*" && aToken != bToken:
			return false
		case !aGoesOn || !bGoesOn:
			return aGoesOn == bGoesOn
		}
		a = aRest
		b = bRest
	}
}

// HasTail reports whether a pattern ends in the wildcard >.
func HasTail(pattern string) bool { return pattern == ">" || strings.HasSuffix(pattern, ".>") }

// Covers reports whether a pattern matches every subject that the other pattern matches.
func Covers(pattern, other string) bool {
	return Match(pattern, other) && (HasTail(pattern) || !HasTail(other))
}

// MatchAny reports whether a literal subject matches any of the patterns.
func MatchAny(patterns []string, subject string) bool {
	for _, pattern := range patterns {
		if Match(pattern, subject) {
			return true
		}
	}
	return false
}

// EscapeToken turns any text into one token of a KV key. It replaces each byte outside A-Za-z0-9_-
// with = and two hex digits.
func EscapeToken(text string) string { return escape(text, false) }

// EscapeSubject applies EscapeToken to each token of a subject, and keeps the dots.
func EscapeSubject(subject string) string { return escape(subject, true) }

func escape(text string, keepDots bool) string {
	const hex = "0123456789ABCDEF"
	var out strings.Builder
	out.Grow(len(text))
	for _, c := range []byte(text) {
		if isPlainKeyByte(c) || (c == '.' && keepDots) {
			out.WriteByte(c)
		} else {
			out.Write([]byte{'=', hex[c>>4], hex[c&15]})
		}
	}
	return out.String()
}

func isPlainKeyByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

// isUnder reports whether a subject equals root, or begins with all the tokens of root.
func isUnder(subject, root string) bool {
	rest, found := strings.CutPrefix(subject, root)
	return found && (rest == "" || rest[0] == '.')
}

// isSystem reports whether a subject is reserved by convention, as $JS.API and _INBOX are.
func isSystem(subject string) bool {
	return strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, "_")
}
