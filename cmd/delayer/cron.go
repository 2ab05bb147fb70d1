package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

func newCron(g *globals) *cobra.Command {
	var request api.CronRequest
	next := &cobra.Command{
		Use:     "next EXPR",
		Short:   "Print the next runs of an expression, one to a line",
		Long:    "Print the next runs of an expression, in its zone's time. It needs no server.",
		Example: "  delayer cron next '0 9 * * mon-fri' --zone Europe/Berlin -n 3",
		Args:    arguments(1, 6),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Cron = strings.Join(args, " ")
			reply, err := api.NextRuns(request, time.Now())
			if err != nil {
				return err
			}
			return show(printer{out: cmd.OutOrStdout(), asJSON: g.json}, reply, func(t *table) {
				for _, run := range reply.Runs {
					t.row(run.Format(time.RFC3339Nano))
				}
			})
		},
	}
	next.Flags().StringVar(&request.TimeZone, "zone", "", "IANA time zone whose clocks it goes by (default UTC)")
	next.Flags().StringVar(&request.From, "from", "", "`time` after which to begin (default now)")
	next.Flags().IntVarP(&request.Count, "count", "n", api.DefaultRuns, "how many to print")
	return parent("cron", "Preview a recurrence", next)
}
