package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

func newMove(g *globals) *cobra.Command {
	var when whenFlags
	var change changeFlags
	var jitter string
	cmd := &cobra.Command{
		Use:   "move (SUBJECT ID | PATTERN)",
		Short: "Give a message a new due time, or many",
		Long: `Give a pending message a new due time. --in 0s sends it now. Of a series it moves the
next run. With a pattern, a tag or a due range, it counts the messages and asks first.` + exitHelp,
		Example: "  delayer move orders.timeout order-42 --in 1h\n  delayer move 'mail.>' --due-before 1h --in 2h --jitter 30m",
		Args:    change.arguments,
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		to, err := when.resolve()
		if err != nil {
			return err
		}
		if len(args) < 2 {
			selected, err := change.resolve(argument(args, 0), when.TimeZone)
			if err != nil {
				return err
			}
			return r.bulk(ctx, change.bulkFlags, bulkJob{"move", api.Moved, "message", &selected, func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
				return ask[api.BulkReply](ctx, r, api.MoveMatching, "", api.MoveMatchingRequest{Selection: selected, When: when.When, Jitter: jitter, Batch: batch})
			}})
		}
		target, err := r.target(args[0])
		if err != nil {
			return err
		}
		if jitter != "" {
			return errors.New("--jitter spreads many messages out; leave it out for one")
		}
		ctx, stop := r.bounded(ctx)
		defer stop()
		result, err := r.client.Move(ctx, target, args[1], to)
		if err != nil {
			return err
		}
		return r.showResult(api.Reply{Result: string(result)}, target, args[1])
	})
	when.register(cmd.Flags())
	change.register(cmd.Flags(), "move the messages with this tag")
	cmd.Flags().StringVar(&jitter, "jitter", "", "spread many messages over this long after the due time")
	return cmd
}
