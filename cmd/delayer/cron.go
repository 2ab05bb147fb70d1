package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

func newCron(g *globals) *cobra.Command {
	var request api.CronRequest
	next := &cobra.Command{
		Use:     "next EXPR",
		Short:   "Print the next runs of a cron expression",
		Long:    "Print the next runs of a cron expression, one per line, in its time zone. This needs no server.",
		Example: "  delayer cron next '0 9 * * mon-fri' --zone Europe/Berlin -n 3",
		// An expression that is not quoted arrives as several arguments.
		Args: argCount(1, 7),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Cron = strings.Join(args, " ")
			return showNextRuns(g.printer(cmd), cmd.ErrOrStderr(), request)
		},
	}
	flags := next.Flags()
	flags.StringVar(&request.TimeZone, "zone", "", "IANA time zone of the expression (default UTC)")
	flags.StringVar(&request.From, "from", "", "print the runs after this `time` (default now)")
	flags.IntVarP(&request.Count, "count", "n", api.DefaultRuns, "number of runs to print")
	return newParent("cron", "Preview the runs of a cron expression", next)
}

func showNextRuns(p printer, warnings io.Writer, request api.CronRequest) error {
	reply, err := api.NextRuns(request, time.Now())
	if err != nil {
		return err
	}
	if reply.Warning != "" && !p.asJSON {
		// Standard output has only the times.
		if _, err := fmt.Fprintln(warnings, "warning:", reply.Warning); err != nil {
			return err
		}
	}
	return show(p, reply, func(t *table) {
		for _, run := range reply.Runs {
			t.row(run.Format(time.RFC3339Nano))
		}
	})
}
