package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// remote is a command's way to a deployment.
type remote struct {
	*globals
	printer
	conn   *nats.Conn
	client *client.Client
	names  names.Deployment
}

// connected makes a command's RunE of a function that needs the server.
func (g *globals) connected(run func(ctx context.Context, r *remote, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		r := &remote{globals: g, printer: printer{out: cmd.OutOrStdout(), asJSON: g.json}}
		if r.names, err = names.New(g.deployment, g.prefix); err != nil {
			return err
		}
		// A denied request gets no reply, only an error on the side. pub can do without the settings.
		ctx, abort := context.WithCancelCause(cmd.Context())
		defer abort(nil)
		onError := func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "Subscription to \"_INBOX") {
				err = fmt.Errorf("%w; give the --inbox-prefix that this login's permissions allow", err)
			}
			if !strings.Contains(err.Error(), strconv.Quote(r.names.API(api.Settings, ""))) {
				abort(err)
			}
		}
		if r.conn, err = g.connect(g.patience(), nats.ErrorHandler(onError)); err != nil {
			return err
		}
		defer r.conn.Close()
		if r.client, err = client.New(r.conn, client.WithName(g.deployment), client.WithPrefix(g.prefix)); err != nil {
			return err
		}
		if err = run(ctx, r, args); errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("no answer within %s (%w); see \"delayer status\", or raise --timeout", brief(g.timeout), err)
		}
		return withCause(ctx, err)
	}
}

// bounded is the context for one request.
func (r *remote) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, r.timeout)
}

func ask[Reply, Request any](ctx context.Context, r *remote, verb, target string, request Request) (Reply, error) {
	ctx, stop := r.bounded(ctx)
	defer stop()
	subject := r.names.API(verb, target)
	reply, err := api.Call[Reply](ctx, r.conn, subject, request)
	return reply, explainUnanswered(subject, err)
}

// askRaw is ask for a request or a reply that is not JSON. The caller bounds it.
func (r *remote) askRaw(ctx context.Context, verb string, request []byte) ([]byte, error) {
	subject := r.names.API(verb, "")
	reply, err := api.CallRaw(ctx, r.conn, subject, request)
	return reply, explainUnanswered(subject, err)
}

func explainUnanswered(subject string, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("no sidecar answers on %s (%w); start \"delayer serve\", or check --name", subject, err)
	}
	return err
}

// timeoutsOfPatience outlasts a crashed owner's lease and the loading of its partitions.
const timeoutsOfPatience = 6

// persist repeats a request that is safe to repeat, through a handover or a restart.
func (r *remote) persist(ctx context.Context, request func(context.Context) error) error {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}
	for deadline := time.Now().Add(timeoutsOfPatience * r.timeout); ; {
		attempt, stop := r.bounded(ctx)
		err := request(attempt)
		stop()
		var failure *api.Error
		mayPass := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) ||
			errors.As(err, &failure) && failure.Status != api.BadRequest && failure.Code != api.DeadLettered
		if !mayPass || time.Now().After(deadline) {
			return err
		}
		if !backoff.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

// target reads a SUBJECT argument.
func (r *remote) target(arg string) (string, error) {
	target := header.Trim(arg)
	if refusal := r.names.CheckTarget(target); refusal != nil {
		return "", refusal
	}
	return target, nil
}
