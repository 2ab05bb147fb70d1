package main

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

type pubCommand struct {
	flags *pflag.FlagSet

	due        dueFlags
	recurrence api.Recurrence
	retry      retryFlags
	// count stays as text, so that the parser of the headers checks it.
	count    string
	id       string
	tags     []string
	headers  []string
	ifExists string
	maxWait  string
	expires  string
	delivery string
}

func newPub(g *globals) *cobra.Command {
	c := &pubCommand{}
	cmd := &cobra.Command{
		Use:     "pub SUBJECT [BODY]",
		Aliases: []string{"publish"},
		Short:   "Schedule a message",
		Long: `Schedule a message for delivery to SUBJECT. If BODY is -, the body is read from standard
input. This works even while no sidecar is running. With --if-exists keep, --max-wait or
--retry, the result depends on earlier messages, so the command also asks a sidecar for it.`,
		Example: `  delayer pub orders.timeout '{"order":42}' --in 15m --id order-42
  delayer pub reminders.mail hello --at '2027-03-04 09:00' --zone Europe/Paris
  delayer pub reports.build --cron '0 9 * * mon-fri' --zone Europe/Berlin --id daily
  delayer pub webhooks.send '{"order":42}' --id hook-42 --retry 1s..1h --attempt 3`,
		Args: argCount(1, 2),
		RunE: g.connected(c.run),
	}
	flags := cmd.Flags()
	c.flags = flags
	c.due.register(flags)
	c.retry.register(flags)
	flags.StringVar(&c.id, "id", "", "ID of the message within its subject; replaces a pending message with the same ID")
	flags.StringVar(&c.maxWait, "max-wait", "",
		"let replacements put delivery off until at most this long after the first of them; needs --id")
	flags.StringSliceVar(&c.tags, "tag", nil, "tag for the message; can be repeated, for up to 8 tags")
	flags.StringVar(&c.expires, "expires", "", "give up if the message is not sent within this long after its due time")
	flags.StringArrayVarP(&c.headers, "header", "H", nil, "header, as `Name:value`; can be repeated")
	flags.StringVar(&c.recurrence.Jitter, "jitter", "", "add a random delay of up to this long to the due time")
	flags.StringVar(&c.recurrence.Cron, "cron", "",
		"repeat on a schedule in --zone, such as '0 9 * * mon-fri', @daily or '@every 30s'; needs --id")
	flags.StringVar(&c.recurrence.Until, "until", "", "end the series at this time")
	flags.StringVar(&c.count, "count", "", "end the series after this `number` of runs")
	addChoiceFlag(cmd, &c.recurrence.Missed, "missed", "what a series sends for missed runs", "once", "skip", "all")
	addChoiceFlag(cmd, &c.ifExists, "if-exists", "what to do with a pending message that has this ID", "replace", "keep")
	addChoiceFlag(cmd, &c.delivery, "delivery", "what counts as delivered", "auto", "stream", "core", "reply")
	return cmd
}

func (c *pubCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	headers, err := c.toHeaders()
	if err != nil {
		return err
	}
	body := []byte(optionalArg(args, 1))
	if string(body) == "-" {
		// One byte over the limit is enough for the client to refuse the message.
		body, err = io.ReadAll(io.LimitReader(os.Stdin, d.Conn.MaxPayload()+1))
		if err != nil {
			return err
		}
	}
	receipt, err := d.Schedule(ctx, &nats.Msg{Subject: header.Trim(args[0]), Header: headers, Data: body})
	if err != nil {
		return err
	}
	result := newPubResult(receipt, headers)
	if result.needsOutcome() {
		result.confirm(d.Outcome(ctx, receipt))
	}
	return show(p, *result, result.print)
}

// toHeaders returns the headers that the flags stand for.
func (c *pubCommand) toHeaders() (nats.Header, error) {
	headers, err := parseHeaders(c.headers)
	if err != nil {
		return nil, err
	}
	c.due.AddTo(headers)
	c.recurrence.AddTo(headers)
	c.retry.addTo(headers)
	header.AddGiven(headers, header.Count, c.count)
	// An empty --id is passed on too, so that it is refused instead of ignored.
	if c.id != "" || c.flags.Changed("id") {
		headers.Add(header.ID, c.id)
	}
	header.AddGiven(headers, header.Tags, strings.Join(c.tags, ","))
	header.AddGiven(headers, header.IfExists, c.ifExists)
	header.AddGiven(headers, header.MaxWait, c.maxWait)
	header.AddGiven(headers, header.Expires, c.expires)
	header.AddGiven(headers, header.Delivery, c.delivery)
	if !header.IsTimed(headers) {
		return nil, errNoDueTime
	}
	return headers, nil
}
