package request

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// clippedErrorBytes is how much is kept of an error's text if the whole does not fit in a reply.
const clippedErrorBytes = 200

// Reply sends a request's error if there is one, and otherwise its reply. A reply that is larger than
// the server's max_payload becomes an error, and an error that is too large is clipped.
func Reply(conn *nats.Conn, replyTo string, reply []byte, failure error) error {
	if replyTo == "" {
		return nil
	}
	if failure == nil {
		failure = checkSize(conn, reply)
	}
	if failure == nil {
		return conn.Publish(replyTo, reply)
	}
	refusal := *AsError(failure)
	err := publishError(conn, replyTo, &refusal)
	if !errors.Is(err, nats.ErrMaxPayload) {
		return err
	}
	refusal.Text = problem.Clip(refusal.Text, clippedErrorBytes)
	return publishError(conn, replyTo, &refusal)
}

func publishError(conn *nats.Conn, replyTo string, failure *api.Error) error {
	msg := failure.Msg()
	msg.Subject = replyTo
	return conn.PublishMsg(msg)
}

// checkSize returns an error if a reply is too large to send.
func checkSize(conn *nats.Conn, reply []byte) error {
	if int64(len(reply)) <= conn.MaxPayload() {
		return nil
	}
	text := fmt.Sprintf("the request was carried out, but its reply has %d bytes, and the server's max_payload is %d; "+
		"ask for less, or raise max_payload", len(reply), conn.MaxPayload())
	return &api.Error{Status: api.Failed, Code: api.ReplyTooLarge, Text: text}
}
