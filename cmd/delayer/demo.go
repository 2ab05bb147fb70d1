package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/demo"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/serve"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
)

type demoCommand struct {
	globals   *globals
	serve     bool
	http      string
	httpToken string
}

func newDemo(g *globals) *cobra.Command {
	c := &demoCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show delayer at work on a temporary server",
		Long: `Show delayer at work on a temporary server, then exit. With --serve, run the dashboard on
sample traffic until you stop it. The demo leaves no data behind.`,
		Args: argCount(0, 0),
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.serve, "serve", false, "keep running, with the dashboard on sample traffic")
	flags.StringVar(&c.http, "http", defaultHTTP,
		"`address` of the dashboard, with --serve; if the default is in use, a free port is picked")
	flags.StringVar(&c.httpToken, "http-token", "", httpTokenHelp)
	return cmd
}

func (c *demoCommand) run(cmd *cobra.Command, _ []string) error {
	p := c.globals.printer(cmd)
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	if !c.serve {
		return runTour(cmd.Context(), p, logger)
	}

	listener, err := c.listen(cmd)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	if httpguard.RefusesAll(listener.Addr(), c.httpToken) {
		return errors.New("--http is not loopback, so the dashboard needs a token; add --http-token")
	}
	dashboardURL := "http://" + listener.Addr().String()
	return demo.Serve(cmd.Context(), demo.ServeConfig{
		HTTP:      listener,
		HTTPToken: c.httpToken,
		Logger:    logger,
		OnReady:   func(serverURL string) error { return showDemoURLs(p, dashboardURL, serverURL) },
	})
}

// listen listens on --http. Unless the command line gave that address, it falls back to a free port.
func (c *demoCommand) listen(cmd *cobra.Command) (net.Listener, error) {
	listener, err := serve.ListenHTTP(cmd.Context(), c.http)
	if err != nil && !cmd.Flags().Changed("http") {
		return serve.ListenHTTP(cmd.Context(), "127.0.0.1:0")
	}
	if err == nil && listener == nil {
		return nil, errors.New("--serve runs the dashboard, so --http cannot be off; give it an address")
	}
	return listener, err
}

func runTour(ctx context.Context, p printer, logger *slog.Logger) error {
	narration := p.out
	if p.asJSON {
		narration = io.Discard
	}
	report, err := demo.Tour(ctx, narration, logger)
	if report == nil {
		return err
	}
	result := struct {
		Arrived []demo.Arrival  `json:"arrived"`
		Race    demo.RaceReport `json:"race"`
	}{Arrived: report.Arrived, Race: report.Race}
	// People have already read all of this in the narration.
	return errors.Join(err, show(p, result, func(*table) {}))
}

func showDemoURLs(p printer, dashboardURL, serverURL string) error {
	urls := struct {
		Dashboard string `json:"dashboard"`
		Server    string `json:"server"`
	}{Dashboard: dashboardURL, Server: serverURL}
	return show(p, urls, func(t *table) {
		t.field("Dashboard", dashboardURL)
		t.field("nats-server", serverURL)
		t.row()
		t.row("A made-up shop is scheduling and cancelling messages. Add one of your own:")
		t.linef("  delayer -s %s pub orders.timeout hello --in 5m --id mine", serverURL)
		t.row("Ctrl-C stops the demo and deletes its data.")
	})
}
