package jetstream

import (
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// storedAs is a filter for what a stream makes of a subject. It may match more.
func storedAs(subject string, transform *natsjs.SubjectTransformConfig) string {
	if transform == nil {
		return subject
	}
	wildcards, rest, matches := capture(transform.Source, subject)
	if !matches {
		return subject
	}
	tokens := strings.Split(transform.Destination, ".")
	for i, token := range tokens {
		call := strings.ToLower(strings.ReplaceAll(token, " ", ""))
		switch nth, isWildcard := names.Wildcard(token); {
		case token == ">":
			tokens[i] = rest
		case isWildcard && nth >= 1 && nth <= len(wildcards):
			tokens[i] = wildcards[nth-1]
		case strings.HasPrefix(call, "{{partition("):
			tokens[i] = "*"
		case strings.HasPrefix(call, "{{"):
			// The other functions can make several tokens.
			return strings.Join(append(tokens[:i], ">"), ".")
		}
	}
	return strings.Join(tokens, ".")
}

// capture returns what a pattern's * and > stand for. An empty pattern is >.
func capture(pattern, subject string) (wildcards []string, rest string, matches bool) {
	if pattern == "" {
		return nil, subject, true
	}
	for want := range strings.SplitSeq(pattern, ".") {
		token, after, _ := strings.Cut(subject, ".")
		switch {
		case subject == "", want != token && want != "*" && want != ">":
			return nil, "", false
		case want == ">":
			return wildcards, subject, true
		case want == "*":
			wildcards = append(wildcards, token)
		}
		subject = after
	}
	return wildcards, "", subject == ""
}
