package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/settings"
	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
)

// changed is the JSON that apply, diff, rollback and clear print.
type changed struct {
	api.Changes
	Restart []settings.Restart `json:"restart"`
}

type applyCommand struct {
	flags     *pflag.FlagSet
	ifVersion uint64
}

func newProcessorsApply(g *globals) *cobra.Command {
	c := &applyCommand{}
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Apply a file's processors on every instance, as a new version",
		Long: `Apply a file's processors on every instance, as a new version. If FILE is -, it is read
from standard input.

The command returns once every live instance runs the new processors. If any instance cannot build
them, nothing is changed.`,
		Args:              argCount(1, 1),
		ValidArgsFunction: completeConfigFile,
		RunE:              g.connected(c.run),
	}
	c.flags = cmd.Flags()
	c.flags.Uint64Var(&c.ifVersion, "if-version", 0, "change nothing unless this is still the newest version")
	return cmd
}

func (c *applyCommand) run(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	file, err := settings.ReadFile(args[0])
	if err != nil {
		return err
	}
	restarts, err := findRestarts(ctx, d, file)
	if err != nil {
		return err
	}
	var ifVersion *uint64
	if isGiven(c.flags.Lookup("if-version")) {
		ifVersion = &c.ifVersion
	}
	changes, err := d.ApplyProcessors(ctx, api.File{Name: file.Name, Text: file.Text}, ifVersion)
	if err != nil {
		return err
	}
	const isRollback = false
	return showApplied(p, changes, restarts, isRollback)
}

func newProcessorsRollback(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "rollback [VERSION]",
		Short: "Apply an earlier version again, by default the previous version",
		Long: `Apply an earlier version again, as a new version.

With no VERSION, it goes back one step. Each further rollback goes back one more. One step
back from the first version, there are no processors.`,
		Args: argCount(0, 1),
		RunE: g.connected(runProcessorsRollback),
	}
}

func runProcessorsRollback(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	number, err := parseVersion(args)
	if err != nil {
		return err
	}
	changes, err := d.RollbackProcessors(ctx, number)
	if err != nil {
		return err
	}
	const isRollback = true
	return showApplied(p, changes, []settings.Restart{}, isRollback)
}

func newProcessorsClear(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "clear",
		Short: "Apply a version with no processors",
		Args:  argCount(0, 0),
		RunE:  g.connected(runProcessorsClear),
	}
}

func runProcessorsClear(ctx context.Context, d *remote.Deployment, p printer, _ []string) error {
	changes, err := d.ClearProcessors(ctx)
	if err != nil {
		return err
	}
	const isRollback = false
	return showApplied(p, changes, []settings.Restart{}, isRollback)
}

func showApplied(p printer, changes api.Changes, restarts []settings.Restart, isRollback bool) error {
	return show(p, changed{Changes: changes, Restart: restarts}, func(t *table) {
		instances := display.Count(len(changes.Instances), "instance")
		if changes.Same {
			t.linef("no change: version %d has the same processors, and runs on %s", changes.Version, instances)
		} else {
			printChanges(t, &changes)
			if isRollback {
				printRollback(t, &changes)
			}
			t.linef("version %d runs on %s", changes.Version, instances)
		}
		printRestarts(t, restarts)
	})
}

// printRollback says what a rollback went back to. A sidecar of the first release does not give the version.
func printRollback(t *table, changes *api.Changes) {
	isLeft := func(processor api.Change) bool { return processor.Change != api.Removed }
	switch {
	case changes.RolledBackTo > 0:
		t.linef("rolled back to version %d, which is stored again as version %d", changes.RolledBackTo, changes.Version)
	case !slices.ContainsFunc(changes.Processors, isLeft):
		t.linef("rolled back to no processors, which is stored as version %d", changes.Version)
	}
}

func newProcessorsDiff(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:               "diff FILE",
		Short:             "Check a file, and show what it would change and what needs a restart",
		Args:              argCount(1, 1),
		ValidArgsFunction: completeConfigFile,
		RunE:              g.connected(runProcessorsDiff),
	}
}

func runProcessorsDiff(ctx context.Context, d *remote.Deployment, p printer, args []string) error {
	file, err := settings.ReadFile(args[0])
	if err != nil {
		return err
	}
	restarts, err := findRestarts(ctx, d, file)
	if err != nil {
		return err
	}
	changes, err := remote.Ask[api.Changes](ctx, d, api.DiffProcessors, "", api.File{Name: file.Name, Text: file.Text})
	if err != nil {
		return err
	}
	return show(p, changed{Changes: changes, Restart: restarts}, func(t *table) {
		printChanges(t, &changes)
		switch {
		case changes.Same:
			t.linef("the processors are those of version %d", changes.From)
		case len(restarts) == 0:
			t.linef("only processors change from version %d, which needs no restart", changes.From)
		}
		printRestarts(t, restarts)
	})
}

// findRestarts returns the settings that would change if the sidecar were restarted with a file.
// That includes the settings that the newest version's file has and this file leaves out.
func findRestarts(ctx context.Context, d *remote.Deployment, file *conf.File) ([]settings.Restart, error) {
	newest, err := d.Processors(ctx, 0)
	if err != nil {
		return nil, err
	}
	// A stored file that this command cannot parse must not keep the user from replacing it.
	previous, _ := conf.ParseStored("", newest.Text)
	if previous == nil {
		previous = &conf.File{}
	}
	if len(file.Settings) == 0 && len(previous.Settings) == 0 {
		return []settings.Restart{}, nil
	}
	wanted, err := configFromFile(file)
	if err != nil {
		return nil, err
	}
	running, err := d.Settings(ctx)
	if err != nil {
		return nil, err
	}
	return settings.Restarts(&running, wanted, file, previous), nil
}

// configFromFile returns the config that "serve" would run with, given this file and no other flags.
func configFromFile(file *conf.File) (*sidecar.Config, error) {
	var g globals
	var config sidecar.Config
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	g.register(flags)
	registerSettings(flags, &config)
	if err := settings.Apply(file, flags, func(*pflag.Flag) bool { return false }); err != nil {
		return nil, err
	}
	deployment, err := names.New(g.name, g.prefix)
	if err != nil {
		return nil, file.Locate("", err)
	}
	config.Name = deployment.Name
	config.Prefix = deployment.Prefix
	return &config, nil
}

func printChanges(t *table, changes *api.Changes) {
	for _, processor := range changes.Processors {
		t.row(processor.Change, processor.Name)
	}
	if changes.Reordered {
		t.row("their order changes")
	}
}

func printRestarts(t *table, restarts []settings.Restart) {
	if len(restarts) == 0 {
		return
	}
	t.row()
	t.row("These settings need a restart with --config:")
	t.row("SETTING", "RUNNING", "FILE")
	for _, restart := range restarts {
		t.row(restart.Setting, cmp.Or(restart.Running, "(none)"), cmp.Or(restart.File, "(none)"))
	}
}
