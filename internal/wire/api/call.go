package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// These are the error headers of nats.go's package micro. They are repeated here so that a program
// which only publishes does not have to link that package.
const (
	errorHeader     = "Nats-Service-Error"
	errorCodeHeader = "Nats-Service-Error-Code"
)

// The values of the Nats-Service-Error-Code header.
const (
	BadRequest = "400"
	Missing    = "404"
	// Failed means that the request was carried out, but cannot be answered. Asking again does not help.
	Failed = "500"
	// Unavailable means that nothing was changed, or that it is not known whether anything was.
	Unavailable = "503"
	// Unconfirmed means that the change is stored and will apply, but its result is not known yet.
	Unconfirmed = "504"
)

// Codes of errors that callers act on.
const (
	// Malformed means that the request's body is wrong.
	Malformed = "bad_request"
	// Busy means that the instance refused the request before it did any work on it.
	Busy = "busy"
	// ReplyTooLarge means that the reply is larger than the server's max_payload.
	ReplyTooLarge = "reply_too_large"
	// NoLeader means that a read was refused, because its answer could have been out of date.
	NoLeader = "no_leader"
)

// Error is the reply to a request that failed. Status and Text travel in the reply's error headers,
// and Code and Text in its body.
type Error struct {
	Status string `json:"-"`
	Code   string `json:"code"`
	Text   string `json:"error"`
}

func (e *Error) Error() string { return e.Text }

// Msg builds the reply that carries the error.
func (e *Error) Msg() *nats.Msg {
	body, _ := json.Marshal(e) // Strings always encode.
	return &nats.Msg{Header: nats.Header{errorHeader: {e.Text}, errorCodeHeader: {e.Status}}, Data: body}
}

// Call makes one request, with JSON in both directions. If the sidecar refuses the request, the
// error is an *Error.
func Call[Reply, Request any](ctx context.Context, conn *nats.Conn, subject string, request Request) (Reply, error) {
	var reply Reply
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	replyBody, err := CallRaw(ctx, conn, subject, body)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(replyBody, &reply); err != nil {
		return reply, fmt.Errorf("the reply on %s is not what was expected: %w", subject, err)
	}
	return reply, nil
}

// CallRaw is like Call, for a request or a reply that is not JSON.
func CallRaw(ctx context.Context, conn *nats.Conn, subject string, body []byte) ([]byte, error) {
	msg, err := conn.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, explainSize(conn, subject, body, err)
	}
	return bodyOfReply(msg)
}

// explainSize adds the sizes to the error of a request that is too large. It returns any other error as it is.
func explainSize(conn *nats.Conn, subject string, body []byte, err error) error {
	if !errors.Is(err, nats.ErrMaxPayload) {
		return err
	}
	text := fmt.Sprintf("the request on %s has %d bytes, and the server's max_payload is %d; make it smaller",
		subject, len(body), conn.MaxPayload())
	return fmt.Errorf("%w (%w)", &Error{Status: BadRequest, Code: problem.TooLarge, Text: text}, err)
}

// bodyOfReply returns a reply's body, or the *Error that the reply stands for.
func bodyOfReply(msg *nats.Msg) ([]byte, error) {
	if status := msg.Header.Get(errorCodeHeader); status != "" {
		failure := &Error{Status: status, Text: msg.Header.Get(errorHeader)}
		_ = json.Unmarshal(msg.Data, failure) // If this fails, the headers still give the status and the text.
		return nil, failure
	}
	return msg.Data, nil
}
