package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Result says what a cancel or a move achieved.
type Result string

const (
	// Cancelled means that the message will never be delivered.
	Cancelled Result = api.Cancelled
	// Moved means that the message has its new due time.
	Moved Result = api.Moved
	// TooLate means that the message has been sent, or is on its way.
	TooLate Result = api.TooLate
	// NotFound means that there is no such message, or that it ended in another way, for example
	// by expiring. [Client.Get] tells which.
	NotFound Result = api.NotFound
)

// TagResult is the result of [Client.CancelTag]. It covers the messages with the tag that had not
// ended yet.
type TagResult struct {
	// Result is NotFound if there were no such messages, TooLate if the cancel was too late for at
	// least one of them, and otherwise Cancelled.
	Result Result `json:"result"`
	// Cancelled and TooLate count the messages with each result.
	Cancelled int `json:"cancelled"`
	TooLate   int `json:"too_late"`
}

// Cancel cancels the message with this subject and ID. The result can be relied on, even when the
// cancel races with the delivery: after [Cancelled] the message is never delivered, and after
// [TooLate] it has been sent or is on its way. Calling Cancel again gives the same result.
//
// Cancel stores the cancel in the log first, and then asks a sidecar for the result. If none answers,
// it returns [ErrUnconfirmed], and the cancel still applies. After [context.Canceled] it may have been
// stored, and the text of any other error says whether it was.
//
// During an election in a cluster, Cancel waits for the new leader, until the context's deadline.
func (c *Client) Cancel(ctx context.Context, subject, id string, options ...CancelOption) (Result, error) {
	h := cancelHeader(header.Cancel, id, options)
	reply, err := makeChange(ctx, c, api.Cancel, subject, h, func(attempt api.Attempt) api.CancelRequest {
		return api.CancelRequest{ID: id, Hold: h.Get(header.Hold), Attempt: attempt}
	})
	return reply.Result, err
}

// CancelTag cancels the messages on a subject that have the tag. Like [Client.Cancel], it stores the
// cancel even if no sidecar answers.
//
// If subject is "", CancelTag cancels the messages with the tag on all subjects. That does need a
// running sidecar.
func (c *Client) CancelTag(ctx context.Context, subject, tag string, options ...CancelOption) (TagResult, error) {
	h := cancelHeader(header.CancelTag, tag, options)
	requestFor := func(attempt api.Attempt) api.CancelRequest {
		return api.CancelRequest{Tag: tag, Hold: h.Get(header.Hold), Attempt: attempt}
	}
	if subject == "" {
		return call[TagResult](ctx, c, api.Cancel, "", requestFor(api.Attempt{}))
	}
	return makeChange(ctx, c, api.Cancel, subject, h, requestFor)
}

// PublishCancel stores a cancel without asking for its result. It waits only for the broker, so no
// sidecar needs to be running. A cancel that is stored before the message's due time always wins.
// Like [Client.Cancel], it waits through an election.
func (c *Client) PublishCancel(ctx context.Context, subject, id string, options ...CancelOption) error {
	entry, err := c.changeEntry(subject, cancelHeader(header.Cancel, id, options))
	if err != nil {
		return err
	}
	return c.publishCancel(ctx, entry)
}

// Move gives a pending message a new due time. To send the message now, move it to In(0). The
// result is [Moved], [TooLate] or [NotFound].
//
// Like [Client.Cancel], Move stores the move even if no sidecar answers, and then returns [ErrUnconfirmed].
func (c *Client) Move(ctx context.Context, subject, id string, to When) (Result, error) {
	h := nats.Header{header.Move: {id}}
	to.setSchedule(h)
	reply, err := makeChange(ctx, c, api.Move, subject, h, func(attempt api.Attempt) api.MoveRequest {
		return api.MoveRequest{ID: id, When: to.toAPI(), Attempt: attempt}
	})
	return reply.Result, err
}

// cancelHeader returns the headers of a cancel. name is header.Cancel or header.CancelTag.
func cancelHeader(name, value string, options []CancelOption) nats.Header {
	h := nats.Header{name: {value}}
	for _, option := range options {
		option.setCancel(h)
	}
	return h
}

// changeEntry checks the subject and headers of a cancel or a move, and returns its entry for the log.
func (c *Client) changeEntry(subject string, h nats.Header) (*nats.Msg, error) {
	if refusal := names.CheckSubject(subject); refusal != nil {
		return nil, invalid(refusal)
	}
	const hasBody = false
	if _, refusal := header.ParseWithZones(h, hasBody, time.Now(), loadZoneToCheck); refusal != nil {
		return nil, invalid(refusal)
	}
	return &nats.Msg{Subject: c.names.Publish(subject), Header: h}, nil
}
