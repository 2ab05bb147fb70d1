// Package denial notices that the server has denied a login a subject.
//
// The server sends no reply to a request that it denies. It reports an error to the connection, whose
// error handler belongs to the user. So this package watches the connection's last error.
package denial

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// pollInterval is how often a request that has no reply yet looks for a denial.
const pollInterval = 20 * time.Millisecond

// Denial is a subject that a login may not use.
type Denial struct {
	// Subscribe is set for a subscription, and unset for a publish.
	Subscribe bool
	Subject   string
}

// Parse reads an error such as: Permissions Violation for Publish to "a.b". It reports false for any other
// error, and for nil.
func Parse(err error) (Denial, bool) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return Denial{}, false
	}
	_, rest, _ := strings.Cut(err.Error(), "Violation for ")
	verb, rest, _ := strings.Cut(rest, " to ")
	quoted, _ := strconv.QuotedPrefix(rest)
	subject, _ := strconv.Unquote(quoted)
	return Denial{Subscribe: verb == "Subscription", Subject: subject}, subject != ""
}

// Unless calls request, which publishes and waits for a reply. If the server denies the publish, Unless ends
// the request early, and returns the server's error. isOwn reports whether an error, which may be nil, is
// the denial of this request.
func Unless(ctx context.Context, conn *nats.Conn, isOwn func(error) bool, request func(context.Context) error) error {
	ctx, deny := context.WithCancelCause(ctx)
	defer deny(nil)

	before := conn.LastError()
	watcher := time.AfterFunc(pollInterval, func() {
		ticker := time.NewTicker(pollInterval)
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

// OfPublish returns an isOwn for [Unless], which matches a publish to any subject that contains part.
func OfPublish(part string) func(error) bool {
	return func(err error) bool {
		denied, isDenial := Parse(err)
		return isDenial && !denied.Subscribe && strings.Contains(denied.Subject, part)
	}
}
