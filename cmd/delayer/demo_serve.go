package main

import (
	"context"
	"errors"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/demo"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/sidecar"
)

// serve runs two sidecars, so that the dashboard has instances to show.
func (d *demoRun) serve(ctx context.Context, addressGiven bool) error {
	listener, err := listenHTTP(ctx, d.http)
	if err != nil && !addressGiven {
		listener, err = listenHTTP(ctx, "127.0.0.1:0")
	}
	if err != nil {
		return err
	}
	if listener == nil {
		return errors.New("--serve is for the dashboard, so --http cannot be off; give it an address")
	}
	defer func() { _ = listener.Close() }()
	if httpguard.Shut(listener.Addr(), d.httpToken) {
		return errors.New("--http is not loopback, so the dashboard needs a token; add --http-token")
	}
	config := sidecar.Config{RetryFor: demo.RetryFor}
	first := config
	first.HTTP, first.HTTPToken = listener, d.httpToken
	err = d.run(ctx, []sidecar.Config{first, config}, func(ctx context.Context) error {
		return demo.Run(ctx, d.conn, d.client, func() error {
			addresses := struct {
				Dashboard string `json:"dashboard"`
				Server    string `json:"server"`
			}{"http://" + listener.Addr().String(), d.conn.ConnectedUrl()}
			return show(d.printer, addresses, func(t *table) {
				t.field("Dashboard", addresses.Dashboard)
				t.field("nats-server", addresses.Server)
				t.row()
				t.linef("A made-up shop is scheduling and cancelling messages. Add one of your own:")
				t.linef("  delayer -s %s pub orders.timeout hello --in 5m --id mine", addresses.Server)
				t.linef("Ctrl-C stops it, and nothing is kept.")
			})
		})
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
