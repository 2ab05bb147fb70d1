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
	"github.com/nats-delayer/delayer/internal/embedded"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/sidecar"
)

const demoTimeout = time.Minute

func newDemo(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Show delayer at work on a server of its own, then exit",
		Args:  arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := context.WithTimeout(cmd.Context(), demoTimeout)
			defer stop()
			d := &demo{printer: printer{out: cmd.OutOrStdout(), asJSON: g.json}, arrivals: make(chan arrival, 2*raceSize)}
			return d.run(ctx, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError})))
		},
	}
}

type demo struct {
	printer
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

func (d *demo) run(ctx context.Context, logger *slog.Logger) error {
	store, err := os.MkdirTemp("", "delayer-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(store) }()
	server, err := embedded.Start(embedded.OnLoopback(store), logger)
	if err != nil {
		return err
	}
	defer server.Stop()
	conn, err := nats.Connect(server.ClientURL())
	if err != nil {
		return err
	}
	defer conn.Close()
	if d.client, err = client.New(conn); err != nil {
		return err
	}
	if _, err := conn.Subscribe(demoSubject, d.receive); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	ready := make(chan struct{})
	group.Go(func() error {
		return sidecar.Run(ctx, conn, sidecar.Config{Logger: logger, OnReady: func() { close(ready) }})
	})
	group.Go(func() error {
		defer stop()
		select {
		case <-ready:
		case <-ctx.Done():
			return ctx.Err()
		}
		d.say("A nats-server and a sidecar are running at %s.", server.ClientURL())
		if err := d.story(ctx); err != nil {
			return err
		}
		return errors.Join(d.race(ctx), show(d.printer, d.report, func(*table) {}))
	})
	return group.Wait()
}

func (d *demo) receive(msg *nats.Msg) {
	due, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(header.Due)) // the sidecar wrote it
	d.arrivals <- arrival{ID: msg.Header.Get(header.ID), Body: string(msg.Data), LateMS: time.Since(due).Seconds() * 1000}
}

func (d *demo) next(ctx context.Context) (arrival, error) {
	select {
	case a := <-d.arrivals:
		return a, nil
	case <-ctx.Done():
		return arrival{}, fmt.Errorf("waiting for a delivery: %w", ctx.Err())
	}
}

func (d *demo) say(format string, args ...any) {
	if !d.asJSON {
		_, _ = fmt.Fprintf(d.out, format+"\n", args...)
	}
}
