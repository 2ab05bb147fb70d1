package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// maxBadLines is where an import gives up on a file.
const maxBadLines = 1000

func newImport(g *globals) *cobra.Command {
	var dryRun, again bool
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Schedule the messages of an export, or of JSON Lines of your own",
		Long: `Schedule the messages in FILE or, with none or -, on standard input. Each line is like

  {"subject":"orders.timeout","id":"order-42","in":"15m","tags":["eu"],"headers":{"Region":"eu"},"body":"hello"}

It never changes a pending message, and importing twice adds nothing. So after an
interruption, or once a bad line is mended, run it again.`,
		Example: `  delayer import pending.jsonl --dry-run
  delayer export -s nats://old:4222 | delayer import -s nats://new:4222`,
		Args:              arguments(0, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		file := os.Stdin
		if path := cmp.Or(argument(args, 0), "-"); path != "-" {
			var err error
			if file, err = os.Open(path); err != nil {
				return err
			}
			defer func() { _ = file.Close() }() // it was only read
		} else if len(args) == 0 && isTerminal(file) {
			return errors.New("name a file, or pipe the lines in; to type them, use - for the file")
		}
		rules, err := r.importRules(ctx)
		if err != nil {
			return err
		}
		if again {
			rules.Again = time.Now()
		}
		result := importResult{DryRun: dryRun, Bad: []transfer.Bad{}, again: again}
		if err = r.importAll(ctx, file, rules, &result); err != nil {
			err = fmt.Errorf("the import stopped at line %d: %w", result.StoppedAt, err)
		}
		return cmp.Or(show(r.printer, result, result.print), err, result.failure())
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check every line and count, and change nothing")
	cmd.Flags().BoolVar(&again, "again", false, "also import what has been delivered or cancelled here")
	return cmd
}

func (r *remote) importRules(ctx context.Context) (transfer.Rules, error) {
	settings, err := ask[api.SettingsReply](ctx, r, api.Settings, "", struct{}{})
	if err != nil {
		return transfer.Rules{}, err
	}
	deployment, err := names.New(settings.Name, settings.Prefix)
	return transfer.Rules{MaxPayload: int(r.conn.MaxPayload()), Allowed: func(target string) *problem.Error {
		if refusal := deployment.CheckAllowed(target, settings.AllowTargets); refusal != nil || names.MatchAny(settings.Subjects, target) {
			return refusal
		}
		return problem.New(problem.BadTarget, "target %s: this deployment captures only %s; import it into the one that captures it",
			problem.Quote(target), strings.Join(settings.Subjects, ", "))
	}}, err
}

// importAll sends one batch at a time, which keeps the order of arrival, and reads the next meanwhile.
func (r *remote) importAll(ctx context.Context, file *os.File, rules transfer.Rules, result *importResult) error {
	size := int64(-1)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		size = info.Size()
	}
	var in io.Reader = file
	if isTerminal(os.Stderr) && !isTerminal(file) {
		bar := newProgress(size, progressbar.OptionShowBytes(true))
		defer func() { _ = bar.Finish() }()
		in = io.TeeReader(file, forShow{bar})
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reader, batches := transfer.NewReader(in, rules), make(chan *transfer.Batch)
	go func() {
		for batch := range reader.Batches() {
			select {
			case batches <- batch:
			case <-ctx.Done():
				return
			}
		}
	}()
	for done := 0; ; {
		var batch *transfer.Batch
		select {
		case batch = <-batches:
		case <-ctx.Done():
			result.StoppedAt = done + 1
			return ctx.Err()
		}
		batch.DryRun = result.DryRun
		outcomes, err := r.importBatch(ctx, &batch.Imports)
		result.count(batch, outcomes)
		switch done = batch.Last; {
		case err == nil && errors.Is(batch.Err, io.EOF):
			result.Flaws = reader.Flaws
			return nil
		case err == nil && batch.Err == nil && len(result.Bad) >= maxBadLines:
			err = fmt.Errorf("gave up after %d bad lines", len(result.Bad))
		}
		if err = cmp.Or(err, batch.Err); err != nil {
			result.StoppedAt = cmp.Or(result.StoppedAt, done+1)
			return err
		}
	}
}

// forShow keeps a bar's complaint, as about a file that has grown, from ending the reading.
type forShow struct{ bar *progressbar.ProgressBar }

func (f forShow) Write(data []byte) (int, error) {
	_ = f.bar.Add(len(data))
	return len(data), nil
}

// importBatch returns what is known of each message, after an error too.
func (r *remote) importBatch(ctx context.Context, batch *codec.Imports) ([]api.Outcome, error) {
	outcomes := slices.Repeat([]api.Outcome{api.Unknown}, len(batch.Messages))
	if len(outcomes) == 0 {
		return nil, nil
	}
	request := codec.EncodeImports(batch)
	return outcomes, r.persist(ctx, func(ctx context.Context) error {
		body, err := r.askRaw(ctx, api.Import, request)
		if err != nil {
			return err
		}
		var reply api.ImportReply
		if err := json.Unmarshal(body, &reply); err != nil || len(reply.Outcomes) != len(outcomes) {
			return errors.New("the sidecar's reply is not what was expected; use the same version of delayer for both")
		}
		for i := range outcomes {
			// What one attempt has imported, the next finds pending.
			if outcomes[i] == api.Unknown {
				outcomes[i] = api.Outcome(reply.Outcomes[i])
			}
		}
		if reply.Failure != nil {
			return reply.Failure
		}
		return nil
	})
}
