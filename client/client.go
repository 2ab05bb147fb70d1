// Package client schedules, cancels, moves and looks up delayed messages, on a connection that the
// caller owns.
//
// It is a convenience: any NATS client can do the same with headers and requests. It refuses what
// the sidecar would dead-letter, in the same words, before anything is published.
package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Errors to test for with errors.Is.
var (
	// ErrInvalid is a subject or an option that delayer refuses. Nothing was published.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound is Get's answer for an ID that is neither live nor in the history.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that no sidecar, or no log, answered.
	ErrUnavailable = errors.New("delayer is unavailable")
	// ErrUnconfirmed means that a cancel or a move is stored and will apply in its turn, but that no
	// sidecar has told its result. Ask again to learn it.
	ErrUnconfirmed = errors.New("stored, but not confirmed")
)

const (
	// defaultTimeout applies when a context has no deadline. It outlasts the sidecar's own.
	defaultTimeout = 10 * time.Second
	maxAsync       = 4096
)

// Client is safe for concurrent use.
type Client struct {
	conn  *nats.Conn
	js    natsjs.JetStream
	names names.Deployment
	// toOwnLog keeps a client with a name and the wrong prefix out of another deployment.
	toOwnLog natsjs.PublishOpt
}

// Option configures a Client.
type Option func(*settings)

type settings struct{ name, prefix string }

// WithName matches a sidecar started with --name. The client then publishes only to that deployment's log.
func WithName(name string) Option { return func(s *settings) { s.name = name } }

// WithPrefix matches a sidecar started with --prefix.
func WithPrefix(prefix string) Option { return func(s *settings) { s.prefix = prefix } }

// New returns a client. It sends nothing, and needs no closing beyond the connection's.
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
	js, err := natsjs.New(conn, natsjs.WithPublishAsyncMaxPending(maxAsync), natsjs.WithPublishAsyncTimeout(defaultTimeout))
	if err != nil {
		return nil, err
	}
	// With the default name it may publish for any deployment that shares the prefix.
	log := ""
	if deployment.Name != names.DefaultName {
		log = deployment.LogStream()
	}
	return &Client{conn: conn, js: js, names: deployment, toOwnLog: natsjs.WithExpectStream(log)}, nil
}

func invalid(cause error) error { return fmt.Errorf("%w: %w", ErrInvalid, cause) }

func withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, defaultTimeout)
}

func call[Reply, Request any](ctx context.Context, c *Client, verb, target string, request Request) (Reply, error) {
	ctx, stop := withDeadline(ctx)
	defer stop()
	subject := c.names.API(verb, target)
	reply, err := api.Call[Reply](ctx, c.conn, subject, request)
	var failure *api.Error
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return reply, fmt.Errorf("%w: no sidecar answers on %s; start \"delayer serve\", or check the name (%w)", ErrUnavailable, subject, err)
	case !errors.As(err, &failure):
		return reply, err
	}
	kind, known := map[string]error{api.BadRequest: ErrInvalid, api.Missing: ErrNotFound, api.Unconfirmed: ErrUnconfirmed}[failure.Status]
	if !known {
		kind = ErrUnavailable
	}
	return reply, fmt.Errorf("%w: %w", kind, err)
}
