package api

import (
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// Retrying makes a message the retry of a delivery. Each field has the syntax of the header with the same
// name, and FailedDue that of the delivery's Delayer-Due.
type Retrying struct {
	Retry       string `json:"retry,omitempty"`
	Attempt     *int64 `json:"attempt,omitempty"`
	MaxAttempts *int64 `json:"max_attempts,omitempty"`
	Reason      string `json:"reason,omitempty"`
	FailedDue   string `json:"failed_due,omitempty"`
}

// AddTo adds a header for each field that is not empty.
func (r Retrying) AddTo(h nats.Header) {
	header.AddGiven(h, header.Retry, r.Retry)
	header.AddGiven(h, header.Reason, header.ReasonText(r.Reason))
	header.AddGiven(h, header.Due, r.FailedDue)
	if r.Attempt != nil {
		h.Add(header.Attempt, strconv.FormatInt(*r.Attempt, 10))
	}
	if r.MaxAttempts != nil {
		h.Add(header.MaxAttempts, strconv.FormatInt(*r.MaxAttempts, 10))
	}
}
