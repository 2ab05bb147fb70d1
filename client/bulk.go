package client

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// BulkResult counts what a change to many messages met. After an error it counts what is known to be
// done, and the same call does the rest.
type BulkResult struct {
	// Matched is more than Done and TooLate if some had ended meanwhile or, of dead letters, stay.
	Matched, Done, TooLate int
	// Problems are the first few reasons why dead letters stay.
	Problems []string
}

func inBatches[Request any](ctx context.Context, c *Client, verb string, dryRun bool, request func(api.Batch) Request) (BulkResult, error) {
	total, err := api.InBatches(api.Batch{DryRun: dryRun}, func(batch api.Batch) (api.BulkReply, error) {
		return call[api.BulkReply](ctx, c, verb, "", request(batch))
	})
	return BulkResult{total.Matched, total.Done, total.TooLate, total.Problems}, err
}

// CountMatching counts the messages that List would yield.
func (c *Client) CountMatching(ctx context.Context, options ...ListOption) (int, error) {
	result, err := c.cancelMatching(ctx, true, append([]ListOption{OnSubject(">")}, options...))
	return result.Matched, err
}

// CancelMatching cancels the messages that List would yield now, a few thousand at a time. It needs
// an option; OnSubject(">") is all.
func (c *Client) CancelMatching(ctx context.Context, options ...ListOption) (BulkResult, error) {
	return c.cancelMatching(ctx, false, options)
}

func (c *Client) cancelMatching(ctx context.Context, dryRun bool, options []ListOption) (BulkResult, error) {
	return inBatches(ctx, c, api.CancelMatching, dryRun, func(batch api.Batch) api.CancelMatchingRequest {
		return api.CancelMatchingRequest{Selection: selectionOf(options), Batch: batch}
	})
}

// MoveMatching is CancelMatching for a move. One subject's messages then leave in the order of their arrival.
func (c *Client) MoveMatching(ctx context.Context, to When, options ...ListOption) (BulkResult, error) {
	return inBatches(ctx, c, api.MoveMatching, false, func(batch api.Batch) api.MoveMatchingRequest {
		return api.MoveMatchingRequest{Selection: selectionOf(options), When: api.When{In: to.in, At: to.at}, Batch: batch}
	})
}

// RetryDead schedules again, and removes, the dead letters on a pattern with a Delayer-Error-Code. Either
// may be empty. A letter stays if it would be refused again, or would replace a pending message.
func (c *Client) RetryDead(ctx context.Context, pattern, code string) (BulkResult, error) {
	return inBatches(ctx, c, api.RetryDead, false, func(batch api.Batch) api.RetryDeadRequest {
		return api.RetryDeadRequest{Subject: pattern, Code: code, Batch: batch}
	})
}
