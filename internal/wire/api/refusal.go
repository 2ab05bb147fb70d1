package api

import (
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// LogFull is the code of a request that the log had no room for.
const LogFull = "log_full"

// What JetStream answers to a publish that it refuses. nats.go has no names for these.
const (
	errCodeAccountFull     natsjs.ErrorCode = 10002
	errCodeServerFull      natsjs.ErrorCode = 10023
	errCodeMessageTooLarge natsjs.ErrorCode = 10054
	errCodeStoreFailed     natsjs.ErrorCode = 10077
	errCodeHeadersTooLarge natsjs.ErrorCode = 10097
)

// Only its words tell a stream's limit from a store that is closing or cannot write. A leader reports
// those two after the message is committed, so the other replicas have it.
var streamLimits = []string{"maximum messages exceeded", "maximum bytes exceeded", "maximum messages per subject exceeded"}

// IsFull reports whether JetStream refused a write for want of room, and so did not store it.
func IsFull(err error) bool {
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false
	}
	return refusal.ErrorCode == errCodeAccountFull || refusal.ErrorCode == errCodeServerFull ||
		refusal.ErrorCode == errCodeStoreFailed && slices.Contains(streamLimits, refusal.Description)
}

// IsTooLarge reports whether JetStream refused a message for its size, or for that of its headers.
func IsTooLarge(err error) bool {
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false
	}
	return refusal.ErrorCode == errCodeMessageTooLarge || refusal.ErrorCode == errCodeHeadersTooLarge ||
		refusal.ErrorCode == errCodeStoreFailed && refusal.Description == "message too large"
}

// LogFullText explains the server's refusal.
func LogFullText(stream, refusal string) string {
	return fmt.Sprintf("stream %s is full (%s), so nothing was stored; try again, since a running sidecar makes what room it can, or raise the limit of the stream, the account or the server", stream, refusal)
}
