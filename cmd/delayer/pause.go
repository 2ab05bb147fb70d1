package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func newPause(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "pause PATTERN",
		Short: "Hold back the subjects that a pattern covers",
		Long: `Hold back the subjects that a pattern covers, on every instance and through restarts.
Once it has returned, nothing more leaves. Scheduling and cancelling go on.`,
		Example: "  delayer pause 'mail.>'",
		Args:    arguments(1, 1),
		RunE:    g.connected(brake(api.Pause)),
	}
}

func newResume(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "resume PATTERN",
		Short: "Undo the pause of a pattern",
		Long: `Undo the pause of a pattern, written as it was paused. What came due meanwhile leaves
in order. The exit status is 3 if that pattern was not paused.`,
		Example: "  delayer resume 'mail.>'",
		Args:    arguments(1, 1),
		RunE:    g.connected(brake(api.Resume)),
	}
}

func brake(verb string) func(context.Context, *remote, []string) error {
	return func(ctx context.Context, r *remote, args []string) error {
		pattern := header.Trim(args[0])
		reply, err := ask[api.PauseReply](ctx, r, verb, "", api.PauseRequest{Subject: pattern})
		if err != nil {
			return err
		}
		err = show(r.printer, reply, func(t *table) {
			if reply.Result == api.NotFound {
				t.linef("not_found: %s is not among the patterns that are paused", pattern)
			} else {
				t.linef("%s %s", reply.Result, pattern)
			}
			for _, other := range reply.Paused {
				if verb == api.Resume && names.Overlap(other.Subject, pattern) {
					t.linef("what %s covers of it stays paused", other.Subject)
				}
			}
			printPaused(t, reply.Paused)
		})
		if err == nil && reply.Result == api.NotFound {
			return errNotDone
		}
		return err
	}
}

func printPaused(t *table, paused []api.Paused) {
	if len(paused) == 0 {
		return
	}
	t.row()
	t.row("PAUSED", "SINCE")
	for _, p := range paused {
		if since := moment(p.Since); p.Partial {
			t.row(p.Subject, since+", but only in some partitions; pause or resume it again")
		} else {
			t.row(p.Subject, since)
		}
	}
}
