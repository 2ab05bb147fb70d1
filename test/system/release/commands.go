package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

var (
	flagLine = regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  +(.*)`)
	variable = regexp.MustCompile(`\[\$(\w+)\]`)
	// A default that is told in words, after a colon, is free to be reworded.
	defaultValue = regexp.MustCompile(`\(default ([^)]*)\)`)
	choices      = regexp.MustCompile(`: (\w+(?:, \w+)+) \[`)
)

// commandLines reads the real binary's help, as a user does.
func commandLines(ctx context.Context) ([]string, error) {
	dir, err := os.MkdirTemp("", "delayer-release-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary := filepath.Join(dir, "delayer.exe")
	if output, err := exec.CommandContext(ctx, "go", "build", "-ldflags", "-s -w", "-o", binary, "./cmd/delayer").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building delayer: %w\n%s", err, output)
	}
	var lines []string
	for _, key := range conf.SettingKeys {
		lines = append(lines, "config file: "+key)
	}
	for _, key := range source.Options {
		lines = append(lines, "config file: sources."+key)
	}
	for queue := [][]string{nil}; len(queue) > 0; queue = queue[1:] {
		command := exec.CommandContext(ctx, binary, slices.Concat(queue[0], []string{"--help"})...)
		command.Env = []string{}
		help, err := command.Output()
		if err != nil {
			return nil, fmt.Errorf("the help of delayer %s: %w", queue[0], err)
		}
		lines = append(lines, helpLines(strings.Join(slices.Concat([]string{"delayer"}, queue[0]), " "), string(help))...)
		for _, line := range section(string(help), "Available Commands") {
			// These two are cobra's.
			if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
				queue = append(queue, slices.Concat(queue[0], []string{name}))
			}
		}
	}
	return lines, nil
}

func section(help, title string) []string {
	_, rest, _ := strings.Cut(help, "\n"+title+":\n")
	rest, _, _ = strings.Cut(rest, "\n\n")
	return slices.Collect(strings.Lines(rest))
}

// helpLines has a line for each fact, so that a new shorthand or choice is an addition.
func helpLines(command, help string) []string {
	lines := []string{command}
	for _, alias := range strings.Fields(strings.ReplaceAll(strings.Join(section(help, "Aliases"), ""), ",", "")) {
		lines = append(lines, command+" is called "+alias)
	}
	for _, line := range section(help, "Flags") {
		parts := flagLine.FindStringSubmatch(line)
		if parts == nil || parts[2] == "--help" {
			continue
		}
		flag, usage := command+" "+parts[2], parts[4]
		summary := flag
		if parts[3] != "" {
			summary += " VALUE"
		}
		if name := variable.FindStringSubmatch(usage); name != nil {
			summary += " $" + name[1]
		}
		if value := defaultValue.FindStringSubmatch(usage); value != nil {
			summary += " = " + value[1]
		}
		if lines = append(lines, summary); parts[1] != "" {
			lines = append(lines, flag+" is also "+parts[1])
		}
		if words := choices.FindStringSubmatch(usage); words != nil && parts[3] == "word" {
			for word := range strings.SplitSeq(words[1], ", ") {
				lines = append(lines, flag+" takes "+word)
			}
		}
	}
	return lines
}
