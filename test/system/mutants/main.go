// Command mutants takes one safeguard at a time out of delayer, and requires that the simulation and
// the end-to-end tests notice. It patches by go's -overlay, and never edits the tree.
//
//	go run -C test/system ./mutants                                   try them all
//	go run -C test/system ./mutants -only fence -binary bin/unfenced  only build one
//	go run -C test/system ./mutants -only fence -overlay bin/mutants  only write its overlay, and print the path
//
// Relative paths are from the repository's root.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

const seeds = "300"

func main() {
	only := flag.String("only", "", "one of fence, barrier, lookups, read-back, msg-id, mark and fetch")
	binary := flag.String("binary", "", "build that mutant of delayer at this path, and test nothing")
	overlay := flag.String("overlay", "", "write that mutant's overlay in this directory, and test nothing")
	flag.Parse()
	if err := run(*only, *binary, *overlay); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(only, binary, overlayDir string) error {
	if err := os.Chdir("../.."); err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return only != "" && m.name != only })
	if len(chosen) == 0 || only == "" && binary+overlayDir != "" {
		return fmt.Errorf("-only is %q; name a mutant, as -help lists them", only)
	}
	if overlayDir != "" {
		overlay, err := chosen[0].writeOverlay(overlayDir)
		fmt.Println(overlay)
		return err
	}
	dir, err := os.MkdirTemp("", "delayer-mutants-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	var failures []error
	for _, m := range chosen {
		overlay, err := m.writeOverlay(dir)
		if err == nil && binary != "" {
			_, err = goTool(overlay, "build", "-o", binary, "./cmd/delayer")
		} else if err == nil {
			err = errors.Join(m.trySimulation(overlay), m.tryEndToEnd(overlay))
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return errors.Join(failures...)
}

// goTool gives the overlay by GOFLAGS, so that the binary that a test builds has it too.
func goTool(overlay string, args ...string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "go", args...)
	if overlay != "" {
		cmd.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+overlay)
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

// Only a broken promise counts, and not a failure to compile or a panic.
var brokenPromise = regexp.MustCompile(`seed (\d+) breaks:\s+((?:P\d|takeover): .*)`)

func (m mutant) trySimulation(overlay string) error {
	simulate := func(overlay, first, count string) (string, error) {
		return goTool(overlay, "test", "-vet=off", cmp.Or(m.simulation, "./sidecar"), "-run", "SimulationKeeps",
			"-sim.seed", first, "-sim.seeds", count, "-sim.require-checks=false")
	}
	output, err := simulate(overlay, "1", seeds)
	found := brokenPromise.FindStringSubmatch(output)
	if found == nil {
		return errors.Join(errors.New("the simulation found no broken promise in "+seeds+" seeds"), err)
	}
	if _, err := simulate("", found[1], "1"); err != nil {
		return fmt.Errorf("it fails with no patch too: %w", err)
	}
	fmt.Printf("%-9s  caught by seed %s: %s\n", m.name, found[1], found[2])
	return nil
}

func (m mutant) tryEndToEnd(overlay string) error {
	if m.endToEnd == nil {
		return nil
	}
	args := []string{"test", "-C", "test/system", "-vet=off", "./e2e", "-run", "^(" + strings.Join(m.endToEnd, "|") + ")$"}
	if _, err := goTool("", args...); err != nil {
		return fmt.Errorf("it fails with no patch too: %w", err)
	}
	output, err := goTool(overlay, args...)
	for _, test := range m.endToEnd {
		if !strings.Contains(output, "--- FAIL: "+test+" ") {
			return errors.Join(errors.New(test+" did not catch it"), err)
		}
		fmt.Printf("%-9s  caught by %s\n", m.name, test)
	}
	return nil
}
