package client

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// denialPoll is how often a request that has no reply yet looks for a denial.
const denialPoll = 20 * time.Millisecond

// unlessDenied calls request, which publishes to subject and waits for a reply, with a time limit.
// It returns early if the login may not publish there.
//
// The server sends no reply to a publish that it denies. It reports an error to the connection,
// whose error handler belongs to the user. So this function watches the connection's last error.
func unlessDenied(
	ctx context.Context, conn *nats.Conn, subject string, limit time.Duration, request func(context.Context) error,
) error {
	isOwn := func(err error) bool { return isDenialOf(err, subject) }
	return unlessDeniedAs(ctx, conn, isOwn, limit, request)
}

// unlessDeniedAs is like unlessDenied, for a request that publishes to several subjects. isOwn reports
// whether an error, which may be nil, is the denial of one of them.
func unlessDeniedAs(
	ctx context.Context, conn *nats.Conn, isOwn func(error) bool, limit time.Duration, request func(context.Context) error,
) error {
	ctx, stop := context.WithTimeout(ctx, limit)
	defer stop()
	ctx, deny := context.WithCancelCause(ctx)
	defer deny(nil)

	before := conn.LastError()
	watcher := time.AfterFunc(denialPoll, func() {
		ticker := time.NewTicker(denialPoll)
		defer ticker.Stop()
		for ctx.Err() == nil {
			if last := conn.LastError(); isOwn(last) && !errors.Is(last, before) {
				deny(last)
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
	defer watcher.Stop()

	err := request(ctx)
	if cause := context.Cause(ctx); err != nil && isOwn(cause) {
		return cause
	}
	return err
}

func isDenialOf(err error, subject string) bool {
	return isDenial(err) && strings.Contains(err.Error(), "Publish to "+strconv.Quote(subject))
}

func isDenial(err error) bool { return errors.Is(err, nats.ErrPermissionViolation) }
