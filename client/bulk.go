package client

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// BulkResult is the result of a change to many messages.
//
// A bulk change is made in batches, so it is not atomic. If it fails partway, the result counts what
// is known to be done, and making the same call again does the rest.
type BulkResult struct {
	// Matched counts the messages that were selected. It is more than Done plus TooLate if some of
	// them ended in the meantime, or if some dead letters could not be retried.
	Matched int
	// Done counts the messages that were cancelled, moved or retried.
	Done int
	// TooLate counts the messages that had been delivered, or were on their way.
	TooLate int
	// Problems gives the first few reasons why dead letters could not be retried.
	Problems []string
}

// CountMatching counts the messages that [Client.List] would return for the same options.
func (c *Client) CountMatching(ctx context.Context, options ...ListOption) (int, error) {
	// The count is a dry run of a cancel, which refuses an empty selection. So start from all subjects.
	selected := selectionOf(append([]ListOption{OnSubject(">")}, options...))
	result, err := c.cancelMatching(ctx, selected, api.Batch{DryRun: true})
	return result.Matched, err
}

// CancelMatching cancels the messages that [Client.List] would now return for the same options. It
// works through them a few thousand at a time.
//
// At least one option is required, as a guard against cancelling everything by accident. To cancel
// all messages, pass OnSubject(">").
func (c *Client) CancelMatching(ctx context.Context, options ...ListOption) (BulkResult, error) {
	return c.cancelMatching(ctx, selectionOf(options), api.Batch{})
}

func (c *Client) cancelMatching(ctx context.Context, selected api.Selection, first api.Batch) (BulkResult, error) {
	return callInBatches(ctx, c, api.CancelMatching, first, func(batch api.Batch) api.CancelMatchingRequest {
		return api.CancelMatchingRequest{Selection: selected, Batch: batch}
	})
}

// MoveMatching gives a new due time to the messages that the options select, as in
// [Client.CancelMatching]. The moved messages of each subject are then delivered in the order in
// which they were scheduled.
func (c *Client) MoveMatching(ctx context.Context, to When, options ...ListOption) (BulkResult, error) {
	selected := selectionOf(options)
	return callInBatches(ctx, c, api.MoveMatching, api.Batch{}, func(batch api.Batch) api.MoveMatchingRequest {
		return api.MoveMatchingRequest{Selection: selected, When: to.toAPI(), Batch: batch}
	})
}

// RetryDead schedules dead letters again, and removes them from the dead-letter stream. It takes
// those whose subject matches the pattern and whose Delayer-Error-Code is code. An empty pattern or
// code matches all.
//
// A dead letter stays where it is if it would be refused again, or if it would replace a pending
// message with the same ID. The result's Problems say why.
func (c *Client) RetryDead(ctx context.Context, pattern, code string) (BulkResult, error) {
	return callInBatches(ctx, c, api.RetryDead, api.Batch{}, func(batch api.Batch) api.RetryDeadRequest {
		return api.RetryDeadRequest{Subject: pattern, Code: code, Batch: batch}
	})
}

// callInBatches sends one request for each batch of a bulk change, and adds up the replies.
func callInBatches[Request any](
	ctx context.Context, c *Client, verb string, first api.Batch, requestFor func(api.Batch) Request,
) (BulkResult, error) {
	total, err := api.InBatches(first, func(batch api.Batch) (api.BulkReply, error) {
		return call[api.BulkReply](ctx, c, verb, "", requestFor(batch))
	})
	return BulkResult{Matched: total.Matched, Done: total.Done, TooLate: total.TooLate, Problems: total.Problems}, err
}
