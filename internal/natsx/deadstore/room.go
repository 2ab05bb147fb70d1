package deadstore

import (
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// RoomFix is the advice that goes with a text of NearlyFull.
const RoomFix = `find the cause with "delayer dead ls", and then run "delayer dead retry" or "delayer dead purge", ` +
	"or raise --max-bytes or the stream's limit"

// NearlyFull says what happens to dead letters if their stream is near one of its limits. It returns "" if
// the stream is not.
func NearlyFull(info *natsjs.StreamInfo) string {
	state, config := &info.State, &info.Config
	if state.Msgs == 0 {
		return ""
	}
	// A stream of a few large letters drops them long before it is near its limit, so one more is counted.
	bytes := state.Bytes + state.Bytes/state.Msgs
	if !provision.IsNearLimit(bytes, config.MaxBytes) && !provision.IsNearLimit(state.Msgs, config.MaxMsgs) {
		return ""
	}
	effect := "new dead letters wait among the pending messages"
	if config.Discard == natsjs.DiscardOld {
		effect = "it drops its oldest dead letters"
	}
	return fmt.Sprintf("stream %s is nearly full, and at its limit %s", config.Name, effect)
}

// LargestKept returns the size above which the stream would store a message only to drop it, and every
// other message with it. It returns 0 if the stream drops nothing for its size.
func LargestKept(config *natsjs.StreamConfig) int64 {
	// This is more than the server adds to a message that it stores.
	const overheadBytes = 64
	if config.Discard != natsjs.DiscardOld || config.MaxBytes <= 0 {
		return 0
	}
	return max(config.MaxBytes-overheadBytes, 1)
}
