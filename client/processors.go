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
	changes, err := changeProcessors(ctx, c, api.ApplyProcessors, retryOnConflict, requestFor)
	return changes.Version, err
}

// RollbackProcessors applies the processors of an earlier version again, as a new version, and
// returns the new version's number. If to is 0, it goes back one step, and each further call goes
// back one more. One step back from the first version, there are no processors.
// [Client.RevertProcessors] also says to which version.
func (c *Client) RollbackProcessors(ctx context.Context, to uint64) (version uint64, err error) {
	version, _, err = c.RevertProcessors(ctx, to)
	return version, err
}

// RevertProcessors is like [Client.RollbackProcessors], and also returns the number of the version
// that it went back to. That number is 0 if it went back from the first version to no processors,
// or if the sidecar is too old to say.
func (c *Client) RevertProcessors(ctx context.Context, to uint64) (version, rolledBackTo uint64, err error) {
	// After someone else's change, "the version before the newest" is not the version that was meant.
	retryOnConflict := to > 0
	requestFor := func(condition api.Condition) api.RollbackRequest {
		return api.RollbackRequest{VersionRequest: api.VersionRequest{Version: to}, Condition: condition}
	}
	changes, err := changeProcessors(ctx, c, api.RollbackProcessors, retryOnConflict, requestFor)
	return changes.Version, changes.RolledBackTo, err
}

// ClearProcessors applies a version that has no processors, and returns its number.
func (c *Client) ClearProcessors(ctx context.Context) (version uint64, err error) {
	const retryOnConflict = true
	requestFor := func(condition api.Condition) api.Condition { return condition }
	changes, err := changeProcessors(ctx, c, api.ClearProcessors, retryOnConflict, requestFor)
	return changes.Version, err
}

// changeProcessors reads the newest version, and asks for a change on the condition that this version
// is still the newest. So a request that timed out here cannot undo a later change.
func changeProcessors[Request any](
	ctx context.Context, c *Client, verb string, retryOnConflict bool, requestFor func(api.Condition) Request,
) (api.Changes, error) {
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	readNewest := func() (api.Version, error) {
		return call[api.Version](ctx, c, api.ShowProcessors, "", api.VersionRequest{})
	}
	change := func(condition api.Condition) (api.Changes, error) {
		return call[api.Changes](ctx, c, verb, "", requestFor(condition))
	}
	return api.ChangeNewest(retryOnConflict, readNewest, change)
}
