package names

import "strings"

// IsPattern reports whether s is a valid subject, wildcards allowed.
func IsPattern(s string) bool {
	if strings.ContainsAny(s, " \t\r\n\f\x00") {
		return false
	}
	sawTail := false
	for token := range strings.SplitSeq(s, ".") {
		if token == "" || sawTail {
			return false
		}
		sawTail = token == ">"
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

// Match reports whether a pattern covers a literal subject.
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
		pattern, subject = patternRest, subjectRest
	}
}

// Overlap reports whether some subject is covered by both patterns.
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
		a, b = aRest, bRest
	}
}

// HasTail reports whether a pattern ends in the wildcard >.
func HasTail(pattern string) bool { return pattern == ">" || strings.HasSuffix(pattern, ".>") }

// Covers reports whether a pattern covers each subject that another does.
func Covers(pattern, other string) bool {
	return Match(pattern, other) && (HasTail(pattern) || !HasTail(other))
}

// MatchAny reports whether one of the patterns covers a literal subject.
func MatchAny(patterns []string, subject string) bool {
	for _, pattern := range patterns {
		if Match(pattern, subject) {
			return true
		}
	}
	return false
}

// EscapeToken writes each byte outside A-Za-z0-9_- as = and two hex digits, so that any text is
// one token of a KV key.
func EscapeToken(text string) string { return escape(text, false) }

// EscapeSubject escapes each token of a subject.
func EscapeSubject(subject string) string { return escape(subject, true) }

func escape(text string, keepDots bool) string {
	const hex = "0123456789ABCDEF"
	var out strings.Builder
	out.Grow(len(text))
	for _, c := range []byte(text) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '_', c == '-', c == '.' && keepDots:
			out.WriteByte(c)
		default:
			out.Write([]byte{'=', hex[c>>4], hex[c&15]})
		}
	}
	return out.String()
}

// under reports whether subject is root or lies below it.
func under(subject, root string) bool {
	rest, found := strings.CutPrefix(subject, root)
	return found && (rest == "" || rest[0] == '.')
}

func isSystem(subject string) bool {
	return strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, "_")
}
