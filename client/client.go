package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// The client wraps these errors with the details. Test for them with [errors.Is].
var (
	// ErrInvalid means that delayer refuses a subject, an option or a request. Nothing was stored.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound means that [Client.Get] found no message with the ID: none is pending, and none
	// has ended recently enough to be in the history.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that no sidecar answered, or that the log is missing or full.
	ErrUnavailable = errors.New("delayer is unavailable")
	// ErrUnconfirmed means that a cancel or a move is stored and will be applied, but that no sidecar
	// has reported its result. [Client.Get] shows the result later.
	ErrUnconfirmed = errors.New("stored, but not confirmed")
)

const (
	// defaultTimeout applies when a context has no deadline. It is longer than the sidecar's own
	// timeout, so that the sidecar's more specific error arrives first.
	defaultTimeout = 10 * time.Second
	// maxAsync is the most asynchronous publishes that can wait for the broker at once.
	maxAsync = 4096
)

// Client schedules and manages the delayed messages of one delayer deployment. Create it with
// [New]. It is safe for concurrent use.
type Client struct {
	conn  *nats.Conn
	js    natsjs.JetStream
	names names.Deployment
	// blocks is for when no sidecar carries out a request about blocks.
	blocks blockstore.Store
	// expectLog makes the broker refuse a publish that would land in another deployment's log,
	// which happens if the client has the right name but the wrong prefix.
	expectLog natsjs.PublishOpt

	gap gap
	// takesTokens is set once a sidecar has accepted an api.Attempt.
	takesTokens atomic.Bool
	// logDeniedAt is when the server last denied a change's publish to the log, or nil.
	logDeniedAt atomic.Pointer[time.Time]
}

// Option configures a [Client]. A sidecar that runs with its default name and prefix needs none.
type Option func(*settings)

type settings struct {
	name        string
	prefix      string
	jsDomain    string
	jsAPIPrefix string
}

// WithName selects the deployment whose sidecar was started with this --name. The client then
// refuses to store messages in the log of any other deployment.
func WithName(name string) Option {
	return func(s *settings) { s.name = name }
}

// WithPrefix sets the subject prefix that messages are published under. It must match the sidecar's
// --prefix. The default is "delay".
func WithPrefix(prefix string) Option {
	return func(s *settings) { s.prefix = prefix }
}

// WithJSDomain names the JetStream domain that has the deployment, if that is not the connection's own.
// Only the calls about blocks need it, and only when no sidecar answers.
func WithJSDomain(domain string) Option {
	return func(s *settings) { s.jsDomain = domain }
}

// WithJSAPIPrefix is like [WithJSDomain], for a JetStream behind an API prefix. Give at most one of the two.
func WithJSAPIPrefix(prefix string) Option {
	return func(s *settings) { s.jsAPIPrefix = prefix }
}

// New returns a client that uses the connection. It does not contact the server. The client has
// nothing to close: close the connection when you are done with it.
func New(conn *nats.Conn, options ...Option) (*Client, error) {
	if conn == nil {
		return nil, nats.ErrInvalidConnection
	}
	var s settings
	for _, option := range options {
		option(&s)
	}
	deployment, err := names.New(s.name, s.prefix)
	if err != nil {
		return nil, invalid(err)
	}
	if s.jsDomain != "" && s.jsAPIPrefix != "" {
		return nil, invalid(fmt.Errorf("both a JetStream domain, %q, and an API prefix, %q, are given; keep one",
			s.jsDomain, s.jsAPIPrefix))
	}
	bucketJS, err := provision.JetStream(conn, s.jsDomain, s.jsAPIPrefix)
	if err != nil {
		return nil, invalid(err)
	}
	js, err := natsjs.New(conn,
		natsjs.WithPublishAsyncMaxPending(maxAsync), natsjs.WithPublishAsyncTimeout(defaultTimeout))
	if err != nil {
		return nil, err
	}

	// A client with the default name may publish to any deployment that captures its prefix.
	expectedStream := ""
	if deployment.Name != names.DefaultName {
		expectedStream = deployment.LogStream()
	}
	return &Client{
		conn:      conn,
		js:        js,
		names:     deployment,
		blocks:    blockstore.New(bucketJS, deployment),
		expectLog: natsjs.WithExpectStream(expectedStream),
	}, nil
}

