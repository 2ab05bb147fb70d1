// Package election gets requests through the election of a stream's leader.
//
// A request that reaches a cluster between two leaders is often never answered. A timeout cannot tell that from a
// slow server: a short one piles work on the server, and a long one outlasts the election. But a leader says for how
// long it has led. So once a request is overdue, this package asks that until the request ends. If the leader is
// younger than the request, or answers again after a silence, the request is lost, and is sent again at once.
//
// Nothing is asked while requests are answered promptly, or where there is no cluster.
package election

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// Interval is how soon a request is overdue, and how often a missing leader is asked for.
	Interval = 200 * time.Millisecond
	// takingOffice is how long a leader that has been elected may still ignore requests.
	takingOffice = 100 * time.Millisecond
)

// These are JetStream's codes for refusals that end with an election.
const (
	errCodeNoLeader           natsjs.ErrorCode = 10008
	errCodeStoreFailed        natsjs.ErrorCode = 10077
	errCodeDuplicateInProcess natsjs.ErrorCode = 10158
)

var (
	errLost     = errors.New("the request was lost in a change of leader or server")
	errNoLeader = errors.New("has no leader")
)

// RequireLeader returns an error if a stream's info comes from a replica that knows no leader.
func RequireLeader(info *natsjs.StreamInfo) error {
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return fmt.Errorf("stream %s %w", info.Config.Name, errNoLeader)
	}
	return nil
}

// Possible reports whether a JetStream may be a cluster. One in another domain or account may always be.
func Possible(js natsjs.JetStream) bool {
	conn, options := js.Conn(), js.Options()
	if options.Domain != "" || options.APIPrefix != "" || conn.ConnectedClusterName() != "" {
		return true
	}
	return conn.IsReconnecting() && len(conn.Servers()) > 1
}

// Once calls try, which makes a request to a stream's leader, and returns its result. If the request is lost, Once ends
// try's context, and fails without waiting for a timeout. The request may still have been carried out.
func Once[T any](
	ctx context.Context, js natsjs.JetStream, stream string, try func(context.Context) (T, error),
) (T, error) {
	if !Possible(js) {
		return try(ctx)
	}
	attempt, stop := untilLost(ctx, js, stream)
	defer stop()
	result, err := try(attempt)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(attempt), errLost) {
		return result, errLost
	}
	return result, err
}

// Resend is like Once, but calls try again if the request is lost. So the request must be safe to repeat.
func Resend[T any](
	ctx context.Context, js natsjs.JetStream, stream string, try func(context.Context) (T, error),
) (T, error) {
	for {
		result, err := Once(ctx, js, stream, try)
		if !errors.Is(err, errLost) {
			return result, err
		}
	}
}

// Await is like Resend, but also repeats a request that fails for lack of a leader or a connection. The context must
// have a deadline. If that passes, the error matches both the last failure and the context's error.
func Await[T any](
	ctx context.Context, js natsjs.JetStream, stream string, try func(context.Context) (T, error),
) (T, error) {
	for {
		result, err := Resend(ctx, js, stream, try)
		if !Explains(err) || !Possible(js) {
			return result, err
		}
		if !wait.Sleep(ctx, Interval/2) {
			return result, fmt.Errorf("%w (%w)", err, ctx.Err())
		}
	}
}

// Explains reports whether an error is one that a change of leader or server causes, and that ends with it. A write
// that gets such an error may still have been stored.
func Explains(err error) bool {
	refusal, isRefusal := errors.AsType[*natsjs.APIError](err)
	if !isRefusal {
		isDisconnected := errors.Is(err, nats.ErrDisconnected) || errors.Is(err, nats.ErrReconnectBufExceeded)
		return isDisconnected || errors.Is(err, errNoLeader)
	}
	switch refusal.ErrorCode {
	case errCodeNoLeader, errCodeDuplicateInProcess:
		return true
	case 0, errCodeStoreFailed:
		// A leader that is stepping down or stopping passes on its internal error.
		return refusal.Code == http.StatusServiceUnavailable && !api.IsFull(err)
	default:
		return false
	}
}

// untilLost returns a context that ends with errLost once a request that is sent now can get no answer.
func untilLost(ctx context.Context, js natsjs.JetStream, stream string) (_ context.Context, stop func()) {
	sent := time.Now()
	reconnects := js.Conn().Stats().Reconnects
	ctx, cancel := context.WithCancelCause(ctx)
	overdue := time.AfterFunc(Interval, func() {
		stopWatching := AfterLoss(js, stream, sent.Add(-takingOffice), func() { cancel(errLost) })
		defer stopWatching()
		for js.Conn().Stats().Reconnects == reconnects {
			if !wait.Sleep(ctx, Interval) {
				return
			}
		}
		cancel(errLost)
	})
	return ctx, func() {
		overdue.Stop()
		cancel(nil)
	}
}
