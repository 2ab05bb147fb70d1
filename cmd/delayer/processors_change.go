package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// changed is what an apply, a diff, a rollback or a clear prints.
type changed struct {
	api.Changes
	Restart []restart `json:"restart"`
}

func newProcessorsApply(g *globals) *cobra.Command {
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
		changes, err := changeProcessors(ctx, r, api.ApplyProcessors, !conditional, func(condition api.Condition) api.ApplyRequest {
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

func newProcessorsRollback(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "rollback [VERSION]",
		Short: "Apply the version before the newest again, or another",
		Args:  arguments(0, 1),
		RunE: g.connected(func(ctx context.Context, r *remote, args []string) error {
			request, err := versionArgument(args)
			if err != nil {
				return err
			}
			changes, err := changeProcessors(ctx, r, api.RollbackProcessors, request.Version > 0, func(condition api.Condition) api.RollbackRequest {
				return api.RollbackRequest{VersionRequest: request, Condition: condition}
			})
			return r.showApplied(changed{changes, []restart{}}, err)
		}),
	}
}

func newProcessorsClear(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "clear",
		Short: "Apply a version with no processors",
		Args:  arguments(0, 0),
		RunE: g.connected(func(ctx context.Context, r *remote, _ []string) error {
			changes, err := changeProcessors(ctx, r, api.ClearProcessors, true, func(condition api.Condition) api.Condition { return condition })
			return r.showApplied(changed{changes, []restart{}}, err)
		}),
	}
}

func changeProcessors[Request any](ctx context.Context, r *remote, verb string, again bool, request func(api.Condition) Request) (api.Changes, error) {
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

func newProcessorsDiff(g *globals) *cobra.Command {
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

func (r *remote) readToCompare(ctx context.Context, path string) (*conf.File, []restart, error) {
	file, err := readConfig(path)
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
