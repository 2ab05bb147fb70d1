package jetstream

import (
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// storedAs returns a filter that matches the subject under which a stream stores a message that was
// published to subject. The two differ if the stream has a subject transform. The filter may also
// match other subjects, because it has a wildcard wherever the transform calls a function.
func storedAs(subject string, transform *natsjs.SubjectTransformConfig) string {
	if transform == nil {
		return subject
	}
	wildcards, tail, matches := matchWildcards(transform.Source, subject)
	if !matches {
		return subject
	}

	tokens := strings.Split(transform.Destination, ".")
	for i, token := range tokens {
		call := strings.ToLower(strings.ReplaceAll(token, " ", ""))
		nth, isWildcard := names.Wildcard(token)
		switch {
		case token == ">":
			tokens[i] = tail
		case isWildcard && nth >= 1 && nth <= len(wildcards):
			tokens[i] = wildcards[nth-1]
		case strings.HasPrefix(call, "{{partition("):
			tokens[i] = "*"
		case strings.HasPrefix(call, "{{"):
			// Any other function may produce several tokens.
			return strings.Join(append(tokens[:i], ">"), ".")
		}
	}
	return strings.Join(tokens, ".")
}

// matchWildcards matches a subject against a pattern. It returns the token that each * stands for,
// and the tail that a > stands for. An empty pattern is the same as ">".
func matchWildcards(pattern, subject string) (wildcards []string, tail string, matches bool) {
	if pattern == "" {
		return nil, subject, true
	}
	rest := subject
	for want := range strings.SplitSeq(pattern, ".") {
		if rest == "" {
			return nil, "", false
		}
		if want == ">" {
			return wildcards, rest, true
		}
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		if want == "*" {
			wildcards = append(wildcards, token)
		} else if want != token {
			return nil, "", false
		}
	}
	return wildcards, "", rest == ""
}
