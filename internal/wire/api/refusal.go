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

const maxBytesText = "maximum bytes exceeded"

// streamLimitTexts are the descriptions of errCodeStoreFailed which mean that a stream has reached
// a limit. The server uses the same code for a store that is closing or cannot write. Those two are
// not refusals: a leader reports them after the message is committed, so the other replicas have it.
var streamLimitTexts = []string{
	"maximum messages exceeded",
	maxBytesText,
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

// IsSharedStorageFull reports whether JetStream refused a write for the account's or the server's limit, and not
// for the stream's own.
func IsSharedStorageFull(err error) bool {
	refusal, isRefusal := errors.AsType[*natsjs.APIError](err)
	return isRefusal && (refusal.ErrorCode == errCodeAccountFull || refusal.ErrorCode == errCodeServerFull)
}

// FullStreamReply returns the reply with which the server refuses a publish to a stream that is full.
func FullStreamReply(stream string) []byte {
	return fmt.Appendf(nil, `{"error":{"code":503,"err_code":%d,"description":%q},"stream":%q,"seq":0}`,
		errCodeStoreFailed, maxBytesText, stream)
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

// SizeLimits are the limits on the size of a message that is published to a stream.
type SizeLimits struct {
	Stream     string
	MaxPayload int64
	// MaxMsgSize is the stream's, or 0 if it is not known.
	MaxMsgSize int32
}

// TooLargeText says which limit a message exceeded, given the error of its publish. It returns "" if
// the error is not about the size.
func TooLargeText(err error, msg *nats.Msg, limits SizeLimits) string {
	isOverPayload := errors.Is(err, nats.ErrMaxPayload)
	if !isOverPayload && !IsTooLarge(err) {
		return ""
	}
	headerBytes := (&nats.Msg{Header: msg.Header}).Size()
	if refusal, found := errors.AsType[*natsjs.APIError](err); found && refusal.ErrorCode == errCodeHeadersTooLarge {
		return fmt.Sprintf("the message's headers are too large, at %d bytes; keep them under 64 KiB", headerBytes)
	}

	limit := fmt.Sprintf(`"nats stream info %s" shows`, limits.Stream)
	switch {
	case limits.MaxMsgSize > 0:
		limit = fmt.Sprintf("is %d bytes", limits.MaxMsgSize)
	case isOverPayload:
		limit = fmt.Sprintf("is at least 8 KiB under the server's max_payload of %d", limits.MaxPayload)
	}
	return fmt.Sprintf("a body of %d bytes is too large with its headers of %d bytes; keep a message under the "+
		"max_msg_size of stream %s, which %s, or store the body elsewhere and send a reference to it",
		len(msg.Data), headerBytes, limits.Stream, limit)
}

// LogFullText returns the text of a LogFull error, given the server's description of the refusal.
func LogFullText(stream, refusal string) string {
	return fmt.Sprintf("stream %s is full (%s), so nothing was stored; "+
		"try again, since a running sidecar makes what room it can, "+
		"or raise --max-bytes, or the limit of the stream, the account or the server", stream, refusal)
}
