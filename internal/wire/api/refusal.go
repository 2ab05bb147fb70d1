package api

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// LogFull is the error code of a request that the log had no room for.
const LogFull = "log_full"

// These are JetStream's error codes for a publish that it refuses. nats.go has no names for them.
const (
	errCodeAccountFull     natsjs.ErrorCode = 10002
	errCodeServerFull      natsjs.ErrorCode = 10023
	errCodeMessageTooLarge natsjs.ErrorCode = 10054
	errCodeStoreFailed     natsjs.ErrorCode = 10077
	errCodeHeadersTooLarge natsjs.ErrorCode = 10097
)

// streamLimitTexts are the descriptions of errCodeStoreFailed which mean that a stream has reached
// a limit. The server uses the same code for a store that is closing or cannot write. Those two are
// not refusals: a leader reports them after the message is committed, so the other replicas have it.
var streamLimitTexts = []string{
	"maximum messages exceeded",
	"maximum bytes exceeded",
	"maximum messages per subject exceeded",
}

// IsFull reports whether JetStream refused a write because it has no room, and so did not store it.
func IsFull(err error) bool {
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false
	}
	switch refusal.ErrorCode {
	case errCodeAccountFull, errCodeServerFull:
		return true
	case errCodeStoreFailed:
		return slices.Contains(streamLimitTexts, refusal.Description)
	default:
		return false
	}
}

// IsTooLarge reports whether JetStream refused a message because it or its headers are too large.
func IsTooLarge(err error) bool {
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false
	}
	switch refusal.ErrorCode {
	case errCodeMessageTooLarge, errCodeHeadersTooLarge:
		return true
	case errCodeStoreFailed:
		return refusal.Description == "message too large"
	default:
		return false
	}
}

// TooLargeText says which limit a message exceeded, given the error of its publish. It returns "" if
// the error is not about the size.
func TooLargeText(err error, stream string, msg *nats.Msg, maxPayload int64) string {
	var refusal *natsjs.APIError
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Sprintf("a body of %d bytes is too large with its headers; keep a message under the "+
			"max_msg_size of stream %s, which is at least 8 KiB under the server's max_payload of %d",
			len(msg.Data), stream, maxPayload)
	case errors.As(err, &refusal) && refusal.ErrorCode == errCodeHeadersTooLarge:
		return "the message's headers are too large; keep them under 64 KiB"
	case IsTooLarge(err):
		return fmt.Sprintf("a body of %d bytes is too large with its headers; keep a message under the "+
			`max_msg_size of stream %s, which "nats stream info %[2]s" shows`, len(msg.Data), stream)
	}
	return ""
}

// LogFullText returns the text of a LogFull error, given the server's description of the refusal.
func LogFullText(stream, refusal string) string {
	return fmt.Sprintf("stream %s is full (%s), so nothing was stored; "+
		"try again, since a running sidecar makes what room it can, "+
		"or raise the limit of the stream, the account or the server", stream, refusal)
}
