package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const exitHelp = "\nThe exit status is 0 if it worked, and 3 for too_late or not_found."

func newCancel(g *globals) *cobra.Command {
	var change changeFlags
	var hold time.Duration
	var zone string
	cmd := &cobra.Command{
		Use:   "cancel (SUBJECT ID | --tag TAG [SUBJECT] | PATTERN)",
		Short: "Take a message back, or many",
		Long: `Take a message back, or all that have a tag. "cancelled" means that it is never delivered.
The ID of a series ends it, and ID@TIME skips one run. With a pattern or a due range,
it counts the messages and asks first.` + exitHelp,
		Example: `  delayer cancel orders.timeout order-42
  delayer cancel --tag customer-7
  delayer cancel 'mail.>' --due-before 2h --dry-run`,
		Args: change.arguments,
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) (err error) {
		if change.isBulk(args) && hold > 0 {
			return errors.New("--hold goes with an ID or a tag, and not with a pattern or a due range; use a pause or a block for those")
		} else if change.isBulk(args) {
			selected, err := change.resolve(argument(args, 0), zone)
			if err != nil {
				return err
			}
			return r.bulk(ctx, change.bulkFlags, bulkJob{"cancel", api.Cancelled, "message", &selected, func(ctx context.Context, batch api.Batch) (api.BulkReply, error) {
				return ask[api.BulkReply](ctx, r, api.CancelMatching, "", api.CancelMatchingRequest{Selection: selected, Batch: batch})
			}})
		}
		ctx, stop := r.bounded(ctx)
		defer stop()
		var options []client.CancelOption
		if hold > 0 {
			options = append(options, client.Hold(hold))
		}
		target := ""
		if len(args) > 0 {
			if target, err = r.target(args[0]); err != nil {
				return err
			}
		}
		if change.Tag != "" {
			return r.cancelTag(ctx, target, change.Tag, options)
		}
		result, err := r.client.Cancel(ctx, target, args[1], options...)
		if err != nil {
			return err
		}
		return r.showResult(api.Reply{Result: string(result)}, target, args[1])
	})
	change.register(cmd.Flags(), "cancel the messages with this tag, on SUBJECT or else on every subject")
	cmd.Flags().StringVar(&zone, "zone", "", zoneHelp)
	cmd.Flags().Var(newSpan(&hold, 0), "hold", "also cancel matches that are scheduled within this long")
	return cmd
}

func (r *remote) cancelTag(ctx context.Context, target, tag string, options []client.CancelOption) error {
	result, err := r.client.CancelTag(ctx, target, tag, options...)
	if err == nil {
		err = show(r.printer, result, func(t *table) {
			switch result.Result {
			case client.NotFound:
				t.linef("not_found: no pending message has the tag %s", tag)
			case client.TooLate:
				t.linef("too_late for %s; cancelled %d", plural(result.TooLate, "message"), result.Cancelled)
			default:
				t.linef("cancelled %s", plural(result.Cancelled, "message"))
			}
		})
	}
	if err == nil && result.Result != client.Cancelled {
		return errNotDone
	}
	return err
}

func (r *remote) showResult(reply api.Reply, target, id string) error {
	what := fmt.Sprintf("%s on %s", id, target)
	text, failed := map[string]string{
		api.TooLate:  "too_late: " + what + " has left, or is on its way",
		api.NotFound: "not_found: " + what + " is not pending",
	}[reply.Result]
	if !failed {
		text = reply.Result + " " + what
	}
	if err := show(r.printer, reply, func(t *table) { t.row(text) }); err != nil || !failed {
		return err
	}
	return errNotDone
}
