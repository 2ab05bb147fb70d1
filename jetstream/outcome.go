package jetstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

const maxDescriptionBytes = 160

var (
	faultNoResponders = undeliverable("no stream or subscriber listens on the subject")
	faultDenied       = undeliverable("the sidecar's permissions do not allow it to publish to the subject")
	faultDisconnected = undeliverable("the connection to the server broke")
	faultSilent       = undeliverable("no acknowledgement came")

	faultOverPayload = &tracker.Fault{Code: problem.TooLarge, Text: "with its headers the delivery exceeds the server's max_payload; send a smaller message"}
	faultBadHeader   = &tracker.Fault{Code: problem.BadHeader, Text: "a header's name cannot be published; use printable ASCII with no space or separator"}
)

func undeliverable(reason string) *tracker.Fault {
	return &tracker.Fault{Code: problem.Undeliverable, Text: reason}
}

// classifyPublishError is certain only of the errors that nats.go returns before it writes.
func classifyPublishError(err error) (tracker.Outcome, *tracker.Fault) {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return tracker.Rejected, faultOverPayload
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return tracker.Rejected, faultBadHeader
	case errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return tracker.Refused, faultDisconnected
	}
	return tracker.Unsure, faultDisconnected
}

// classifyReply ignores whatever is not from the server: a core subscriber may answer too.
func classifyReply(msg *nats.Msg, route Route) (outcome tracker.Outcome, fault *tracker.Fault, isAnswer bool) {
	// The server names the subject in its "no responders", which tells it from a subscriber's 503.
	if len(msg.Data) == 0 && msg.Header.Get("Status") == "503" && msg.Header.Get(natsjs.SubjectHeader) != "" {
		return tracker.Refused, faultNoResponders, true
	}
	if !route.Acked {
		return 0, nil, false
	}
	if isPlainAck(msg.Data, route.Stream) {
		return tracker.Accepted, nil, true
	}
	var ack struct {
		natsjs.PubAck
		Error *natsjs.APIError `json:"error"`
	}
	switch {
	case json.Unmarshal(msg.Data, &ack) != nil || ack.Stream == "" || route.Stream != "" && ack.Stream != route.Stream:
		return 0, nil, false
	case ack.Error == nil:
		return tracker.Accepted, nil, ack.Sequence > 0
	}
	reason := "stream " + problem.Clip(ack.Stream, maxDescriptionBytes) + ": " + problem.Clip(ack.Error.Description, maxDescriptionBytes)
	switch {
	case api.IsTooLarge(ack.Error):
		return tracker.Rejected, &tracker.Fault{Code: problem.TooLarge, Text: reason + "; send a smaller message, or raise the stream's limit"}, true
	case api.IsFull(ack.Error), ack.Error.Code == http.StatusBadRequest, ack.Error.Code == http.StatusTooManyRequests:
		return tracker.Refused, undeliverable(reason), true
	}
	return tracker.Unsure, undeliverable(reason), true
}

// isPlainAck knows the usual acknowledgement by its start, which spares a burst the JSON decoder.
func isPlainAck(data []byte, stream string) bool {
	rest, found := bytes.CutPrefix(data, []byte(`{"stream":"`))
	if !found || len(rest) < len(stream) || string(rest[:len(stream)]) != stream {
		return false
	}
	return stream != "" && bytes.HasPrefix(rest[len(stream):], []byte(`","seq":`))
}
