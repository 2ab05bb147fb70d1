package remote

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Bulk is a change to every message or dead letter in a selection. Call Count first, and pass the
// reply's UpTo to Apply, so that the change leaves out whatever was stored after the count.
type Bulk struct {
	send func(context.Context, api.Batch) (api.BulkReply, error)
}

// CancelMatching prepares to cancel the selected messages.
func (d *Deployment) CancelMatching(request api.CancelMatchingRequest) Bulk {
	return Bulk{send: func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
		request.Batch = batch
		return Ask[api.BulkReply](ctx, d, api.CancelMatching, "", request)
	}}
}

// MoveMatching prepares to give the selected messages a new due time.
func (d *Deployment) MoveMatching(request api.MoveMatchingRequest) Bulk {
	return Bulk{send: func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
		request.Batch = batch
		return Ask[api.BulkReply](ctx, d, api.MoveMatching, "", request)
	}}
}

// RetryMatching prepares to retry the selected dead letters.
func (d *Deployment) RetryMatching(request api.RetryDeadRequest) Bulk {
	return Bulk{send: func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
		request.Batch = batch
		return Ask[api.BulkReply](ctx, d, api.RetryDead, "", request)
	}}
}

// Count counts the matches that were stored up to the sequence upTo, or all of them if upTo is
// zero. It changes nothing.
func (b Bulk) Count(ctx context.Context, upTo uint64) (api.BulkReply, error) {
	return api.InBatches(api.Batch{DryRun: true, UpTo: upTo}, func(batch api.Batch) (api.BulkReply, error) {
		return b.send(ctx, batch)
	})
}

// Apply changes the matches that were stored up to the sequence upTo, and calls onProgress with the
// number of matches in each batch. After an error, it still returns the totals so far.
func (b Bulk) Apply(ctx context.Context, upTo uint64, onProgress func(matched int)) (api.BulkReply, error) {
	return api.InBatches(api.Batch{UpTo: upTo}, func(batch api.Batch) (api.BulkReply, error) {
		reply, err := b.send(ctx, batch)
		onProgress(reply.Matched)
		return reply, err
	})
}
