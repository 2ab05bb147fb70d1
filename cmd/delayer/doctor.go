package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/settings"
	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
)

type doctorCommand struct {
	globals    *globals
	config     doctor.Config
	configFile string
}

func newDoctor(g *globals) *cobra.Command {
	c := &doctorCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the server, the login and the deployment",
		Long: `Check the server, the login and the deployment, and say how to fix each fault. It changes
nothing, and skips any check that the login has no permission for.

It also works before the first "delayer serve". In that case, give it the same flags or --config.

The exit status is 1 if it finds a fault.`,
		Example: `  delayer doctor
  delayer doctor --config delayer.yaml --creds sidecar.creds --role sidecar`,
		Args: argCount(0, 0),
		RunE: c.run,
	}
	const asForServe = `the same as for "serve" (default: the deployment's current value)`
	flags := cmd.Flags()
	flags.StringVar(&c.configFile, "config", "", "`file` of settings, the same as for \"serve\"")
	flags.StringSliceVar(&c.config.Subjects, "subjects", nil, asForServe)
	flags.IntVar(&c.config.Partitions, "partitions", 0, asForServe)
	flags.IntVar(&c.config.Replicas, "replicas", 0, asForServe)
	flags.Var(newSizeFlag((*int64)(&c.config.Budget), 0), "max-bytes", asForServe)
	addChoiceFlag(cmd, &c.config.Role, "role",
		"check the login for this role, instead of guessing from its permissions", doctor.Roles...)
	return cmd
}

func (c *doctorCommand) run(cmd *cobra.Command, _ []string) error {
	if err := c.applyConfigFile(cmd.Flags()); err != nil {
		return err
	}
	if err := c.completeConfig(); err != nil {
		return err
	}
	report, err := c.examine(cmd.Context())
	if err != nil {
		return err
	}
	if err := show(c.globals.printer(cmd), report, func(t *table) { printFindings(t, &report) }); err != nil {
		return err
	}
	if report.Faults > 0 {
		return fmt.Errorf("found %s", display.Count(report.Faults, "fault"))
	}
	return nil
}

// applyConfigFile sets the flags from --config. The command line and the environment take precedence.
func (c *doctorCommand) applyConfigFile(flags *pflag.FlagSet) error {
	if c.configFile == "" {
		return nil
	}
	file, err := settings.ReadFile(c.configFile)
	if err != nil {
		return err
	}
	// The settings that only "serve" has are checked too, and then discarded. If both sets have a
	// flag, AddFlagSet keeps the first.
	serveFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	registerSettings(serveFlags, &sidecar.Config{})
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.AddFlagSet(flags)
	all.AddFlagSet(serveFlags)
	return settings.Apply(file, all, isGiven)
}

// completeConfig checks the flags' values, and adds the global flags to the config.
func (c *doctorCommand) completeConfig() error {
	if err := c.config.Clean(); err != nil {
		return err
	}
	deployment, err := names.New(c.globals.name, c.globals.prefix)
	if err != nil {
		return err
	}
	c.config.Names = deployment
	c.config.Timeout = c.globals.timeout
	return nil
}

// examine runs the checks. A failure to connect is a finding in the report, and not an error.
func (c *doctorCommand) examine(ctx context.Context) (doctor.Report, error) {
	conn, err := connect.Once(c.globals.connection, c.globals.timeout)
	if err != nil {
		return doctor.Unreachable(err), nil
	}
	defer conn.Close()
	js, err := conn.JetStream()
	if err != nil {
		return doctor.Report{}, err
	}
	c.config.Reach = c.globals.connection.PublicArgs(conn)
	report := doctor.Run(ctx, js, c.config)
	return report, ctx.Err()
}

func printFindings(t *table, report *doctor.Report) {
	for _, finding := range report.Findings {
		status := string(finding.Status)
		if finding.Status == doctor.Fault {
			status = strings.ToUpper(status)
		}
		t.row(status, finding.Check, finding.Text)
		if finding.Fix != "" {
			t.row("", "", "Fix: "+finding.Fix)
		}
		if finding.Command != "" {
			t.row("", "", "  "+finding.Command)
		}
	}
	t.row()
	t.linef("%s, %s, %d skipped",
		display.Count(report.Faults, "fault"), display.Count(report.Warnings, "warning"), report.Skipped)
}