// invalid wraps the reason for a refusal in ErrInvalid.
func invalid(cause error) error {
	return fmt.Errorf("%w: %w", ErrInvalid, cause)
}

// withDefaultTimeout adds defaultTimeout to a context that has no deadline.
func withDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, defaultTimeout)
}

// call sends one request to the sidecar's API, and wraps a failure in the matching exported error.
// target is the subject that the request is about, or "".
func call[Reply, Request any](ctx context.Context, c *Client, verb, target string, request Request) (Reply, error) {
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	subject := c.names.API(verb, target)
	for {
		reply, err := api.WhileBusy(ctx, func() (Reply, error) { return api.Call[Reply](ctx, c.conn, subject, request) })
		if !errors.Is(err, nats.ErrNoResponders) {
			c.gap.end()
			return reply, callError(subject, err)
		}
		if !c.gap.pause(ctx) {
			return reply, callError(subject, err)
		}
	}
}

// wasTurnedAway reports whether a request failed before any sidecar worked on it.
func wasTurnedAway(err error) bool {
	return errors.Is(err, nats.ErrNoResponders) || codeOf(err) == api.Busy
}

// codeOf returns the code of a sidecar's error, or "" for any other error.
func codeOf(err error) string {
	var failure *api.Error
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}

// callError wraps the failure of a request in the matching exported error.
func callError(subject string, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf(`%w: no sidecar answers on %s; start "delayer serve", or check the name (%w)`,
			ErrUnavailable, subject, err)
	}
	var failure *api.Error
	if errors.As(err, &failure) {
		return fmt.Errorf("%w: %w", errorForStatus(failure.Status), err)
	}
	return err
}

// errorForStatus returns the exported error for the status of a failed request.
func errorForStatus(status string) error {
	switch status {
	case api.BadRequest:
		return ErrInvalid
	case api.Missing:
		return ErrNotFound
	case api.Unconfirmed:
		return ErrUnconfirmed
	default:
		return ErrUnavailable
	}
}

// publish stores an entry in the log, and waits for the broker's acknowledgement.
func (c *Client) publish(ctx context.Context, entry *nats.Msg) (*natsjs.PubAck, error) {
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	ack, err := c.js.PublishMsg(ctx, entry, c.expectLog)
	if err != nil {
		return nil, c.publishError(entry, err)
	}
	return ack, nil
}

// errCodeWrongStream is JetStream's error for a publish that expected another stream.
const errCodeWrongStream natsjs.ErrorCode = 10060

// publishError explains why an entry was not stored, and what to do about it.
func (c *Client) publishError(entry *nats.Msg, err error) error {
	var refusal *natsjs.APIError
	isRefusal := errors.As(err, &refusal)
	tooLarge := api.TooLargeText(err, entry, api.SizeLimits{Stream: c.names.LogStream(), MaxPayload: c.conn.MaxPayload()})
	switch {
	case errors.Is(err, natsjs.ErrNoStreamResponse):
		return fmt.Errorf("%w: no stream captures %s now: the log is closed because storage is full, is electing "+
			`a leader, or has not been created; check the prefix, start "delayer serve" if none runs, and try again (%w)`,
			ErrUnavailable, entry.Subject, err)
	case tooLarge != "":
		return invalid(fmt.Errorf("%s (%w)", tooLarge, err))
	case isRefusal && refusal.ErrorCode == errCodeWrongStream:
		return invalid(fmt.Errorf("%s goes to another stream, not %s, so nothing was stored; "+
			"check the name and the prefix (%w)", entry.Subject, c.names.LogStream(), err))
	case isRefusal && api.IsFull(err):
		return fmt.Errorf("%w: %s (%w)", ErrUnavailable, api.LogFullText(c.names.LogStream(), refusal.Description), err)
	default:
		return fmt.Errorf("publishing to %s: %w", entry.Subject, err)
	}
}
