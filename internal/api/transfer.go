package api

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"
)

// The verbs of the commands of the same names. Messages pass in frames of internal/codec, and not in JSON.
const (
	Export = "export"
	Import = "import"
)

// MaxImported is how many messages one request may import.
const MaxImported = 2048

// ExportRequest asks a partition for the next of its pending messages.
type ExportRequest struct {
	Selection
	Partition int    `json:"partition"`
	From      uint64 `json:"from,omitempty"`
}

// Outcome is what became of a message to import.
type Outcome byte

// The outcomes. In a dry run a message is Imported if it would be.
const (
	Imported     Outcome = 'i'
	StillPending Outcome = 'p'
	HasEnded     Outcome = 'e'
	TooLarge     Outcome = 'l'
	Unknown      Outcome = '?'
)

// DeadLettered is the code of a Failure that asking again does not mend.
const DeadLettered = "dead_lettered"

// ImportReply has an Outcome for each message. Failure says why some are Unknown.
type ImportReply struct {
	Outcomes string `json:"outcomes"`
	Failure  *Error `json:"failure,omitempty"`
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
