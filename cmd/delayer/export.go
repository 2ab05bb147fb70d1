package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/migrate"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

type exportCommand struct {
	selection selectionFlags
	pattern   string
	zone      string
	format    string
}

func newExport(g *globals) *cobra.Command {
	c := &exportCommand{format: strconv.Itoa(transfer.CurrentFormat)}
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the pending messages and series as JSON Lines",
		Long: `Write the pending messages and series to FILE as JSON Lines. With no FILE, or with -,
write them to standard output. An export changes nothing, and deliveries continue meanwhile.

The processors, pauses, blocks, holds and skipped runs that concern those messages come first in
the file. Dead letters and the history are not exported.

For delayer's first release, use --format 1. That has only the messages, and names what it leaves out.`,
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
	addChoiceFlag(cmd, &c.format, "format", "version of the file's format", "1", "2")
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
		result, err = c.export(ctx, d, selection, to, withProgress)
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
	warnings := printer{out: os.Stderr}
	if err := show(warnings, result, func(t *table) { printExportWarnings(t, result) }); err != nil {
		return err
	}
	if result.Lost > 0 {
		return fmt.Errorf(`the headers and bodies of %s were on damaged pages; `+
			`their lines have "lost":true, and cannot be imported`, display.Count(result.Lost, "message"))
	}
	return nil
}

func (c *exportCommand) export(
	ctx context.Context, d *remote.Deployment, selection api.Selection, to io.Writer, withProgress bool,
) (migrate.ExportResult, error) {
	format, _ := strconv.Atoi(c.format) // The flag takes only numbers.
	exporter, err := migrate.NewExporter(ctx, d, selection, format)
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
	if result.Controls.Total() > 0 {
		t.linef("with %s", describeControls(result.Controls))
	}
	if result.Releasing > 0 {
		t.linef("%d of them may have been delivered already, and an import would deliver them again", result.Releasing)
	}
}

// printExportWarnings says what the deployment has and the file lacks.
func printExportWarnings(t *table, result migrate.ExportResult) {
	if result.ControlsUnknown {
		t.linef("warning: the sidecar is of the first release, so the file has format 1, without any processors, " +
			"pauses, blocks, holds or skipped runs; upgrade the sidecar to export those too")
	}
	if result.ReplyAsCore > 0 {
		t.linef(`warning: format 1 has no delivery by reply, so the file has "delivery":"core" for %s`,
			display.Count(result.ReplyAsCore, "message"))
	}
	if result.WithoutTargetHeaders > 0 {
		t.linef("warning: format 1 has no Delayer-Target- headers, so the file leaves them out for %s",
			display.Count(result.WithoutTargetHeaders, "message"))
	}
	if result.LeftOut.Total() == 0 {
		return
	}
	t.linef("warning: format 1 leaves out %s, so an import delivers what they would stop:",
		describeControls(result.LeftOut))
	for _, control := range result.FirstLeftOut {
		t.linef("  %s", describeLeftOut(control))
	}
	if more := result.LeftOut.Total() - len(result.FirstLeftOut); more > 0 {
		t.linef("  and %d more, which an export of format 2 lists", more)
	}
}

func describeLeftOut(control api.Control) string {
	if control.Processors != nil {
		return `the processors, which "delayer processors show" prints`
	}
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(control) // This cannot fail, since the control came from JSON.
	return strings.TrimSpace(line.String())
}

// describeControls returns a text such as "the processors, 2 blocks, 1 hold".
func describeControls(counts transfer.ControlCounts) string {
	var parts []string
	if counts.Processors > 0 {
		parts = append(parts, "the processors")
	}
	for _, kind := range []struct {
		count int
		noun  string
	}{
		{counts.Pauses, "pause"},
		{counts.Blocks, "block"},
		{counts.Holds, "hold"},
		{counts.SkippedRuns, "skipped run"},
		{counts.SentRuns, "sent run"},
	} {
		if kind.count > 0 {
			parts = append(parts, display.Count(kind.count, kind.noun))
		}
	}
	return strings.Join(parts, ", ")
}
