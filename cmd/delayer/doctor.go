package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

type doctorCommand struct {
	*globals
	config doctor.Config
	file   string
}

func newDoctor(g *globals) *cobra.Command {
	d := &doctorCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the server, the login and the deployment, and say how to fix each fault",
		Long: `Check the server, the login and the deployment, and say how to fix each fault.
It changes nothing, and works before the first "delayer serve": give it the same
flags or --config. A check that the login may not make is skipped.
The exit status is 1 if it finds a fault.`,
		Example: "  delayer doctor\n  delayer doctor --config delayer.yaml --creds sidecar.creds --role sidecar",
		Args:    arguments(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return d.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&d.file, "config", "", "`file` of settings, as for serve")
	flags.StringSliceVar(&d.config.Subjects, "subjects", nil, "as for serve (default: as it runs)")
	flags.IntVar(&d.config.Partitions, "partitions", 0, "as for serve (default: as it runs)")
	flags.IntVar(&d.config.Replicas, "replicas", 0, "as for serve (default: as it runs)")
	addChoice(cmd, &d.config.Role, "role", "what the login is for, if not what its permissions suggest", doctor.Roles...)
	return cmd
}

func (d *doctorCommand) run(cmd *cobra.Command) error {
	if err := d.complete(cmd.Flags()); err != nil {
		return err
	}
	report, err := d.examine(cmd.Context())
	if err != nil {
		return err
	}
	if err := show(printer{cmd.OutOrStdout(), d.json}, report, func(t *table) { printReport(t, &report) }); err != nil || report.Faults == 0 {
		return err
	}
	return fmt.Errorf("found %s", plural(report.Faults, "fault"))
}

// complete takes in the config file, and checks the settings.
func (d *doctorCommand) complete(flags *pflag.FlagSet) (err error) {
	if d.file != "" {
		file, err := readConfig(d.file)
		if err != nil {
			return err
		}
		// Serve's other settings are read, and not used.
		all, others := pflag.NewFlagSet("", pflag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
		new(serveCommand).registerSettings(others)
		all.AddFlagSet(flags)
		all.AddFlagSet(others)
		if err := takeSettings(file, all, isGiven); err != nil {
			return err
		}
	}
	c := &d.config
	var patterns []string
	for _, subject := range c.Subjects {
		if subject = header.Trim(subject); subject == "" || slices.Contains(patterns, subject) {
			continue
		} else if !names.IsPattern(subject) {
			return fmt.Errorf("subjects: %s is not a subject pattern; write one like orders.>", problem.Quote(subject))
		}
		patterns = append(patterns, subject)
	}
	switch c.Subjects, c.Timeout = patterns, d.timeout; {
	case c.Replicas < 0 || c.Replicas > provision.MaxReplicas:
		return fmt.Errorf("replicas is %d; use 1 to %d", c.Replicas, provision.MaxReplicas)
	case c.Partitions < 0 || c.Partitions > fleet.MaxPartitions:
		return fmt.Errorf("partitions is %d; use 1 to %d", c.Partitions, fleet.MaxPartitions)
	}
	c.Names, err = names.New(d.deployment, d.prefix)
	return err
}

func (d *doctorCommand) examine(ctx context.Context) (doctor.Report, error) {
	conn, err := d.connect(d.patience())
	if err != nil {
		return doctor.Unreachable(err), nil
	}
	defer conn.Close()
	js, err := provision.JetStream(conn, d.jsDomain, d.jsAPIPrefix)
	if err != nil {
		return doctor.Report{}, err
	}
	d.config.Reach = d.reach()
	report := doctor.Run(ctx, js, d.config)
	return report, ctx.Err()
}

func printReport(t *table, report *doctor.Report) {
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
	t.linef("%s, %s, %d skipped", plural(report.Faults, "fault"), plural(report.Warnings, "warning"), report.Skipped)
}
