package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

var (
	// wrappedLine is the start of a line of help that continues the line above.
	wrappedLine = regexp.MustCompile(`\n {8,}`)
	// flagLine has a flag's shorthand, name, type of value and description.
	flagLine     = regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  +(.*)`)
	variableNote = regexp.MustCompile(`\[\$(\w+)\]`)
	// defaultNote does not match "(default: ...)", which is prose and may be reworded.
	defaultNote = regexp.MustCompile(`\(default ([^)]*)\)`)
	choicesNote = regexp.MustCompile(`: (\w+(?:, \w+)+) \[`)
)

// commandEntries reads the help of a command and of all its subcommands, as a user would.
func commandEntries(ctx context.Context, binary string, command ...string) ([]string, error) {
	name := strings.Join(slices.Concat([]string{"delayer"}, command), " ")
	cmd := exec.CommandContext(ctx, binary, slices.Concat(command, []string{"--help"})...)
	cmd.Env = []string{}
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s --help: %w", name, err)
	}
	entries, subcommands := parseHelp(name, string(output))
	for _, subcommand := range subcommands {
		more, err := commandEntries(ctx, binary, slices.Concat(command, []string{subcommand})...)
		if err != nil {
			return nil, err
		}
		entries = append(entries, more...)
	}
	return entries, nil
}

// parseHelp returns the entries for one command, and the names of its subcommands.
func parseHelp(command, help string) (entries, subcommands []string) {
	entries = []string{command}
	for section := range strings.SplitSeq(wrappedLine.ReplaceAllString(help, " "), "\n\n") {
		title, body, _ := strings.Cut(section, ":\n")
		for line := range strings.Lines(body) {
			switch {
			case title == "Aliases":
				for alias := range strings.SplitSeq(line, ",") {
					entries = append(entries, command+" is called "+strings.TrimSpace(alias))
				}
			case title == "Flags":
				entries = append(entries, flagEntries(command, line)...)
			case strings.HasSuffix(title, " Commands"):
				// cobra provides help and completion.
				if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
					subcommands = append(subcommands, name)
				}
			}
		}
	}
	return entries, subcommands
}

// flagEntries describes the flag on one line of help. Its shorthand and each of its choices have an
// entry of their own, so that a new one is an addition and not a change.
func flagEntries(command, line string) []string {
	match := flagLine.FindStringSubmatch(line)
	if match == nil || match[2] == "--help" {
		return nil
	}
	shorthand, name, valueType, description := match[1], match[2], match[3], match[4]
	flag := command + " " + name

	summary := flag
	if valueType != "" {
		summary += " VALUE"
	}
	if variable := variableNote.FindStringSubmatch(description); variable != nil {
		summary += " $" + variable[1]
	}
	if value := defaultNote.FindStringSubmatch(description); value != nil {
		summary += " = " + value[1]
	}
	entries := []string{summary}
	if shorthand != "" {
		entries = append(entries, flag+" is also "+shorthand)
	}
	if choices := choicesNote.FindStringSubmatch(description); choices != nil && valueType == "word" {
		for choice := range strings.SplitSeq(choices[1], ", ") {
			entries = append(entries, flag+" takes "+choice)
		}
	}
	return entries
}
