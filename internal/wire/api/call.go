package api

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
)

// micro's error headers, spelled here so that a publisher's binary need not hold micro.
const (
	errorHeader     = "Nats-Service-Error"
	errorCodeHeader = "Nats-Service-Error-Code"
)

// The values of the Nats-Service-Error-Code header.
const (
	BadRequest  = "400"
	Missing     = "404"
	Unavailable = "503" // nothing was changed, or it is unknown whether
	Unconfirmed = "504" // the change is stored and will apply, but its result is not known yet
)

// Error is a failed request. It is both the reply's error headers and its body.
type Error struct {
	Status string `json:"-"`
	Code   string `json:"code"`
	Text   string `json:"error"`
}

func (e *Error) Error() string { return e.Text }

// Msg is the reply that carries the error.
func (e *Error) Msg() *nats.Msg {
	body, _ := json.Marshal(e) // strings always encode
	return &nats.Msg{Header: nats.Header{errorHeader: {e.Text}, errorCodeHeader: {e.Status}}, Data: body}
}

// Call makes one request. A refusal comes back as an *Error.
func Call[Reply, Request any](ctx context.Context, conn *nats.Conn, subject string, request Request) (Reply, error) {
	var reply Reply
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	if body, err = CallRaw(ctx, conn, subject, body); err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("the reply on %s is not what was expected: %w", subject, err)
	}
	return reply, nil
}

// CallRaw is Call for a request or a reply that is not JSON.
func CallRaw(ctx context.Context, conn *nats.Conn, subject string, body []byte) ([]byte, error) {
	msg, err := conn.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, err
	}
	if status := msg.Header.Get(errorCodeHeader); status != "" {
		failure := &Error{Status: status, Text: msg.Header.Get(errorHeader)}
		_ = json.Unmarshal(msg.Data, failure) // the headers have said the essential
		return nil, failure
	}
	return msg.Data, nil
}
