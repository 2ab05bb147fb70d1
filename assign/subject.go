package assign

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// partitionToken marks the place of the partition's number in a group's subject.
const partitionToken = "{partition}"

// parseSubject checks that a group's subject is a pattern with exactly one partitionToken, and
// returns it with that token in lower case. It returns "" for an empty subject.
func parseSubject(subject string) (string, error) {
	subject = strings.TrimSpace(subject)
	if subject == "" {
		return "", nil
	}
	tokens := strings.Split(subject, ".")
	found := 0
	for i, token := range tokens {
		if strings.EqualFold(token, partitionToken) {
			tokens[i] = partitionToken
			found++
		}
	}
	if found != 1 || !names.IsPattern(subject) || len(subject) > names.MaxTargetBytes {
		return "", fmt.Errorf("subject %s: write a pattern with one token that is %s, such as orders.%[2]s.>",
			problem.Quote(subject), partitionToken)
	}
	return strings.Join(tokens, "."), nil
}

// partitionFilter replaces the partitionToken in a group's subject with a number or a wildcard.
func partitionFilter(subject, partition string) string {
	tokens := strings.Split(subject, ".")
	tokens[slices.Index(tokens, partitionToken)] = partition
	return strings.Join(tokens, ".")
}

// partitionFunction matches a token such as {{partition(12,1)}}, and captures the 12.
var partitionFunction = regexp.MustCompile(`^{{\s*[pP]artition\s*\(\s*(\d+).*\)\s*}}$`)

// subjectFromTransform reads a group's subject and number of partitions from a stream's subject
// transform. For example, the destination "jobs.{{partition(12,1)}}.{{wildcard(1)}}" gives
// "jobs.{partition}.*" and 12. It returns "" and 0 unless partition() is at a fixed position.
func subjectFromTransform(stream *natsjs.StreamConfig) (subject string, partitions int) {
	if stream.SubjectTransform == nil {
		return "", 0
	}
	destination := stream.SubjectTransform.Destination
	written := strings.Split(destination, ".")
	pattern := strings.Split(names.Transformed(destination), ".")
	for i := range pattern {
		match := partitionFunction.FindStringSubmatch(written[i])
		if match != nil {
			pattern[i] = partitionToken
			partitions, _ = strconv.Atoi(match[1]) // The caller checks the range.
			return strings.Join(pattern, "."), partitions
		}
	}
	return "", 0
}
