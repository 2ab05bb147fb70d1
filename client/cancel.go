package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Result is what came of a cancel or a move.
type Result string

// The results.
const (
	// Cancelled: the message is never delivered.
	Cancelled Result = api.Cancelled
	// Moved: the message has its new due time.
	Moved Result = api.Moved
	// TooLate: the message has left, or is on its way.
	TooLate Result = api.TooLate
	// NotFound: there is no such message, or it ended some other way. Get tells which.
	NotFound Result = api.NotFound
)

// TagResult counts the live messages that a cancel by tag met.
type TagResult struct {
	// Result is TooLate if it was for any of them, and NotFound if there were none.
	Result    Result `json:"result"`
	Cancelled int    `json:"cancelled"`
	TooLate   int    `json:"too_late"`
}

// Cancel takes a message back, and says truly whether that worked. Asking again gives the same result.
//
// If no sidecar is running it stores the cancel all the same, and returns ErrUnconfirmed.
func (c *Client) Cancel(ctx context.Context, subject, id string, options ...CancelOption) (Result, error) {
	h := cancelHeader(header.Cancel, id, options)
	reply, err := change[api.Reply](ctx, c, api.Cancel, subject, h, api.CancelRequest{ID: id, Hold: h.Get(header.Hold)})
	return Result(reply.Result), err
}

// CancelTag cancels the subject's messages that have the tag. With subject "" it does so on every
// subject, which needs a running sidecar.
func (c *Client) CancelTag(ctx context.Context, subject, tag string, options ...CancelOption) (TagResult, error) {
	h := cancelHeader(header.CancelTag, tag, options)
	request := api.CancelRequest{Tag: tag, Hold: h.Get(header.Hold)}
	if subject == "" {
		return call[TagResult](ctx, c, api.Cancel, "", request)
	}
	return change[TagResult](ctx, c, api.Cancel, subject, h, request)
}

// PublishCancel stores a cancel and does not ask for its result. It wins if it is stored before
// the message's due time.
func (c *Client) PublishCancel(ctx context.Context, subject, id string, options ...CancelOption) error {
	entry, err := c.changeEntry(subject, cancelHeader(header.Cancel, id, options))
	if err == nil {
		_, err = c.publish(ctx, entry)
	}
	return err
}

// Move gives a pending message a new due time. In(0) sends it now.
//
// If no sidecar is running it stores the move all the same, and returns ErrUnconfirmed.
func (c *Client) Move(ctx context.Context, subject, id string, to When) (Result, error) {
	h := nats.Header{header.Move: {id}}
	to.setSchedule(h)
	reply, err := change[api.Reply](ctx, c, api.Move, subject, h, api.MoveRequest{ID: id, When: api.When{In: to.in, At: to.at}})
	return Result(reply.Result), err
}

func cancelHeader(name, value string, options []CancelOption) nats.Header {
	h := nats.Header{name: {value}}
	for _, option := range options {
		option.setCancel(h)
	}
	return h
}

func (c *Client) changeEntry(subject string, h nats.Header) (*nats.Msg, error) {
	if refusal := names.CheckSubject(subject); refusal != nil {
		return nil, invalid(refusal)
	}
	if _, refusal := header.Parse(h, false, time.Now()); refusal != nil {
		return nil, invalid(refusal)
	}
	return &nats.Msg{Subject: c.names.Publish(subject), Header: h}, nil
}

// change makes a request. If nobody is there to take it, it publishes the same as headers: what
// counts for a cancel is being stored before the due time.
func change[Reply, Request any](ctx context.Context, c *Client, verb, subject string, h nats.Header, request Request) (reply Reply, err error) {
	entry, err := c.changeEntry(subject, h)
	if err != nil {
		return reply, err
	}
	if reply, err = call[Reply](ctx, c, verb, subject, request); !errors.Is(err, nats.ErrNoResponders) {
		return reply, err
	}
	if _, err := c.publish(ctx, entry); err != nil {
		return reply, err
	}
	return reply, fmt.Errorf("%w: the %s will apply in its turn, but no sidecar answers on %s to tell its result", ErrUnconfirmed, verb, c.names.API(verb, subject))
}
