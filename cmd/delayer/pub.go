package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func parseHeaders(pairs []string) (nats.Header, error) {
	h := nats.Header{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, ":")
		if name = header.Trim(name); !found || name == "" {
			return nil, fmt.Errorf("--header %s: write it as Name:value", problem.Quote(pair))
		}
		h.Add(name, strings.TrimSpace(value))
	}
	return h, nil
}

func newPub(g *globals) *cobra.Command {
	var when whenFlags
	var id, ifExists, expires, delivery string
	var tags, headers []string
	var recurrence api.Recurrence
	var count string
	cmd := &cobra.Command{
		Use:     "pub SUBJECT [BODY]",
		Aliases: []string{"publish"},
		Short:   "Schedule a message",
		Long:    "Schedule a message for SUBJECT. A BODY of - is read from standard input.\nIt works while no sidecar is running.",
		Example: `  delayer pub orders.timeout '{"order":42}' --in 15m --id order-42
  delayer pub reminders.mail hello --at '2027-03-04 09:00' --zone Europe/Paris
  delayer pub reports.build --cron '0 9 * * mon-fri' --zone Europe/Berlin --id daily`,
		Args: arguments(1, 2),
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		h, err := parseHeaders(headers)
		if err != nil {
			return err
		}
		when.AddTo(h)
		recurrence.AddTo(h)
		header.AddGiven(h, header.Count, count)
		if id != "" || cmd.Flags().Changed("id") {
			h.Add(header.ID, id)
		}
		header.AddGiven(h, header.Tags, strings.Join(tags, ","))
		header.AddGiven(h, header.IfExists, ifExists)
		header.AddGiven(h, header.Expires, expires)
		header.AddGiven(h, header.Delivery, delivery)
		if !header.IsTimed(h) {
			return errNoDueTime
		}
		body := []byte(argument(args, 1))
		if string(body) == "-" {
			// One byte over is enough to have it refused.
			if body, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), r.conn.MaxPayload()+1)); err != nil {
				return err
			}
		}
		return r.pub(ctx, &nats.Msg{Subject: header.Trim(args[0]), Header: h, Data: body})
	})
	flags := cmd.Flags()
	when.register(flags)
	flags.StringVar(&id, "id", "", "name within the subject; replaces a pending message of that name")
	flags.StringSliceVar(&tags, "tag", nil, "tag; repeat it for up to 8")
	flags.StringVar(&expires, "expires", "", "give up if it cannot leave within this long after the due time")
	flags.StringArrayVarP(&headers, "header", "H", nil, "header, as Name:value; may repeat")
	flags.StringVar(&recurrence.Jitter, "jitter", "", "add up to this long to the due time")
	flags.StringVar(&recurrence.Cron, "cron", "", "recur, as in '0 9 * * mon-fri', @daily or '@every 30s', by the clocks of --zone; needs --id")
	flags.StringVar(&recurrence.Until, "until", "", "time after which a series has no run")
	flags.StringVar(&count, "count", "", "`number` of runs that a series has")
	addChoice(cmd, &recurrence.Missed, "missed", "what a series sends for the runs that it missed", "once", "skip", "all")
	addChoice(cmd, &ifExists, "if-exists", "what to do with a pending message of the same ID", "replace", "keep")
	addChoice(cmd, &delivery, "delivery", "what counts as delivered", "auto", "stream", "core")
	return cmd
}

func (r *remote) pub(ctx context.Context, msg *nats.Msg) error {
	if err := r.checkAllowed(ctx, msg.Subject); err != nil {
		return err
	}
	ctx, stop := r.bounded(ctx)
	defer stop()
	receipt, err := r.client.ScheduleMsg(ctx, msg)
	if err != nil {
		return err
	}
	return show(r.printer, receipt, func(t *table) {
		if receipt.Duplicate {
			t.linef("not scheduled again: message #%d had the same %s", receipt.Seq, header.MsgID)
			return
		}
		command, _ := header.Parse(msg.Header, true, time.Now()) // the client has checked it
		due := moment(command.Due)
		if command.Jitter > 0 {
			due += ", or up to " + brief(command.Jitter) + " later"
		}
		if command.Recurrence != nil {
			t.linef("scheduled the series %s on %s; its first run is %s", receipt.ID, receipt.Subject, due)
		} else {
			t.linef("scheduled %s on %s for %s", receipt.ID, receipt.Subject, due)
		}
	})
}

// checkAllowed asks a sidecar for its --allow-targets. If none tells, the log is the judge.
func (r *remote) checkAllowed(ctx context.Context, target string) error {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	if settings, err := ask[api.SettingsReply](ctx, r, api.Settings, "", struct{}{}); err == nil {
		if refusal := r.names.CheckAllowed(target, settings.AllowTargets); refusal != nil {
			return refusal
		}
	}
	return nil
}
