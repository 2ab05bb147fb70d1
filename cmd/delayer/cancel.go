package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const exitStatusHelp = "\n\nThe exit status is 0 on success, and 3 for too_late or not_found."

type cancelCommand struct {
	change changeFlags
	zone   string
	hold   time.Duration
}

func newCancel(g *globals) *cobra.Command {
	c := &cancelCommand{}
	cmd := &cobra.Command{
		Use:   "cancel (SUBJECT ID | --tag TAG [SUBJECT] | PATTERN)",
		Short: "Cancel one message, or many",
		Long: `Cancel a message, or all messages that have a tag. The answer "cancelled" means that the
message will never be delivered. A cancel on one subject is stored even if no sidecar answers.

The ID of a series ends the series, and ID@TIME skips one run. With a pattern or a range of due
times, the command counts the messages and asks before it cancels them.` + exitStatusHelp,
		Example: `  delayer cancel orders.timeout order-42
  delayer cancel --tag customer-7
  delayer cancel 'mail.>' --due-before 2h --dry-run`,
		Args: c.change.checkArgs,
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	c.change.register(flags, "cancel the messages with this tag, on SUBJECT or else on every subject")
	flags.StringVar(&c.zone, "zone", "", zoneHelp)
	flags.Var(newDurationFlag(&c.hold, 0), "hold", "for this long, also cancel matching messages as they are scheduled")
	return cmd
}

func (c *cancelCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	if c.change.isBulk(args) {
		return c.cancelMatching(ctx, d, p, optionalArg(args, 0))
	}
	// A cancel by tag needs no subject.
	target := ""
	if len(args) > 0 {
		var err error
		target, err = d.ParseTarget(args[0])
		if err != nil {
			return err
		}
		d.LeaveDenialsToClient()
	}
	var options []client.CancelOption
	if c.hold > 0 {
		options = append(options, client.Hold(c.hold))
	}

	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	if tag := c.change.selection.Tag; tag != "" {
		result, err := d.Client.CancelTag(ctx, target, tag, options...)
		if target == "" && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrNoResponders)) {
			return fmt.Errorf(`%w; a cancel on all subjects needs a sidecar, so it may not be stored, `+
				`but "delayer block --tag" works without one`, err)
		}
		if err != nil {
			return err
		}
		return showTagResult(p, result, tag)
	}
	result, err := d.Client.Cancel(ctx, target, args[1], options...)
	if err != nil {
		return err
	}
	return showResult(p, result, target, args[1])
}

func (c *cancelCommand) cancelMatching(ctx context.Context, d *remote.Deployment, p printer, pattern string) error {
	if c.hold > 0 {
		return errors.New("--hold works with an ID or a tag, but not with a pattern or a range of due times; " +
			"use a pause or a block for those")
	}
	selection, err := c.change.selection.resolve(pattern, c.zone)
	if err != nil {
		return err
	}
	job := bulkJob{
		deployment: d,
		change:     d.CancelMatching(api.CancelMatchingRequest{Selection: selection}),
		preview:    &selection,
		verb:       "cancel",
		pastVerb:   api.Cancelled,
		noun:       "message",
	}
	return job.run(ctx, p, c.change.confirmation)
}

// showTagResult prints the result of a cancel by tag. It returns errNotDone unless all went well.
func showTagResult(p printer, result client.TagResult, tag string) error {
	err := show(p, result, func(t *table) {
		switch result.Result {
		case client.NotFound:
			t.linef("not_found: no pending message has the tag %s", tag)
		case client.TooLate:
			t.linef("too_late for %s; cancelled %d", display.Count(result.TooLate, "message"), result.Cancelled)
		default:
			t.linef("cancelled %s", display.Count(result.Cancelled, "message"))
		}
	})
	if err == nil && result.Result != client.Cancelled {
		return errNotDone
	}
	return err
}

// showResult prints the result of cancelling or moving one message. It returns errNotDone for
// too_late and not_found.
func showResult(p printer, result client.Result, target, id string) error {
	err := show(p, api.Reply{Result: string(result)}, func(t *table) {
		switch result {
		case client.TooLate:
			t.linef("too_late: %s on %s has been sent, or is being sent", id, target)
		case client.NotFound:
			t.linef("not_found: %s on %s is not pending", id, target)
		default:
			t.linef("%s %s on %s", result, id, target)
		}
	})
	if err == nil && (result == client.TooLate || result == client.NotFound) {
		return errNotDone
	}
	return err
}
