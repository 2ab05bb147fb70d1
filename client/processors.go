package client

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// ApplyProcessors replaces the processors, which filter, change or defer messages as they come due.
// text is the contents of a config file in YAML or JSON. name is the file's name, which is used only
// in errors and in the list of versions.
//
// The processors are stored as a new version. ApplyProcessors returns its number once every running
// instance uses it. If they equal those of the newest version, it returns that version's number. If
// any instance cannot build them, nothing changes and the error is [ErrInvalid].
func (c *Client) ApplyProcessors(ctx context.Context, name, text string) (version uint64, err error) {
	const retryOnConflict = true
	requestFor := func(condition api.Condition) api.ApplyRequest {
		return api.ApplyRequest{File: api.File{Name: name, Text: text}, Condition: condition}
	}
	return changeProcessors(ctx, c, api.ApplyProcessors, retryOnConflict, requestFor)
}

// RollbackProcessors applies the processors of an earlier version again, as a new version, and
// returns the new version's number. If to is 0, it goes back to the version before the newest.
func (c *Client) RollbackProcessors(ctx context.Context, to uint64) (version uint64, err error) {
	// After someone else's change, "the version before the newest" is not the version that was meant.
	retryOnConflict := to > 0
	requestFor := func(condition api.Condition) api.RollbackRequest {
		return api.RollbackRequest{VersionRequest: api.VersionRequest{Version: to}, Condition: condition}
	}
	return changeProcessors(ctx, c, api.RollbackProcessors, retryOnConflict, requestFor)
}

// ClearProcessors applies a version that has no processors, and returns its number.
func (c *Client) ClearProcessors(ctx context.Context) (version uint64, err error) {
	const retryOnConflict = true
	requestFor := func(condition api.Condition) api.Condition { return condition }
	return changeProcessors(ctx, c, api.ClearProcessors, retryOnConflict, requestFor)
}

// changeProcessors reads the newest version, and asks for a change on the condition that this version
// is still the newest. So a request that timed out here cannot undo a later change.
func changeProcessors[Request any](
	ctx context.Context, c *Client, verb string, retryOnConflict bool, requestFor func(api.Condition) Request,
) (uint64, error) {
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	readNewest := func() (api.Version, error) {
		return call[api.Version](ctx, c, api.ShowProcessors, "", api.VersionRequest{})
	}
	change := func(condition api.Condition) (api.Changes, error) {
		return call[api.Changes](ctx, c, verb, "", requestFor(condition))
	}
	changes, err := api.ChangeNewest(retryOnConflict, readNewest, change)
	return changes.Version, err
}
