package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/tracker"
)

// exportResult is what the command prints. Exported takes in the other counts.
type exportResult struct {
	Exported  int    `json:"exported"`
	Series    int    `json:"series"`
	Releasing int    `json:"releasing"`
	Lost      int    `json:"lost"`
	File      string `json:"file,omitempty"`
}

func newExport(g *globals) *cobra.Command {
	var selected selectionFlags
	var pattern, zone string
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the pending messages and series as JSON Lines",
		Long: `Write the pending messages and series as JSON Lines, to FILE or, with none or -, to
standard output. It changes nothing, and deliveries go on.

Holds, skipped runs, blocks, dead letters, pauses and processors are not exported.`,
		Example: `  delayer export pending.jsonl
  delayer export --subject 'orders.>' --due-before 2d | gzip > orders.jsonl.gz`,
		Args:              arguments(0, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		selection, err := selected.resolve(pattern, zone)
		if err != nil {
			return err
		}
		var result exportResult
		write := func(to io.Writer) error { return r.export(ctx, to, selection, &result) }
		report := printer{out: os.Stderr, asJSON: r.asJSON}
		switch path := cmp.Or(argument(args, 0), "-"); {
		case strings.ContainsAny(path, "*>"):
			return fmt.Errorf("%s would be the file's name; to select by a pattern, use --subject", problem.Quote(path))
		case path == "-":
			err = write(r.out)
		case isStream(path):
			err = writeStream(path, write)
		default:
			result.File, report = path, r.printer
			err = writeWhole(path, write)
		}
		if err != nil {
			return fmt.Errorf("the export is not whole, and has to be run again; it stopped after %s: %w", plural(result.Exported, "message"), err)
		}
		if err := show(report, result, result.print); err != nil || result.Lost == 0 {
			return err
		}
		return fmt.Errorf(`the headers and bodies of %s were on damaged pages; their lines have "lost":true, and cannot be imported`, plural(result.Lost, "message"))
	})
	cmd.Flags().Var(selector{&pattern}, "subject", "only messages on subjects that this `pattern` covers")
	selected.register(cmd.Flags(), "only messages with this tag")
	cmd.Flags().StringVar(&zone, "zone", "", zoneHelp)
	return cmd
}

func (e exportResult) print(t *table) {
	text := "exported " + plural(e.Exported, "message")
	if e.Series > 0 {
		text += fmt.Sprintf(", counting %d series,", e.Series)
	}
	if t.linef("%s to %s", text, cmp.Or(e.File, "the output")); e.Releasing > 0 {
		t.linef("%d of them may have been delivered already, and would be again after an import", e.Releasing)
	}
}

func (r *remote) export(ctx context.Context, to io.Writer, selection api.Selection, result *exportResult) error {
	settings, err := ask[api.SettingsReply](ctx, r, api.Settings, "", struct{}{})
	if err != nil {
		return err
	}
	out, err := transfer.NewWriter(to, settings.Name, time.Now())
	if err != nil {
		return err
	}
	// On one terminal the bar would write over the lines.
	advance := func(int) {}
	if isTerminal(os.Stderr) && (result.File != "" || !isTerminal(os.Stdout)) {
		bar := newProgress(r.expectedExport(ctx, selection))
		defer func() { _ = bar.Finish() }()
		advance = func(count int) { _ = bar.Add(count) } // it is only for show
	}
	for partition := range settings.Partitions {
		var seen transfer.Seen
		for request := (api.ExportRequest{Selection: selection, Partition: partition}); ; {
			page, err := r.exportPage(ctx, request)
			if err == nil {
				err = seen.DropRepeats(page)
			}
			if err == nil {
				err = result.write(out, page)
			}
			if err != nil {
				return err
			}
			advance(len(page.Messages))
			if request.From = page.Next; page.Next == 0 {
				break
			}
		}
	}
	return out.End()
}

// expectedExport is -1 if that is not known.
func (r *remote) expectedExport(ctx context.Context, selection api.Selection) int64 {
	if selection == (api.Selection{}) {
		if status, err := ask[api.StatusReply](ctx, r, api.Status, "", struct{}{}); err == nil && status.Pending > 0 {
			return int64(status.Pending)
		}
	}
	return -1
}

func (r *remote) exportPage(ctx context.Context, request api.ExportRequest) (page *codec.Exported, _ error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	err = r.persist(ctx, func(ctx context.Context) error {
		reply, err := r.askRaw(ctx, api.Export, body)
		if err != nil {
			return err
		}
		if page, err = codec.DecodeExported(reply); err != nil {
			return fmt.Errorf("the sidecar's reply %w", err)
		}
		return nil
	})
	return page, err
}

func (e *exportResult) write(out *transfer.Writer, page *codec.Exported) error {
	for i := range page.Messages {
		m, body := &page.Messages[i], &page.Bodies[i]
		if err := out.Write(m, body); err != nil {
			return err
		}
		if e.Exported++; m.Series != nil {
			e.Series++
		}
		if m.State == tracker.Releasing {
			e.Releasing++
		}
		if body.Lost {
			e.Lost++
		}
	}
	return nil
}
