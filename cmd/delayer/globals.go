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
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/names"
)

// globals are the flags of every command.
type globals struct {
	connection
	deployment, prefix string
	timeout            time.Duration
	json               bool
}

func (g *globals) register(flags *pflag.FlagSet) {
	flags.StringVar(&g.deployment, "name", names.DefaultName, "name of the streams, buckets, and API and dead-letter subjects")
	flags.StringVar(&g.prefix, "prefix", names.DefaultPrefix, "what publishers put in front of a subject")
	flags.BoolVar(&g.json, "json", false, "print JSON")
	flags.Var(newSpan(&g.timeout, 10*time.Second), "timeout", "how long to wait for each answer")
	g.connection.register(flags)
}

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
		if r.conn, err = g.connect(nats.ErrorHandler(onError)); err != nil {
			return err
		}
		defer r.conn.Close()
		if r.client, err = client.New(r.conn, client.WithName(g.deployment), client.WithPrefix(g.prefix)); err != nil {
			return err
		}
		switch err = run(ctx, r, args); {
		case errors.Is(err, context.Canceled):
			return context.Cause(ctx)
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("no answer within %s (%w); see \"delayer status\", or raise --timeout", brief(g.timeout), err)
		}
		return err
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
	if errors.Is(err, nats.ErrNoResponders) {
		err = fmt.Errorf("no sidecar answers on %s (%w); start \"delayer serve\", or check --name", subject, err)
	}
	return reply, err
}

// target reads a SUBJECT argument.
func (r *remote) target(arg string) (string, error) {
	target := header.Trim(arg)
	if refusal := r.names.CheckTarget(target); refusal != nil {
		return "", refusal
	}
	return target, nil
}

// argument is the argument at an index, or "" if it was left out.
func argument(args []string, index int) string {
	if index < len(args) {
		return args[index]
	}
	return ""
}
