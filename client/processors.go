package client

import (
	"context"

	"github.com/nats-delayer/delayer/internal/api"
)

// ApplyProcessors makes the processors of a file, in YAML or JSON, the next version, and returns
// once every live instance runs it. name is only for errors and the history.
//
// If any instance cannot build them, nothing is changed and the error is ErrInvalid. If they are
// those of the newest version, it returns that one.
func (c *Client) ApplyProcessors(ctx context.Context, name, text string) (version uint64, err error) {
	changes, err := call[api.Changes](ctx, c, api.ApplyProcessors, "", api.ApplyRequest{File: api.File{Name: name, Text: text}})
	return changes.Version, err
}

// RollbackProcessors applies an earlier version again, as a new one. Zero is the one before the newest.
func (c *Client) RollbackProcessors(ctx context.Context, to uint64) (version uint64, err error) {
	changes, err := call[api.Changes](ctx, c, api.RollbackProcessors, "", api.VersionRequest{Version: to})
	return changes.Version, err
}

// ClearProcessors applies a version that has none.
func (c *Client) ClearProcessors(ctx context.Context) (version uint64, err error) {
	changes, err := call[api.Changes](ctx, c, api.ClearProcessors, "", struct{}{})
	return changes.Version, err
}
