// Command release is the compatibility guard. It lists what the code promises to users, and compares
// the lists with the baseline in ./baseline. docs/reference/compatibility.md says what is promised.
//
//	make compatible          check: fail on any difference
//	make baseline            record: store the additions, which may still change or go
//	make baseline-release    release: mark the additions as released
//
// No action removes or changes a released entry.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/test/system/internal/baseline"
)

// baselineDir is relative to the root of the checkout, as are all other paths here.
const baselineDir = "test/system/release/baseline"

func main() {
	actions := []baseline.Action{baseline.Check, baseline.Record, baseline.Release}
	if len(os.Args) != 2 || !slices.Contains(actions, baseline.Action(os.Args[1])) {
		fmt.Fprintln(os.Stderr, "usage: go run -C test/system ./release check|record|release")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, baseline.Action(os.Args[1]))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, action baseline.Action) error {
	if err := enterCheckout(ctx); err != nil {
		return err
	}
	tempDir, err := os.MkdirTemp("", "delayer-release-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(tempDir) }()

	code, err := loadCode(ctx)
	if err != nil {
		return err
	}
	lists, err := collectLists(ctx, code, tempDir)
	if err != nil {
		return err
	}
	// A mistake in the Go API rules out recording, but the other differences are still worth showing.
	goAPI := describeAPI(code.importable())
	if len(goAPI.mistakes) > 0 {
		action = baseline.Check
	}
	goList, err := goAPIList(code.importable(), goAPI)
	if err != nil {
		return err
	}
	err = baseline.Baseline(baselineDir).Apply(action, append(lists, goList), os.Stdout)
	return errors.Join(err, errors.Join(goAPI.mistakes...))
}

// enterCheckout changes to the root directory of delayer's main module.
func enterCheckout(ctx context.Context) error {
	dir, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return fmt.Errorf("finding the directory of %s: %w", module, err)
	}
	return os.Chdir(strings.TrimSpace(string(dir)))
}

// collectLists returns every list but that of the Go API. Some entries are read from the source, and
// others from a binary that it builds and runs.
func collectLists(ctx context.Context, code code, tempDir string) ([]baseline.List, error) {
	binary := filepath.Join(tempDir, "delayer.exe")
	build := exec.CommandContext(ctx, "go", "build", "-ldflags", "-s -w", "-o", binary, "./cmd/delayer")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building delayer: %w\n%s", err, output)
	}
	recordedPeers, err := baseline.Baseline(baselineDir).Recorded("peers")
	if err != nil {
		return nil, err
	}
	observed, observeErr := observeDeployment(ctx, binary, tempDir, recordedPeers)
	commands, commandsErr := commandEntries(ctx, binary)
	metrics, metricsErr := metricEntries(ctx)
	fixtures, fixturesErr := fixtureEntries(os.DirFS("."), code.frameVersions())
	naming, namingErr := namingEntries()
	if err := errors.Join(observeErr, commandsErr, metricsErr, fixturesErr, namingErr); err != nil {
		return nil, err
	}
	return []baseline.List{
		{
			Name:    "commands",
			Why:     "scripts, unit files and config files name them, and rely on their defaults",
			Entries: slices.Concat(commands, configFileEntries(), code.exitStatusEntries()),
		},
		{
			Name:    "headers",
			Why:     "publishers send them, and stored messages have them",
			Entries: code.headerEntries(),
		},
		{
			Name:    "codes",
			Why:     "programs match on them, and stored dead letters have them",
			Entries: slices.Concat(code.errorCodeEntries(), stateEntries()),
		},
		{
			Name:        "subjects",
			Why:         "clients and their permissions name them, and existing deployments have them",
			Entries:     slices.Concat(observed.subjects, naming, code.requestTypeEntries()),
			UsesRenames: true,
		},
		{
			Name:    "peers",
			Why:     "instances of different versions use them with each other during an upgrade",
			Entries: observed.peers,
		},
		{
			Name:    "routes",
			Why:     "probes, scrapers and hooks call them",
			Entries: code.routeEntries(),
		},
		{
			Name:    "metrics",
			Why:     "alerts and dashboards query them, and an alert whose metric is missing never fires",
			Entries: metrics,
		},
		{
			Name:        "json",
			Why:         "programs and other versions of delayer read and write them, and stored values have them",
			Entries:     code.jsonEntries(),
			UsesRenames: true,
		},
		{
			Name:        "fixtures",
			Why:         "users have stored data like this, which every later version must open",
			Entries:     fixtures,
			UsesRenames: true,
		},
	}, nil
}
