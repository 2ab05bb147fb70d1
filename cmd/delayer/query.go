package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

func newGet(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "get SUBJECT ID",
		Short:   "Show a message's state, its due time and what blocks it",
		Example: "  delayer get orders.timeout order-42",
		Args:    argCount(2, 2),
		RunE:    g.connected(runGet),
	}
}

func runGet(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	target, err := d.ParseTarget(args[0])
	if err != nil {
		return err
	}
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	message, err := d.Client.Get(ctx, target, args[1])
	if err != nil {
		return err
	}
	return show(p, message, func(t *table) { printMessage(t, &message) })
}

func printMessage(t *table, message *client.Message) {
	t.field("Subject", message.Subject)
	t.field("ID", message.ID)
	t.field("State", string(message.State))
	t.field("Blocked by", message.BlockedBy)
	t.field("Due", display.Time(message.Due))
	if message.Attempt > 0 {
		t.field("Attempt", strconv.Itoa(message.Attempt))
	}
	if !message.FirstDue.IsZero() {
		t.field("First due", display.Time(message.FirstDue))
	}
	if message.MaxWait != "" {
		t.field("Max wait", message.MaxWait)
		t.field("Waiting since", display.Time(message.WaitingSince))
	}
	if kept := message.Kept; kept != nil {
		t.field("Gave way to", "#"+strconv.FormatUint(kept.Seq, 10))
	}
	if series := message.Series; series != nil {
		t.field("Recurs", recurrenceText(series.Cron, series.TimeZone))
		t.field("Warning", series.Warning)
		t.field("Next ID", series.NextID)
		t.field("Missed", string(series.Missed))
		if !series.Until.IsZero() {
			t.field("Until", display.Time(series.Until))
		}
		if series.Left > 0 {
			t.field("Runs left", strconv.Itoa(series.Left))
		}
	}
	t.field("Tags", strings.Join(message.Tags, ", "))
	t.field("Sequence", strconv.FormatUint(message.Seq, 10))
	t.field("Error", message.Error)
}

func recurrenceText(cron, zone string) string { return strings.TrimSpace(cron + " " + zone) }

type lsCommand struct {
	selection selectionFlags
	zone      string
	after     string
	limit     int
}

func newLs(g *globals) *cobra.Command {
	c := &lsCommand{}
	cmd := &cobra.Command{
		Use:     "ls [PATTERN]",
		Aliases: []string{"list"},
		Short:   "List the pending messages, by due time",
		Example: "  delayer ls 'orders.>' --tag customer-7",
		Args:    argCount(0, 1),
		RunE:    g.connected(c.run),
	}
	flags := cmd.Flags()
	c.selection.register(flags, "only messages with this tag")
	flags.StringVar(&c.zone, "zone", "", zoneHelp)
	flags.StringVar(&c.after, "after", "", "continue where an earlier listing ended")
	flags.IntVarP(&c.limit, "limit", "n", api.DefaultPage, "maximum number of messages to list")
	return cmd
}

func (c *lsCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	selection, err := c.selection.resolve(optionalArg(args, 0), c.zone)
	if err != nil {
		return err
	}
	if err := checkLimit(c.limit); err != nil {
		return err
	}
	list, err := d.List(ctx, api.ListRequest{Selection: selection, After: c.after}, c.limit)
	if err != nil {
		return err
	}
	return show(p, list, func(t *table) {
		if len(list.Messages) == 0 {
			t.row("nothing is pending")
			return
		}
		printMessages(t, list.Messages)
		if list.Next != "" {
			t.linef("there are more: raise --limit, or continue with --after %s", list.Next)
		}
	})
}

// printMessages prints a table of messages. It has the column RECURS only if there is a series.
func printMessages(t *table, messages []api.Message) {
	hasSeries := slices.ContainsFunc(messages, func(m api.Message) bool { return m.Series != nil })
	headings := []string{"DUE", "SUBJECT", "ID", "STATE", "TAGS"}
	if hasSeries {
		headings = append(headings, "RECURS")
	}
	t.row(headings...)
	for _, m := range messages {
		recurs := ""
		if m.Series != nil {
			recurs = recurrenceText(m.Series.Cron, m.Series.TimeZone)
		} else if hasSeries {
			recurs = "no"
		}
		t.row(display.Time(m.Due), m.Subject, m.ID, m.State, strings.Join(m.Tags, ","), recurs)
	}
}
