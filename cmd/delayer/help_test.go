package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/help"
)

// withSubcommands returns a command and all commands below it.
func withSubcommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		all = append(all, withSubcommands(sub)...)
	}
	return all
}

func TestTheHelpListsTheCommandsInGroups(t *testing.T) {
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetArgs([]string{"--help"})
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}

	commandRow := regexp.MustCompile(`(?m)^  (\w+) `)
	var got []string
	for section := range strings.SplitSeq(out.String(), "\n\n") {
		title, rows, _ := strings.Cut(section, "\n")
		if !strings.HasSuffix(title, "Commands:") {
			continue
		}
		for _, match := range commandRow.FindAllStringSubmatch(rows, -1) {
			title += " " + match[1]
		}
		got = append(got, title)
	}
	want := []string{
		"Sidecar Commands: serve provision demo version",
		"Message Commands: pub cancel move get ls block unblock cron",
		"Operator Commands: status doctor pause resume dead processors export import",
		"Partition Commands: assign consume",
		"Additional Commands: help completion",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryHelpFitsItsWidthAndLosesNoWord(t *testing.T) {
	words := func(text string) []string { return strings.Fields(strings.ReplaceAll(text, "\\\n", "")) }
	for _, cmd := range withSubcommands(newRoot()) {
		unwrapped := words(help.Render(cmd, 10_000))
		for width := 52; width <= 130; width++ {
			text := help.Render(cmd, width)
			for line := range strings.SplitSeq(text, "\n") {
				if len(line) > width {
					t.Fatalf("%s: this line is wider than %d columns: %q", cmd.CommandPath(), width, line)
				}
			}
			if !slices.Equal(words(text), unwrapped) {
				t.Fatalf("%s: the words change at %d columns:\n%s", cmd.CommandPath(), width, text)
			}
		}
	}
}
