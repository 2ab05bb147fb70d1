package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func newPause(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "pause PATTERN",
		Short: "Pause deliveries to the subjects that match a pattern",
		Long: `Pause deliveries to the subjects that match a pattern. The pause applies on every
instance, and lasts through restarts. Once the command has returned, no more of those messages are
sent. Scheduling and cancelling still work.`,
		Example: "  delayer pause 'mail.>'",
		Args:    argCount(1, 1),
		RunE:    g.connected(pauseCommand{verb: api.Pause}.run),
	}
}

func newResume(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "resume PATTERN",
		Short: "Resume deliveries after a pause",
		Long: `Resume deliveries after a pause. Write the pattern exactly as it was paused. The messages
that came due during the pause are delivered in order.

The exit status is 3 if that pattern was not paused.`,
		Example: "  delayer resume 'mail.>'",
		Args:    argCount(1, 1),
		RunE:    g.connected(pauseCommand{verb: api.Resume}.run),
	}
}

// pauseCommand is "pause" or "resume", which differ only in the verb of their request.
type pauseCommand struct{ verb string }

func (c pauseCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	pattern := header.Trim(args[0])
	reply, err := remote.Ask[api.PauseReply](ctx, d, c.verb, "", api.PauseRequest{Subject: pattern})
	if err != nil {
		return err
	}
	err = show(p, reply, func(t *table) {
		if reply.Result == api.NotFound {
			t.linef("not_found: %s is not among the patterns that are paused", pattern)
		} else {
			t.linef("%s %s", reply.Result, pattern)
		}
		for _, other := range reply.Paused {
			if c.verb == api.Resume && names.Overlap(other.Subject, pattern) {
				t.linef("any subject that also matches %s stays paused", other.Subject)
			}
		}
		printPaused(t, reply.Paused)
	})
	if err == nil && reply.Result == api.NotFound {
		return errNotDone
	}
	return err
}

func printPaused(t *table, pauses []api.Paused) {
	if len(pauses) == 0 {
		return
	}
	t.row()
	t.row("PAUSED", "SINCE")
	for _, pause := range pauses {
		since := display.Time(pause.Since)
		if pause.Partial {
			since += ", but only in some partitions; pause or resume it again"
		}
		t.row(pause.Subject, since)
	}
}
