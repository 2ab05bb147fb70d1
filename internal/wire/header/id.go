package header

import (
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// CheckIDNotIgnored refuses a Delayer-Id that Parse has ignored, for a caller who has chosen that ID. Such a caller
// would go on to cancel by it, and would reach the message that has that sequence.
func CheckIDNotIgnored(h map[string][]string, parsed *Command) *problem.Error {
	if parsed.ID != "" {
		return nil
	}
	id := Trim(Get(h, ID))
	if !strings.HasPrefix(id, "#") {
		return nil
	}
	return problem.New(problem.BadID,
		"the ID %s begins with #, and such an ID names a message by its sequence in the log; "+
			"choose one that begins otherwise, such as order-42, or give none", problem.Quote(id))
}
