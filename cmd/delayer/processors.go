package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

func newProcessors(g *globals) *cobra.Command {
	cmd := newParent("processors", "Change the filters and transforms without a restart",
		newProcessorsApply(g),
		newProcessorsDiff(g),
		newProcessorsTest(g),
		newProcessorsShow(g),
		newProcessorsHistory(g),
		newProcessorsRollback(g),
		newProcessorsClear(g),
	)
	cmd.Aliases = []string{"processor"}
	return cmd
}

// completeConfigFile has the shell offer YAML and JSON files for the first argument.
func completeConfigFile(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return []cobra.Completion{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt
}

// parseVersion parses an optional VERSION argument, such as "3" or "v3". It returns zero for none.
func parseVersion(args []string) (uint64, error) {
	if len(args) == 0 {
		return 0, nil
	}
	number, err := header.ParseWhole(strings.TrimLeft(header.Trim(args[0]), "vV"))
	if err != nil || number < 1 {
		return 0, fmt.Errorf(`version %q: give a number from "delayer processors history"`, args[0])
	}
	return uint64(number), nil
}

func newProcessorsShow(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "show [VERSION]",
		Short: "Print the file of a version, by default the newest",
		Args:  argCount(0, 1),
		RunE:  g.connected(runProcessorsShow),
	}
}

func runProcessorsShow(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	number, err := parseVersion(args)
	if err != nil {
		return err
	}
	stored, err := d.Processors(ctx, number)
	if err != nil {
		return err
	}
	if p.asJSON || len(stored.Processors) == 0 {
		return show(p, stored, func(t *table) { t.linef("# version %d has no processors", stored.Version) })
	}
	// The number goes to standard error, so that standard output is the file itself, ready to apply.
	fmt.Fprintf(os.Stderr, "# version %d\n", stored.Version)
	text := stored.Text
	if isTerminal(os.Stdout) {
		text = display.EscapeLines(text)
	}
	_, err = fmt.Fprintln(p.out, strings.TrimSuffix(text, "\n"))
	return err
}

func newProcessorsHistory(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: "List the stored versions",
		Args:  argCount(0, 0),
		RunE:  g.connected(runProcessorsHistory),
	}
}

func runProcessorsHistory(ctx context.Context, d *remote.Deployment, p printer, _ []string) error {
	history, err := remote.Ask[api.HistoryReply](ctx, d, api.ProcessorsHistory, "", struct{}{})
	if err != nil {
		return err
	}
	return show(p, history, func(t *table) {
		if len(history.Versions) == 0 {
			t.row("no version has been applied")
			return
		}
		t.row("VERSION", "STORED", "BY", "FILE", "PROCESSORS")
		for _, v := range history.Versions {
			by := v.By
			if by == processing.ByConfig && v.RolledBackTo > 0 {
				by += fmt.Sprint(", back to ", v.RolledBackTo)
			}
			t.row(strconv.FormatUint(v.Version, 10), display.Time(v.Time), by, v.File, strings.Join(v.Processors, ", "))
		}
	})
}
