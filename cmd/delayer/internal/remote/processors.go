package remote

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Processors returns a stored version of the processors. Version zero is the newest.
func (d *Deployment) Processors(ctx context.Context, version uint64) (api.Version, error) {
	return Ask[api.Version](ctx, d, api.ShowProcessors, "", api.VersionRequest{Version: version})
}

// ApplyProcessors makes a file's processors the next version. If ifVersion is not nil, it changes
// nothing unless that version is still the newest.
func (d *Deployment) ApplyProcessors(ctx context.Context, file api.File, ifVersion *uint64) (api.Changes, error) {
	retryOnConflict := ifVersion == nil
	return d.changeProcessors(ctx, retryOnConflict, func(condition api.Condition) (api.Changes, error) {
		if ifVersion != nil {
			condition.IfVersion = ifVersion
		}
		return Ask[api.Changes](ctx, d, api.ApplyProcessors, "", api.ApplyRequest{File: file, Condition: condition})
	})
}

// RollbackProcessors applies a stored version again. Version zero goes back one step.
func (d *Deployment) RollbackProcessors(ctx context.Context, version uint64) (api.Changes, error) {
	// After someone else's change, "the version before the newest" is not what the user meant.
	retryOnConflict := version > 0
	return d.changeProcessors(ctx, retryOnConflict, func(condition api.Condition) (api.Changes, error) {
		request := api.RollbackRequest{VersionRequest: api.VersionRequest{Version: version}, Condition: condition}
		return Ask[api.Changes](ctx, d, api.RollbackProcessors, "", request)
	})
}

// ClearProcessors applies a version with no processors.
func (d *Deployment) ClearProcessors(ctx context.Context) (api.Changes, error) {
	const retryOnConflict = true
	return d.changeProcessors(ctx, retryOnConflict, func(condition api.Condition) (api.Changes, error) {
		return Ask[api.Changes](ctx, d, api.ClearProcessors, "", condition)
	})
}

// changeProcessors sends a change on the condition that the newest version is still the same. That
// way a request that times out cannot apply later on top of someone else's change.
func (d *Deployment) changeProcessors(
	ctx context.Context, retryOnConflict bool, send func(api.Condition) (api.Changes, error),
) (api.Changes, error) {
	newest := func() (api.Version, error) { return d.Processors(ctx, 0) }
	return api.ChangeNewest(retryOnConflict, newest, func(condition api.Condition) (api.Changes, error) {
		changes, err := send(condition)
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("the change may still apply, unless another version is stored first: %w", err)
		}
		return changes, err
	})
}
