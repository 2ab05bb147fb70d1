package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/conf"
	"github.com/nats-delayer/delayer/internal/header"
)

func newProcessors(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "processors",
		Aliases: []string{"processor"},
		Short:   "Change the filters and transforms while messages flow",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newApply(g), newDiff(g), newTest(g), newShow(g), newHistory(g), newRollback(g), newClear(g))
	return cmd
}

func completeFile(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return []cobra.Completion{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt
}

// changed is what an apply, a diff, a rollback or a clear prints.
type changed struct {
	api.Changes
	Restart []restart `json:"restart"`
}

func newApply(g *globals) *cobra.Command {
	var ifVersion uint64
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make a file's processors the next version, on every instance",
		Long: `Make a file's processors the next version. It returns once every live instance runs
them. If any cannot build them, nothing is changed. A FILE of - is standard input.`,
		Args: arguments(1, 1), ValidArgsFunction: completeFile,
	}
	cmd.RunE = g.connected(func(ctx context.Context, r *remote, args []string) error {
		file, restarts, err := r.readToCompare(ctx, args[0])
		if err != nil {
			return err
		}
		conditional := isGiven(cmd.Flags().Lookup("if-version"))
		changes, err := change(ctx, r, api.ApplyProcessors, !conditional, func(condition api.Condition) api.ApplyRequest {
			if conditional {
				condition.IfVersion = &ifVersion
			}
			return api.ApplyRequest{File: api.File{Name: file.Name, Text: file.Text}, Condition: condition}
		})
		return r.showApplied(changed{changes, restarts}, err)
	})
	cmd.Flags().Uint64Var(&ifVersion, "if-version", 0, "change nothing unless this is still the newest version")
	return cmd
}

func change[Request any](ctx context.Context, r *remote, verb string, again bool, request func(api.Condition) Request) (api.Changes, error) {
	return api.ChangeNewest(again, func() (api.Version, error) {
		return ask[api.Version](ctx, r, api.ShowProcessors, "", api.VersionRequest{})
	}, func(condition api.Condition) (api.Changes, error) {
		changes, err := ask[api.Changes](ctx, r, verb, "", request(condition))
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("it may still apply, unless another version comes first: %w", err)
		}
		return changes, err
	})
}

func (r *remote) readToCompare(ctx context.Context, path string) (*conf.File, []restart, error) {
	file, err := readFile(path)
	if err != nil {
		return nil, nil, err
	}
	newest, err := ask[api.Version](ctx, r, api.ShowProcessors, "", api.VersionRequest{})
	if err != nil {
		return nil, nil, err
	}
	earlier, _ := conf.Parse("", newest.Text)
	restarts, err := r.restarts(ctx, file, cmp.Or(earlier, &conf.File{}))
	return file, restarts, err
}

func (r *remote) showApplied(c changed, err error) error {
	if err != nil {
		return err
	}
	return show(r.printer, c, func(t *table) {
		if c.Same {
			t.linef("no change: version %d has the same processors, and runs on %s", c.Version, plural(len(c.Instances), "instance"))
		} else {
			printChanges(t, &c.Changes)
			t.linef("version %d runs on %s", c.Version, plural(len(c.Instances), "instance"))
		}
		printRestarts(t, c.Restart)
	})
}

func printChanges(t *table, c *api.Changes) {
	for _, p := range c.Processors {
		t.row(p.Change, p.Name)
	}
	if c.Reordered {
		t.row("their order changes")
	}
}

func printRestarts(t *table, restarts []restart) {
	if len(restarts) == 0 {
		return
	}
	t.row()
	t.row("These settings need a restart with --config:")
	t.row("SETTING", "RUNNING", "FILE")
	for _, r := range restarts {
		t.row(r.Setting, cmp.Or(r.Running, "(none)"), cmp.Or(r.File, "(none)"))
	}
}

func newDiff(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "diff FILE",
		Short: "Check a file, and show what it would change and what needs a restart",
		Args:  arguments(1, 1), ValidArgsFunction: completeFile,
		RunE: g.connected(func(ctx context.Context, r *remote, args []string) error {
			file, restarts, err := r.readToCompare(ctx, args[0])
			if err != nil {
				return err
			}
			changes, err := ask[api.Changes](ctx, r, api.DiffProcessors, "", api.File{Name: file.Name, Text: file.Text})
			if err != nil {
				return err
			}
			return show(r.printer, changed{changes, restarts}, func(t *table) {
				switch printChanges(t, &changes); {
				case changes.Same:
					t.linef("the processors are those of version %d", changes.From)
				case len(restarts) == 0:
					t.linef("only processors change from version %d, which needs no restart", changes.From)
				}
				printRestarts(t, restarts)
			})
		}),
	}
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

func newShow(g *globals) *cobra.Command {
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
			_, err = fmt.Fprintln(r.out, printableLines(v.Text))
			return err
		}),
	}
}

func newHistory(g *globals) *cobra.Command {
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

func newRollback(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "rollback [VERSION]",
		Short: "Apply the version before the newest again, or another",
		Args:  arguments(0, 1),
		RunE: g.connected(func(ctx context.Context, r *remote, args []string) error {
			request, err := versionArgument(args)
			if err != nil {
				return err
			}
			changes, err := change(ctx, r, api.RollbackProcessors, request.Version > 0, func(condition api.Condition) api.RollbackRequest {
				return api.RollbackRequest{VersionRequest: request, Condition: condition}
			})
			return r.showApplied(changed{changes, []restart{}}, err)
		}),
	}
}

func newClear(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "clear",
		Short: "Apply a version with no processors",
		Args:  arguments(0, 0),
		RunE: g.connected(func(ctx context.Context, r *remote, _ []string) error {
			changes, err := change(ctx, r, api.ClearProcessors, true, func(condition api.Condition) api.Condition { return condition })
			return r.showApplied(changed{changes, []restart{}}, err)
		}),
	}
}
