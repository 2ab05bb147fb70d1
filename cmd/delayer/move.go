package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

type moveCommand struct {
	due    dueFlags
	change changeFlags
	jitter string
}

func newMove(g *globals) *cobra.Command {
	c := &moveCommand{}
	cmd := &cobra.Command{
		Use:   "move (SUBJECT ID | PATTERN)",
		Short: "Change the due time of one message, or many",
		Long: `Give a pending message a new due time. With --in 0s, it is sent now. For a series, this
moves only the next run.

With a pattern, a tag or a range of due times, the command counts the messages and asks before it
moves them.` + exitStatusHelp,
		Example: `  delayer move orders.timeout order-42 --in 1h
  delayer move 'mail.>' --due-before 1h --in 2h --jitter 30m`,
		Args: c.change.checkArgs,
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	c.due.register(flags)
	c.change.register(flags, "move the messages with this tag")
	flags.StringVar(&c.jitter, "jitter", "", "spread many messages over this long after the new due time")
	return cmd
}

func (c *moveCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	due, err := c.due.forClient()
	if err != nil {
		return err
	}
	if len(args) < 2 {
		return c.moveMatching(ctx, d, p, optionalArg(args, 0))
	}
	target, err := d.ParseTarget(args[0])
	if err != nil {
		return err
	}
	if c.jitter != "" {
		return errors.New("--jitter spreads out many messages; leave it out when you move a single message")
	}
	d.LeaveDenialsToClient()
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	result, err := d.Client.Move(ctx, target, args[1], due)
	if err != nil {
		return err
	}
	return showResult(p, result, target, args[1])
}

func (c *moveCommand) moveMatching(ctx context.Context, d *remote.Deployment, p printer, pattern string) error {
	selection, err := c.change.selection.resolve(pattern, c.due.TimeZone)
	if err != nil {
		return err
	}
	job := bulkJob{
		deployment: d,
		change:     d.MoveMatching(api.MoveMatchingRequest{Selection: selection, When: c.due.When, Jitter: c.jitter}),
		preview:    &selection,
		verb:       "move",
		pastVerb:   api.Moved,
		noun:       "message",
	}
	return job.run(ctx, p, c.change.confirmation)
}
