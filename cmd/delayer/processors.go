package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

func newProcessors(g *globals) *cobra.Command {
	cmd := parent("processors", "Change the filters and transforms while messages flow",
		newProcessorsApply(g), newProcessorsDiff(g), newProcessorsTest(g), newProcessorsShow(g),
		newProcessorsHistory(g), newProcessorsRollback(g), newProcessorsClear(g))
	cmd.Aliases = []string{"processor"}
	return cmd
}

func completeFile(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return []cobra.Completion{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt
}

// versionArgument is zero if it is left out.
func versionArgument(args []string) (api.VersionRequest, error) {
	if len(args) == 0 {
		return api.VersionRequest{}, nil
	}
	number, err := strconv.ParseUint(strings.TrimLeft(header.Trim(args[0]), "vV"), 10, 64)
	if err != nil || number == 0 {
		return api.VersionRequest{}, fmt.Errorf("version %q: give a number from \"delayer processors history\"", args[0])
	}
	return api.VersionRequest{Version: number}, nil
}

func newProcessorsShow(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "show [VERSION]",
		Short: "Print the file of the newest version, or of another",
		Args:  arguments(0, 1),
		RunE: g.connected(func(ctx context.Context, r *remote, args []string) error {
			request, err := versionArgument(args)
			if err != nil {
				return err
			}
			v, err := ask[api.Version](ctx, r, api.ShowProcessors, "", request)
			if err != nil {
				return err
			}
			if r.asJSON || len(v.Processors) == 0 {
				return show(r.printer, v, func(t *table) { t.linef("# version %d has no processors", v.Version) })
			}
			// Apart from the file, which is then fit to save and apply.
			fmt.Fprintf(os.Stderr, "# version %d\n", v.Version)
			if isTerminal(os.Stdout) {
				v.Text = printableLines(v.Text)
			}
			_, err = fmt.Fprintln(r.out, strings.TrimSuffix(v.Text, "\n"))
			return err
		}),
	}
}

func newProcessorsHistory(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: "List the stored versions",
		Args:  arguments(0, 0),
		RunE: g.connected(func(ctx context.Context, r *remote, _ []string) error {
			history, err := ask[api.HistoryReply](ctx, r, api.ProcessorsHistory, "", struct{}{})
			if err != nil {
				return err
			}
			return show(r.printer, history, func(t *table) {
				if len(history.Versions) == 0 {
					t.row("no version has been applied")
					return
				}
				t.row("VERSION", "STORED", "BY", "FILE", "PROCESSORS")
				for _, v := range history.Versions {
					t.row(strconv.FormatUint(v.Version, 10), moment(v.Time), v.By, v.File, strings.Join(v.Processors, ", "))
				}
			})
		}),
	}
}
