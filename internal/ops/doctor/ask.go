package doctor

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// skipReason is an error that says why a check cannot be made. The check is then reported as
// skipped, and not as a fault.
type skipReason string //nolint:errname // It reads as the reason in a finding, not as a failure.

func (r skipReason) Error() string { return string(r) }

func isSkipReason(err error) bool {
	var reason skipReason
	return errors.As(err, &reason)
}

const (
	errNoInbox         = skipReason("this login cannot receive replies")
	errJetStreamSilent = skipReason("JetStream does not answer")
)

// asker makes the doctor's requests, through ask and askJetStream.
//
// The server does not answer a request that the login may not make. It only reports the denial to
// the connection's error handler. The asker makes one request at a time, so it knows that a denial
// concerns the current request, and can end that request without waiting for the timeout.
type asker struct {
	timeout time.Duration
	// abortCurrent ends the current request. The connection's error handler calls it.
	abortCurrent atomic.Pointer[context.CancelCauseFunc]

	// inboxDenied is set if the login may not subscribe to its inbox. No more requests are made then.
	inboxDenied bool
	// jetStreamSilent is set once JetStream has failed to answer. It is not asked again.
	jetStreamSilent bool
}

// newAsker returns an asker, and makes it the connection's error handler.
func newAsker(conn *nats.Conn, timeout time.Duration) *asker {
	a := &asker{timeout: timeout}
	conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		abort := a.abortCurrent.Load()
		if abort != nil && errors.Is(err, nats.ErrPermissionViolation) {
			(*abort)(err)
		}
	})
	return a
}

// ask makes one request with a timeout. If the login may not make the request, the error is a
// skipReason.
func ask[T any](ctx context.Context, a *asker, request func(context.Context) (T, error)) (T, error) {
	if a.inboxDenied {
		var none T
		return none, errNoInbox
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	a.abortCurrent.Store(&abort)
	requestCtx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()

	answer, err := request(requestCtx)
	cause := context.Cause(ctx)
	if err == nil || !errors.Is(cause, nats.ErrPermissionViolation) {
		return answer, err
	}
	if strings.Contains(cause.Error(), "Subscription to") {
		a.inboxDenied = true
		return answer, errNoInbox
	}
	return answer, skipReason("this login may not publish to " + deniedSubject(cause.Error()))
}

// deniedSubject returns the subject from an error such as: Permissions Violation for Publish to "a.b".
func deniedSubject(violation string) string {
	start := max(strings.IndexByte(violation, '"'), 0)
	quoted, _ := strconv.QuotedPrefix(violation[start:])
	subject, _ := strconv.Unquote(quoted)
	return subject
}

// askJetStream is like ask, for a request to JetStream. Once JetStream has failed to answer, it
// returns at once, so that the doctor does not wait out one timeout after another.
func askJetStream[T any](ctx context.Context, a *asker, request func(context.Context) (T, error)) (T, error) {
	if a.jetStreamSilent {
		var none T
		return none, errJetStreamSilent
	}
	answer, err := ask(ctx, a, request)
	if isJetStreamOff(err) || errors.Is(err, context.DeadlineExceeded) {
		a.jetStreamSilent = true
	}
	return answer, err
}

func isJetStreamOff(err error) bool {
	return errors.Is(err, natsjs.ErrJetStreamNotEnabled) ||
		errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount) ||
		errors.Is(err, nats.ErrNoResponders)
}
