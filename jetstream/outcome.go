package jetstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file turns the errors and the replies that a publish can get into outcomes.

// maxDescriptionBytes bounds each text that a fault takes from a reply.
const maxDescriptionBytes = 160

// maxStreamNameBytes is the server's limit.
const maxStreamNameBytes = 255

// These are JetStream's codes for a message that a stream failed to store, and for one that is too large for it.
const (
	errCodeStoreFailed natsjs.ErrorCode = 10077
	errCodeTooLarge    natsjs.ErrorCode = 10054
)

// targetHeaderRefusals has JetStream's codes and texts for a header that a stream does not allow, or not on this
// message. The stream has stored nothing, and may well take the subject's other messages.
var targetHeaderRefusals = map[natsjs.ErrorCode]string{
	10111: "rollup not permitted",
	10165: "invalid per-message TTL",
	10166: "per-message TTL is disabled",
	10168: "message counters is disabled",
	10170: "message counter has payload",
	10171: "message counter increment is invalid",
}

var (
	faultNoResponders = undeliverable("no stream or subscriber listens on the subject")
	faultDenied       = undeliverable(errDenied.Error())
	faultDisconnected = undeliverable(errDisconnected.Error())
	faultSilent       = undeliverable("no acknowledgement came")

	faultOverPayload = model.NewFault(problem.TooLarge,
		"with its headers the delivery exceeds the server's max_payload; send a smaller message")
	faultBadHeader = model.NewFault(problem.BadHeader,
		"a header's name cannot be published; use printable ASCII with no space or separator")
)

func undeliverable(reason string) *model.Fault {
	return model.NewFault(problem.Undeliverable, reason)
}

// classifyPublishError returns the outcome of a publish that nats.go failed. The message is
// certainly unsent only after the errors that nats.go returns before it writes anything.
func classifyPublishError(err error) (model.Outcome, *model.Fault) {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return model.Rejected, faultOverPayload
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return model.Rejected, faultBadHeader
	case errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return model.Refused, faultDisconnected
	}
	return model.Unsure, faultDisconnected
}

// classifyReply returns the outcome that a reply gives to a message which was sent by route.
// isAnswer is false if the reply is not from the server or from the expected stream. Such a reply
// must be ignored, because a core subscriber can reply too.
func classifyReply(reply *nats.Msg, route streams.Route) (outcome model.Outcome, fault *model.Fault, isAnswer bool) {
	if isNoResponders(reply) {
		return model.Refused, faultNoResponders, true
	}
	if route.IsCore() && route.Wait == 0 {
		return 0, nil, false
	}
	if stream := plainAckFrom(reply.Data); len(stream) > 0 {
		return model.Accepted, nil, route.Stream == "" || route.Stream == string(stream)
	}

	var ack struct {
		natsjs.PubAck
		Error *natsjs.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil || ack.Stream == "" {
		return 0, nil, false
	}
	if route.Stream != "" && ack.Stream != route.Stream {
		return 0, nil, false
	}
	if ack.Error == nil {
		return model.Accepted, nil, ack.Sequence > 0
	}
	outcome, fault = classifyStreamError(ack.Stream, ack.Error)
	return outcome, fault, true
}

// classifyStreamError returns the outcome of a message that a stream answered with an error. Only
// some errors prove that the message was not stored.
func classifyStreamError(stream string, err *natsjs.APIError) (model.Outcome, *model.Fault) {
	reason := "stream " + problem.Clip(stream, maxDescriptionBytes) + ": " +
		problem.Clip(err.Description, maxDescriptionBytes)
	switch {
	case api.IsTooLarge(err):
		text := reason + "; send a smaller message, or raise the stream's limit"
		return model.Rejected, model.NewFault(problem.TooLarge, text)
	case targetHeaderRefusals[err.ErrorCode] != "":
		return model.Rejected, undeliverable(reason + "; allow that on the stream, or remove the Delayer-Target- header")
	case api.IsFull(err), err.Code == http.StatusBadRequest, err.Code == http.StatusTooManyRequests:
		return model.Refused, undeliverable(reason)
	}
	return model.Unsure, undeliverable(reason)
}

// classifyTracedStore returns the outcome of a traced message that has reached a stream. A trace has only the text
// of an error.
func classifyTracedStore(p path) (model.Outcome, *model.Fault) {
	if p.stored || p.streamError == "msgid is duplicate" {
		return model.Accepted, nil
	}
	if p.streamError == "" {
		return model.Unsure, faultSilent
	}
	refusal := &natsjs.APIError{ErrorCode: errCodeStoreFailed, Description: p.streamError}
	if p.streamError == "maximum payload exceeded" {
		refusal.ErrorCode = errCodeTooLarge
	}
	for code, text := range targetHeaderRefusals {
		if strings.HasPrefix(p.streamError, text) {
			refusal.ErrorCode = code
		}
	}
	return classifyStreamError(p.place.stream, refusal)
}

// isNoResponders reports whether a reply is the server's "no responders". The server names the
// subject in a header, which tells its reply from a 503 that a subscriber sent.
func isNoResponders(reply *nats.Msg) bool {
	return len(reply.Data) == 0 && reply.Header.Get("Status") == "503" && reply.Header.Get(natsjs.SubjectHeader) != ""
}

// plainAckFrom returns the stream's name if data begins as the usual acknowledgement does:
//
//	{"stream":"ORDERS","seq":
//
// This shortcut keeps the JSON decoder out of a burst of deliveries.
func plainAckFrom(data []byte) []byte {
	rest, isAck := bytes.CutPrefix(data, []byte(`{"stream":"`))
	end := bytes.IndexAny(rest, `"\`)
	if !isAck || end < 0 || !bytes.HasPrefix(rest[end:], []byte(`","seq":`)) {
		return nil
	}
	return rest[:end]
}

// streamThatSent returns the name of the stream whose acknowledgement or refusal a reply is, or "". It goes by the
// reply's form alone.
func streamThatSent(data []byte) string {
	if !bytes.HasPrefix(data, []byte(`{"stream":"`)) && !bytes.HasPrefix(data, []byte(`{"error":{`)) {
		return ""
	}
	var ack struct {
		Stream string  `json:"stream"`
		Seq    *uint64 `json:"seq"`
	}
	if json.Unmarshal(data, &ack) != nil || ack.Seq == nil {
		return ""
	}
	return problem.Clip(ack.Stream, maxStreamNameBytes)
}
