// Command release guards what delayer has promised to its users, as docs/reference/compatibility.md lists it.
// It runs at the root of the module, by "make compatible", "make baseline" and "make baseline-reset".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-delayer/delayer/test/system/internal/baseline"
)

const baselineDir = "test/system/release/baseline"

func main() {
	record := flag.Bool("record", false, "record additions")
	reset := flag.Bool("reset", false, "record removals and changes too; only before the first release")
	flag.Parse()
	mode := baseline.Check
	switch {
	case *reset:
		mode = baseline.Reset
	case *record:
		mode = baseline.Record
	}
	if err := run(context.Background(), mode); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, mode baseline.Mode) error {
	if mode == baseline.Reset {
		if err := requireNoRelease(ctx); err != nil {
			return err
		}
	}
	code, err := load(ctx)
	if err != nil {
		return err
	}
	changes, err := code.apiChanges()
	if err != nil {
		return err
	}
	commands, commandsErr := commandLines(ctx)
	metrics, metricsErr := metricLines(ctx)
	fixtures, fixturesErr := code.fixtureLines()
	subjects, subjectsErr := subjectLines()
	if err := errors.Join(commandsErr, metricsErr, fixturesErr, subjectsErr); err != nil {
		return err
	}
	for _, list := range []struct {
		name, why string
		lines     []string
	}{
		{"commands", "scripts, unit files and config files name them, and count on their defaults", append(commands, code.exitLines()...)},
		{"headers", "publishers send them, and stored messages have them", code.headerLines()},
		{"codes", "programs match on them, and stored dead letters have them", code.codeLines()},
		{"subjects", "clients and their permissions name them, and existing deployments have them", append(subjects, code.verbLines()...)},
		{"routes", "probes, scrapers and hooks call them", code.routeLines()},
		{"metrics", "alerts and dashboards query them, and one that lacks its metric stays silent", metrics},
		{"json", "programs and other versions of delayer read and write them, and stored values have them", code.jsonLines()},
		{"go-reached", "users' programs reach them through the guarded packages, and would not compile", code.reachedLines()},
		{"fixtures", "users have data like this, which every later version must open", fixtures},
	} {
		change, err := baseline.OfLines(filepath.Join(baselineDir, list.name+".txt"), list.why, list.lines)
		if err != nil {
			return err
		}
		changes = append(changes, change)
	}
	return baseline.Apply(changes, mode, os.Stdout)
}

func requireNoRelease(ctx context.Context) error {
	tags, err := exec.CommandContext(ctx, "git", "tag", "--list", "v[0-9]*").Output()
	if err != nil {
		return fmt.Errorf("asking git whether there is a release: %w", err)
	}
	if released := strings.Fields(string(tags)); len(released) > 0 {
		return fmt.Errorf("%s is released, so the baseline can only be added to; use \"make baseline\"", released[0])
	}
	return nil
}
