package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/migrate"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
)

type importCommand struct {
	options migrate.ImportOptions
}

func newImport(g *globals) *cobra.Command {
	c := &importCommand{options: migrate.ImportOptions{Processors: migrate.AddProcessors}}
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Schedule the messages in an export, or in your own JSON Lines",
		Long: `Schedule the messages in FILE. With no FILE, or with -, read them from standard input.
Each line is a JSON object:

  {"subject":"mail.send","in":"15m","body":"hello"}

A line needs a "subject", and a due time as "in" or "at". It can also have an "id", a list of "tags"
such as ["eu"], and an object of "headers" such as {"Region":"eu"}.

An export's processors, blocks, holds and skipped runs are put in force before its messages. Its
pauses are applied only with --pauses. If this deployment runs other processors, the import stops
unless --processors says which are to run.

An import never replaces a pending message, and importing the same lines twice adds nothing. So run
it again after an interruption, or after you have fixed a bad line.`,
		Example: `  delayer import pending.jsonl --dry-run
  delayer export -s nats://old:4222 | delayer import -s nats://new:4222`,
		Args:              argCount(0, 1),
		ValidArgsFunction: completeAnyFile,
		RunE:              g.connected(c.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "check and count the lines, and change nothing")
	flags.BoolVar(&c.options.Again, "again", false,
		"also import the messages that this deployment has already delivered or cancelled")
	flags.BoolVar(&c.options.Pauses, "pauses", false, "also pause what was paused in the export's deployment")
	addChoiceFlag(cmd, &c.options.Processors, "processors",
		"add the export's processors if none run here, keep what runs here, or replace it",
		migrate.AddProcessors, migrate.KeepProcessors, migrate.ReplaceProcessors)
	return cmd
}

func (c *importCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	if len(args) == 0 && isTerminal(os.Stdin) {
		return errors.New("give a file, or pipe the lines in; to type them, use - as the file")
	}
	input := os.Stdin
	if path := optionalArg(args, 0); path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	importer, err := migrate.NewImporter(ctx, d, c.options)
	if err != nil {
		return err
	}

	result, importErr := importWithProgress(ctx, importer, input)
	if err := show(p, result, func(t *table) { c.printResult(t, &result) }); err != nil {
		return err
	}
	if importErr != nil {
		return fmt.Errorf("the import stopped at line %d: %w", result.StoppedAt, importErr)
	}
	return c.inputError(&result)
}

func importWithProgress(ctx context.Context, importer *migrate.Importer, input *os.File) (migrate.ImportResult, error) {
	// A progress bar would write over lines that the user is typing.
	if !isTerminal(os.Stderr) || isTerminal(input) {
		return importer.Run(ctx, input)
	}
	size := int64(-1)
	if info, err := input.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		size = info.Size()
	}
	bar := newProgress(size, progressbar.OptionShowBytes(true))
	defer bar.finish()
	return importer.Run(ctx, io.TeeReader(input, bar))
}

func (c *importCommand) printResult(t *table, result *migrate.ImportResult) {
	for _, bad := range result.Bad {
		t.linef("line %d: %s", bad.Line, bad.Error)
	}
	if result.DryRun {
		t.linef("would import %s; nothing was changed", display.Count(result.Imported, "message"))
	} else {
		t.linef("imported %s", display.Count(result.Imported, "message"))
	}
	printControls(t, result)
	if result.Pending > 0 {
		t.linef("left out %d whose ID is pending here already: %s", result.Pending, result.PendingLines)
	}
	if result.Ended > 0 {
		t.linef("left out %d whose ID has been delivered, cancelled or otherwise ended here: %s",
			result.Ended, result.EndedLines)
	}
	if len(result.Bad) > 0 {
		t.linef("left out %s", display.Count(len(result.Bad), "bad line"))
	}
	if result.StoppedAt > 0 {
		t.linef("stopped at line %d; once the cause is fixed, the same command does the rest and %s",
			result.StoppedAt, c.effectOfRepeat())
	}
}

func printControls(t *table, result *migrate.ImportResult) {
	verb := "put"
	if result.DryRun {
		verb = "would put"
	}
	if result.Controls.Total() > 0 {
		t.linef("%s in force: %s", verb, describeControls(result.Controls))
	}
	if result.Processors == migrate.ProcessorsReplaced {
		t.linef(`the export's processors take the place of this deployment's; "delayer processors rollback" undoes that`)
	}
	if len(result.Paused) > 0 {
		t.linef(`paused until "delayer resume": %s`, strings.Join(result.Paused, " "))
	}
	if result.ControlsInForce.Total() > 0 {
		t.linef("in force here already: %s", describeControls(result.ControlsInForce))
	}
	if result.ControlsEnded.Total() > 0 {
		t.linef("left out, as expired or as removed here since an earlier import: %s",
			describeControls(result.ControlsEnded))
	}
	if result.Processors == migrate.ProcessorsLeftOut {
		t.linef("left out the export's processors, because of --processors %s", migrate.KeepProcessors)
	}
	if len(result.PausesLeftOut) > 0 {
		t.linef("left out %s, which --pauses would apply: %s",
			display.Count(len(result.PausesLeftOut), "pause"), strings.Join(result.PausesLeftOut, " "))
	}
}

// inputError returns an error if the input had bad lines or an incomplete export.
func (c *importCommand) inputError(result *migrate.ImportResult) error {
	var errs []error
	if len(result.Bad) > 0 {
		errs = append(errs, fmt.Errorf(
			"%s cannot be imported, the first being line %d; fix the input and repeat the import, which %s",
			display.Count(len(result.Bad), "line"), result.Bad[0].Line, c.effectOfRepeat()))
	}
	for _, flaw := range result.Flaws {
		errs = append(errs, errors.New("the input is incomplete: "+flaw))
	}
	return errors.Join(errs...)
}

// effectOfRepeat says what repeating the command would do to the messages that it has imported.
func (c *importCommand) effectOfRepeat() string {
	if c.options.Again {
		return "sends the messages that were delivered meanwhile a second time, because of --again"
	}
	return "adds nothing twice"
}
