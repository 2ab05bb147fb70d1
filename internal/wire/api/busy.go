package api

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// WhileBusy calls ask, and calls it again for as long as the answer is Busy. That is safe for any
// request, because no work was done on it. Shortly before the context's deadline it gives up with the
// Busy error, which says more than a timeout would.
func WhileBusy[Reply any](ctx context.Context, ask func() (Reply, error)) (Reply, error) {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 250 * time.Millisecond}
	for {
		reply, err := ask()
		var failure *Error
		if !errors.As(err, &failure) || failure.Code != Busy {
			return reply, err
		}
		pause := backoff.Next()
		if deadline, hasDeadline := ctx.Deadline(); hasDeadline && time.Until(deadline) < 2*pause {
			return reply, err
		}
		if !wait.Sleep(ctx, pause) {
			return reply, ctx.Err()
		}
	}
}
