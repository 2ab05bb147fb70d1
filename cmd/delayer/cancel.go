package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
)

const exitHelp = "\nThe exit status is 0 if it worked, and 3 for too_late or not_found."

func newCancel(g *globals) *cobra.Command {
	var tag string
	var hold time.Duration
	cmd := &cobra.Command{
		Use:   "cancel (SUBJECT ID | --tag TAG [SUBJECT])",
		Short: "Take a message back",
		Long:  "Take a message back, or all that have a tag. \"cancelled\" means that it is never delivered." + exitHelp,
		Example: `  delayer cancel orders.timeout order-42
  delayer cancel --tag customer-7`,
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := readEnvironment(cmd); err != nil || tag == "" {
			return errors.Join(err, arguments(2, 2)(cmd, args))
		}
		return arguments(0, 1)(cmd, args)
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) (err error) {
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
		if tag != "" {
			return r.cancelTag(ctx, target, tag, options)
		}
		result, err := r.client.Cancel(ctx, target, args[1], options...)
		if err != nil {
			return err
		}
		return r.showResult(api.Reply{Result: string(result)}, target, args[1])
	})
	cmd.Flags().StringVar(&tag, "tag", "", "cancel the messages with this tag, on SUBJECT or else on every subject")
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

func newMove(g *globals) *cobra.Command {
	var when whenFlags
	cmd := &cobra.Command{
		Use:     "move SUBJECT ID",
		Short:   "Give a message a new due time",
		Long:    "Give a pending message a new due time. --in 0s sends it now." + exitHelp,
		Example: "  delayer move orders.timeout order-42 --in 1h",
		Args:    arguments(2, 2),
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		target, err := r.target(args[0])
		if err != nil {
			return err
		}
		to, err := when.resolve()
		if err != nil {
			return err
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
	return cmd
}

func (w *whenFlags) resolve() (client.When, error) {
	if !w.given() {
		return client.When{}, errNoDueTime
	}
	h, now := nats.Header{}, time.Now()
	w.AddTo(h)
	switch command, refusal := header.Parse(h, false, now); {
	case refusal != nil:
		return client.When{}, refusal
	case w.In != "":
		return client.In(command.Due.Sub(now)), nil
	default:
		return client.At(command.Due), nil
	}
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
