// Package help prints a cobra command's help, wrapped to the width of the terminal.
//
// The sections are those of cobra's own help. In a list of commands or flags, a line that is
// indented by eight spaces or more continues the row above it. The compatibility guard and the
// tests of the manual rely on that.
package help

import (
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

const (
	// defaultWidth applies when the output is not a terminal.
	defaultWidth = 80
	// minWidth applies when the terminal is too narrow to lay anything out.
	minWidth = 40
)

// Install makes a command and its subcommands print their help with this package.
func Install(root *cobra.Command) {
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		if err := write(cmd.OutOrStdout(), cmd); err != nil {
			cmd.PrintErrln(err)
		}
	})
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		return write(cmd.OutOrStderr(), cmd)
	})
}

func write(out io.Writer, cmd *cobra.Command) error {
	_, err := io.WriteString(out, Render(cmd, widthOf(out)))
	return err
}

func widthOf(out io.Writer) int {
	file, isFile := out.(*os.File)
	if !isFile {
		return defaultWidth
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil || width == 0 {
		return defaultWidth
	}
	return max(width, minWidth)
}

// Render returns a command's help for the given number of columns.
func Render(cmd *cobra.Command, width int) string {
	p := &page{width: width}
	if cmd.Long != "" {
		p.prose(cmd.Long)
	} else {
		p.prose(cmd.Short)
	}

	p.heading("Usage:")
	if cmd.Runnable() {
		p.wrap("  ", "      ", strings.Fields(cmd.UseLine()))
	}
	if cmd.HasAvailableSubCommands() {
		p.line("  " + cmd.CommandPath() + " [command]")
	}
	if len(cmd.Aliases) > 0 {
		p.heading("Aliases:")
		p.line("  " + cmd.NameAndAliases())
	}
	if cmd.HasExample() {
		p.heading("Examples:")
		for example := range strings.Lines(cmd.Example) {
			p.shellCommand(example)
		}
	}

	p.tables(commandTables(cmd)...)
	p.tables(flagTable("Flags:", cmd.LocalFlags()))
	p.tables(flagTable("Global Flags:", cmd.InheritedFlags()))

	if cmd.HasAvailableSubCommands() {
		p.line("")
		p.prose(`Use "` + cmd.CommandPath() + ` [command] --help" for more information about a command.`)
	}
	return p.text.String()
}

// commandTables returns a table for each group of subcommands, and a last table for the rest.
func commandTables(cmd *cobra.Command) []table {
	var tables []table
	for _, group := range cmd.Groups() {
		tables = append(tables, commandTable(cmd, group.Title, group.ID))
	}
	if len(tables) == 0 {
		return []table{commandTable(cmd, "Available Commands:", "")}
	}
	return append(tables, commandTable(cmd, "Additional Commands:", ""))
}

func commandTable(parent *cobra.Command, title, groupID string) table {
	t := table{title: title}
	for _, cmd := range parent.Commands() {
		isListed := cmd.IsAvailableCommand() || cmd.Name() == "help"
		if isListed && cmd.GroupID == groupID {
			t.rows = append(t.rows, row{name: "  " + cmd.Name(), description: cmd.Short})
		}
	}
	return t
}

// flagLine splits a line of pflag's help at the gap between the flag and its description.
var flagLine = regexp.MustCompile(`(?m)^( +-.*?)   +(.*)$`)

// flagTable has pflag describe the flags, with their types and defaults. It does not use pflag's
// wrapping, which gives up on the rest of a description when it meets a long word.
func flagTable(title string, flags *pflag.FlagSet) table {
	t := table{title: title}
	for _, match := range flagLine.FindAllStringSubmatch(flags.FlagUsages(), -1) {
		t.rows = append(t.rows, row{name: match[1], description: match[2]})
	}
	return t
}
