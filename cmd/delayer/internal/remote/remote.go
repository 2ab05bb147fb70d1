// Package remote makes the command's requests to a deployment. It applies --timeout to each
// request, and turns the usual failures into errors that give the fix. It prints nothing.
package remote

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Config says which deployment to use, and how to reach it.
type Config struct {
	Connection connect.Flags
	Name       string
	Prefix     string
	// Timeout limits the wait for each reply.
	Timeout time.Duration
}

// Deployment is a connection to one deployment. Use creates it, and it is valid until the function
// given to Use returns. Any goroutine may use it.
type Deployment struct {
	Conn   *connect.Conn
	Client *client.Client
	Names  names.Deployment

	timeout time.Duration
	// clientHandlesDenials is set by LeaveDenialsToClient.
	clientHandlesDenials atomic.Bool
}

// Use connects to a deployment, calls run, and closes the connection.
func Use(ctx context.Context, config Config, run func(context.Context, *Deployment) error) error {
	deploymentNames, err := names.New(config.Name, config.Prefix)
	if err != nil {
		return err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	d := &Deployment{Names: deploymentNames, timeout: config.Timeout}
	d.Conn, err = connect.Once(config.Connection, config.Timeout, d.abortOnServerError(abort))
	if err != nil {
		return err
	}
	defer d.Conn.Close()
	jetStream := client.WithJSAPIPrefix(d.Conn.JSAPIPrefix)
	if d.Conn.JSDomain != "" {
		jetStream = client.WithJSDomain(d.Conn.JSDomain)
	}
	d.Client, err = client.New(d.Conn.Conn, client.WithName(config.Name), client.WithPrefix(config.Prefix), jetStream)
	if err != nil {
		return err
	}

	err = run(ctx, d)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf(`no answer within %s (%w); run "delayer doctor", or raise --timeout`,
			display.Duration(config.Timeout), err)
	}
	return ExplainCancellation(ctx, err)
}

// abortOnServerError ends the command when the server reports an error. A request that the server
// denies gets no reply, only an asynchronous error, so the command would otherwise time out.
func (d *Deployment) abortOnServerError(abort context.CancelCauseFunc) nats.Option {
	settingsSubject := strconv.Quote(d.Names.API(api.Settings, ""))
	return nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		// A publisher may not be allowed to read the settings, and "delayer pub" works without them.
		if strings.Contains(err.Error(), settingsSubject) {
			return
		}
		if d.clientHandlesDenials.Load() && strings.Contains(err.Error(), "Permissions Violation for Publish") {
			return
		}
		if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `Subscription to "_INBOX`) {
			err = fmt.Errorf("%w; give the --inbox-prefix that this login's permissions allow", err)
		}
		abort(err)
	})
}

// LeaveDenialsToClient keeps a denied publish from ending the command. Call it before a cancel or a move
// on one subject, for which the client notices a denial itself, and tries another way.
func (d *Deployment) LeaveDenialsToClient() { d.clientHandlesDenials.Store(true) }

// ErrInterrupted means that the user has interrupted the command.
var ErrInterrupted = errors.New("interrupted")

// ExplainCancellation replaces the words "context canceled" in an error with the reason that ctx
// ended. If no reason was given, the user has interrupted the command.
func ExplainCancellation(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if cause == nil || !errors.Is(err, context.Canceled) {
		return err
	}
	before, after, _ := strings.Cut(err.Error(), context.Canceled.Error())
	if errors.Is(cause, context.Canceled) {
		cause = ErrInterrupted
		// An error with words of its own has already said how far the command got.
		if before == "" {
			after += "; a change that was sent may still apply"
		}
	}
	return fmt.Errorf("%s%w%s", before, cause, after)
}

// WithTimeout returns the context for one request.
func (d *Deployment) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, d.timeout)
}

// Ask sends one JSON request to the service API, and decodes the reply. The target is empty unless
// the request is about a single subject. While the sidecar is busy, it asks again until the timeout.
func Ask[Reply, Request any](ctx context.Context, d *Deployment, verb, target string, request Request) (Reply, error) {
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	subject := d.Names.API(verb, target)
	reply, err := api.WhileBusy(ctx, func() (Reply, error) { return api.Call[Reply](ctx, d.Conn.Conn, subject, request) })
	return reply, explainNoResponders(subject, err)
}

// retryTimeouts is how long AskWithRetries keeps trying, as a multiple of the timeout. By default
// that is enough for a crashed owner's lease to expire, and for its partitions to be loaded again.
const retryTimeouts = 6

// AskWithRetries sends an encoded request, and passes the reply to handle. It tries again through
// a handover or a restart, so the request must be safe to repeat. If handle returns a temporary
// *api.Error, that also leads to another try.
func (d *Deployment) AskWithRetries(ctx context.Context, verb string, request []byte, handle func([]byte) error) error {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}
	deadline := time.Now().Add(retryTimeouts * d.timeout)
	for {
		reply, err := d.askEncoded(ctx, verb, request)
		if err == nil {
			err = handle(reply)
		}
		if !isTemporary(err) || time.Now().After(deadline) {
			return err
		}
		if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

func (d *Deployment) askEncoded(ctx context.Context, verb string, request []byte) ([]byte, error) {
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	subject := d.Names.API(verb, "")
	reply, err := api.CallRaw(ctx, d.Conn.Conn, subject, request)
	return reply, explainNoResponders(subject, err)
}

// isTemporary reports whether a request that failed with err may succeed later.
func isTemporary(err error) bool {
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	var failure *api.Error
	if !errors.As(err, &failure) {
		return false
	}
	return failure.Status != api.BadRequest && failure.Status != api.Failed && failure.Code != api.DeadLettered
}

func explainNoResponders(subject string, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf(`no sidecar answers on %s (%w); start "delayer serve", or check --name`, subject, err)
	}
	return err
}
