package client

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// ApplyProcessors makes the processors of a file, in YAML or JSON, the next version, and returns
// once every live instance runs it. name is only for errors and the history.
//
// If any instance cannot build them, nothing is changed and the error is ErrInvalid. If they are
// those of the newest version, it returns that one.
func (c *Client) ApplyProcessors(ctx context.Context, name, text string) (version uint64, err error) {
	return changeProcessors(ctx, c, api.ApplyProcessors, true, func(condition api.Condition) api.ApplyRequest {
		return api.ApplyRequest{File: api.File{Name: name, Text: text}, Condition: condition}
	})
}

// RollbackProcessors applies an earlier version again, as a new one. Zero is the one before the newest.
func (c *Client) RollbackProcessors(ctx context.Context, to uint64) (version uint64, err error) {
	return changeProcessors(ctx, c, api.RollbackProcessors, to > 0, func(condition api.Condition) api.RollbackRequest {
		return api.RollbackRequest{VersionRequest: api.VersionRequest{Version: to}, Condition: condition}
	})
}

// ClearProcessors applies a version that has none.
func (c *Client) ClearProcessors(ctx context.Context) (version uint64, err error) {
	return changeProcessors(ctx, c, api.ClearProcessors, true, func(condition api.Condition) api.Condition { return condition })
}

func changeProcessors[Request any](ctx context.Context, c *Client, verb string, again bool, request func(api.Condition) Request) (uint64, error) {
	ctx, stop := withDeadline(ctx)
	defer stop()
	changes, err := api.ChangeNewest(again,
		func() (api.Version, error) {
			return call[api.Version](ctx, c, api.ShowProcessors, "", api.VersionRequest{})
		},
		func(condition api.Condition) (api.Changes, error) {
			return call[api.Changes](ctx, c, verb, "", request(condition))
		})
	return changes.Version, err
}
