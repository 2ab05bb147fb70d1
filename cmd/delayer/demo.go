package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/sidecar"
)

const demoTimeout = time.Minute

func newDemo(g *globals) *cobra.Command {
	d := &demoRun{arrivals: make(chan arrival, 2*raceSize)}
	var serve bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show delayer at work on a server of its own",
		Long: `Show delayer at work on a server of its own, then exit. With --serve it runs the
dashboard on sample traffic until you stop it. Either way, it keeps nothing.`,
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			d.printer = printer{out: cmd.OutOrStdout(), asJSON: g.json}
			d.logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
			if serve {
				return d.serve(cmd.Context(), cmd.Flags().Changed("http"))
			}
			ctx, stop := context.WithTimeout(cmd.Context(), demoTimeout)
			defer stop()
			return d.run(ctx, []sidecar.Config{{}}, d.perform)
		},
	}
	cmd.Flags().BoolVar(&serve, "serve", false, "keep running, with the dashboard on sample traffic")
	cmd.Flags().StringVar(&d.http, "http", defaultHTTP, "`address` of the dashboard, with --serve; if the default is taken, a free port")
	cmd.Flags().StringVar(&d.httpToken, "http-token", "", tokenHelp)
	return cmd
}

type demoRun struct {
	printer
	http, httpToken string
	logger          *slog.Logger

	conn     *nats.Conn
	client   *client.Client
	arrivals chan arrival
	report   struct {
		Arrived []arrival  `json:"arrived"`
		Race    raceReport `json:"race"`
	}
}

type arrival struct {
	ID     string  `json:"id"`
	Body   string  `json:"body"`
	LateMS float64 `json:"late_ms"`
}

// run starts a server and a sidecar for each config, and ends them when play returns.
func (d *demoRun) run(ctx context.Context, configs []sidecar.Config, play func(context.Context) error) error {
	store, err := os.MkdirTemp("", "delayer-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(store) }()
	server, err := embedded.Start(embedded.OnLoopback(store), d.logger)
	if err != nil {
		return err
	}
	defer server.Stop()
	if d.conn, err = nats.Connect(server.ClientURL()); err != nil {
		return err
	}
	defer d.conn.Close()
	if d.client, err = client.New(d.conn); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stop()
		for _, config := range configs {
			ready := make(chan struct{})
			config.Logger, config.OnReady = d.logger, func() { close(ready) }
			group.Go(func() error { return sidecar.Run(ctx, d.conn, config) })
			select {
			case <-ready:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return play(ctx)
	})
	return group.Wait()
}

func (d *demoRun) perform(ctx context.Context) error {
	if _, err := d.conn.Subscribe(demoSubject, d.receive); err != nil {
		return err
	}
	d.say("A nats-server and a sidecar are running at %s.", d.conn.ConnectedUrl())
	if err := d.story(ctx); err != nil {
		return err
	}
	return errors.Join(d.race(ctx), show(d.printer, d.report, func(*table) {}))
}

func (d *demoRun) receive(msg *nats.Msg) {
	due, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(header.Due)) // the sidecar wrote it
	d.arrivals <- arrival{ID: msg.Header.Get(header.ID), Body: string(msg.Data), LateMS: time.Since(due).Seconds() * 1000}
}

func (d *demoRun) next(ctx context.Context) (arrival, error) {
	select {
	case a := <-d.arrivals:
		return a, nil
	case <-ctx.Done():
		return arrival{}, fmt.Errorf("waiting for a delivery: %w", ctx.Err())
	}
}

func (d *demoRun) say(format string, args ...any) {
	if !d.asJSON {
		_, _ = fmt.Fprintf(d.out, format+"\n", args...)
	}
}
