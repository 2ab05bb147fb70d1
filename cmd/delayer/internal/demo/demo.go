// Package demo shows delayer at work on a temporary server, for "delayer demo". Tour plays a short
// script and ends. Serve keeps the dashboard running on the traffic of a made-up shop. Both use
// delayer through its public API, as any program would.
package demo

import (
	"context"
	"log/slog"
	"os"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/sidecar"
)

// script is what a demo does once its deployment is ready.
type script func(ctx context.Context, conn *nats.Conn, delayer *client.Client) error

// withDeployment starts a server and a sidecar for each config, and plays a script. When the script
// returns, it stops them all and deletes the server's data.
func withDeployment(ctx context.Context, logger *slog.Logger, configs []sidecar.Config, play script) error {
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
	delayer, err := client.New(conn)
	if err != nil {
		return err
	}

	ctx, stopSidecars := context.WithCancel(ctx)
	defer stopSidecars()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stopSidecars()
		for _, config := range configs {
			config.Logger = logger
			if err := startSidecar(ctx, group, conn, config); err != nil {
				return err
			}
		}
		return play(ctx, conn, delayer)
	})
	return group.Wait()
}

// startSidecar runs a sidecar in the group, and waits until the sidecar is ready.
func startSidecar(ctx context.Context, group *errgroup.Group, conn *nats.Conn, config sidecar.Config) error {
	ready := make(chan struct{})
	config.OnReady = func() { close(ready) }
	group.Go(func() error { return sidecar.Run(ctx, conn, config) })
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
