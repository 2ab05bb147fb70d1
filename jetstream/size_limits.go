package jetstream

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// SizeLimits returns the limits on an entry's size, for the text of a refusal. It asks the server,
// because the log may have been edited since it was opened.
func (l *Log) SizeLimits(ctx context.Context) api.SizeLimits {
	limits := api.SizeLimits{Stream: l.Name(), MaxPayload: l.js.Conn().MaxPayload()}
	ctx, stop := context.WithTimeout(ctx, attemptTimeout)
	defer stop()
	if stream, err := l.js.Stream(ctx, l.Name()); err == nil {
		limits.MaxMsgSize = stream.CachedInfo().Config.MaxMsgSize
	}
	return limits
}
