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

const partitionToken = "{partition}"

func tidySubject(subject string) (string, error) {
	if subject = strings.TrimSpace(subject); subject == "" {
		return "", nil
	}
	tokens, marks := strings.Split(subject, "."), 0
	for i, token := range tokens {
		if strings.EqualFold(token, partitionToken) {
			tokens[i], marks = partitionToken, marks+1
		}
	}
	if marks != 1 || !names.IsPattern(subject) || len(subject) > names.MaxTargetBytes {
		return "", fmt.Errorf("subject %s: write a pattern with one token that is %s, such as orders.%[2]s.>", problem.Quote(subject), partitionToken)
	}
	return strings.Join(tokens, "."), nil
}

func filterOf(subject, partition string) string {
	tokens := strings.Split(subject, ".")
	tokens[slices.Index(tokens, partitionToken)] = partition
	return strings.Join(tokens, ".")
}

var partitionFunction = regexp.MustCompile(`^{{\s*[pP]artition\s*\(\s*(\d+).*\)\s*}}$`)

// transformed returns the subjects that a stream's transform makes, if a partition() has a fixed place in them.
func transformed(stream *natsjs.StreamConfig) (subject string, partitions int) {
	if stream.SubjectTransform == nil {
		return "", 0
	}
	written := strings.Split(stream.SubjectTransform.Destination, ".")
	tokens := strings.Split(names.Transformed(stream.SubjectTransform.Destination), ".")
	for i := range tokens {
		if found := partitionFunction.FindStringSubmatch(written[i]); found != nil {
			tokens[i] = partitionToken
			partitions, _ = strconv.Atoi(found[1]) // the caller checks its range
			return strings.Join(tokens, "."), partitions
		}
	}
	return "", 0
}
