package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/migrate"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

type exportCommand struct {
	selection selectionFlags
	pattern   string
	zone      string
}

func newExport(g *globals) *cobra.Command {
	c := &exportCommand{}
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the pending messages and series as JSON Lines",
		Long: `Write the pending messages and series to FILE as JSON Lines. With no FILE, or with -,
write them to standard output. An export changes nothing, and deliveries continue meanwhile.

Holds, skipped runs, blocks, dead letters, pauses and processors are not exported.`,
		Example: `  delayer export pending.jsonl
  delayer export --subject 'orders.>' --due-before 2d | gzip > orders.jsonl.gz`,
		Args:              argCount(0, 1),
		ValidArgsFunction: completeAnyFile,
		RunE:              g.connected(c.run),
	}
	flags := cmd.Flags()
	flags.Var(selectorFlag{&c.pattern}, "subject", "only messages whose subject matches this `pattern`")
	c.selection.register(flags, "only messages with this tag")
	flags.StringVar(&c.zone, "zone", "", zoneHelp)
	return cmd
}

var completeAnyFile = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

func (c *exportCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	selection, err := c.selection.resolve(c.pattern, c.zone)
	if err != nil {
		return err
	}
	path := optionalArg(args, 0)
	if strings.ContainsAny(path, "*>") {
		return fmt.Errorf("%s would be the file's name; to select by a pattern, use --subject", problem.Quote(path))
	}
	toStdout := path == "" || path == "-"
	toFile := !toStdout && !migrate.IsPipeOrDevice(path)
	// If the lines may go to the terminal, a progress bar would write over them.
	withProgress := isTerminal(os.Stderr) && (toFile || !isTerminal(os.Stdout))

	var result migrate.ExportResult
	write := func(to io.Writer) (err error) {
		result, err = export(ctx, d, selection, to, withProgress)
		return err
	}
	// The summary goes to standard output only if the lines cannot be there.
	summary := printer{out: os.Stderr, asJSON: p.asJSON}
	switch {
	case toStdout:
		err = write(p.out)
	case toFile:
		err = migrate.WriteAtomically(path, write)
		result.File = path
		summary = p
	default:
		err = migrate.WriteInPlace(path, write)
	}
	if err != nil {
		return fmt.Errorf("the export is not whole, and has to be run again; it stopped after %s: %w",
			display.Count(result.Exported, "message"), err)
	}

	if err := show(summary, result, func(t *table) { printExport(t, result) }); err != nil {
		return err
	}
	if result.Lost > 0 {
		return fmt.Errorf(`the headers and bodies of %s were on damaged pages; `+
			`their lines have "lost":true, and cannot be imported`, display.Count(result.Lost, "message"))
	}
	return nil
}

func export(
	ctx context.Context, d *remote.Deployment, selection api.Selection, to io.Writer, withProgress bool,
) (migrate.ExportResult, error) {
	exporter, err := migrate.NewExporter(ctx, d, selection)
	if err != nil {
		return migrate.ExportResult{}, err
	}
	if !withProgress {
		return exporter.Run(ctx, to, func(int) {})
	}
	bar := newProgress(exporter.Estimate(ctx))
	defer bar.finish()
	return exporter.Run(ctx, to, bar.add)
}

func printExport(t *table, result migrate.ExportResult) {
	what := display.Count(result.Exported, "message")
	if result.Series > 0 {
		what += fmt.Sprintf(", counting %d series,", result.Series)
	}
	t.linef("exported %s to %s", what, cmp.Or(result.File, "the output"))
	if result.Releasing > 0 {
		t.linef("%d of them may have been delivered already, and an import would deliver them again", result.Releasing)
	}
}
