// Command delayer runs the sidecar, and talks to a running sidecar.
//
// This package defines the commands and their flags, and prints their results. The work is done by
// the packages in its internal directory.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/help"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/ops/version"
)

// The exit statuses.
const (
	exitFailure = 1
	// exitNotDone means that the request was answered, but with too_late or not_found.
	exitNotDone     = 3
	exitInterrupted = 130
)

// errNotDone ends a command with exitNotDone. It is not printed, because the command's output has
// already given the reason.
var errNotDone = errors.New("not done")

func main() { os.Exit(run()) }

// run runs the command line, and returns the exit status.
func run() int {
	ctx, stop := handleSignals()
	defer stop()
	root := newRoot()
	err := root.ExecuteContext(ctx)
	err = remote.ExplainCancellation(ctx, err)
	switch {
	case errors.Is(err, errNotDone):
		return exitNotDone
	case err != nil:
		reportFailure(root, err)
		return exitFailure
	}
	return 0
}

// handleSignals returns a context that ends at the first signal. A second signal ends the process.
func handleSignals() (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		os.Exit(exitInterrupted)
	}()
	return ctx, stop
}

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	cobra.EnableCaseInsensitive = true
	root := &cobra.Command{
		Use:   "delayer",
		Short: "Delayed, cancellable messages for NATS JetStream",
		Long: `delayer adds delayed, cancellable messages to NATS JetStream.

Run "delayer serve" next to nats-server. Then publish to delay.<subject> with the header Delayer-In
or Delayer-At, from any NATS client or with "delayer pub".`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := readEnvironment(cmd)
			soFar.started = err == nil
			return err
		},
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.SetGlobalNormalizationFunc(acceptNATSAliases)
	help.Install(root)

	g := &globals{}
	g.register(root.PersistentFlags())
	addGroup(root, "Sidecar", newServe(g), newProvision(g), newDemo(g), newVersion(g))
	addGroup(root, "Message",
		newPub(g), newCancel(g), newMove(g), newGet(g), newLs(g), newBlock(g), newUnblock(g), newCron(g))
	addGroup(root, "Operator",
		newStatus(g), newDoctor(g), newPause(g), newResume(g), newDead(g), newProcessors(g), newExport(g), newImport(g))
	addGroup(root, "Partition", newAssign(g), newConsume(g))

	wrapAllWholeFlags(root)
	bindVariables(root)
	disableFileCompletion(root)
	return root
}

// explainFlagError says where to find a command's flags.
func explainFlagError(cmd *cobra.Command, err error) error {
	text := err.Error()
	// With one dash, as in -psecret or -password=secret, the library quotes the rest of the argument too.
	if unknown, isUnknown := errors.AsType[*pflag.NotExistError](err); isUnknown && unknown.GetSpecifiedShortnames() != "" {
		text = "unknown shorthand flag: -" + unknown.GetSpecifiedName() + " (a long flag needs two dashes)"
	} else if isUnknown {
		text, _, _ = strings.Cut(text, "=")
	}
	return fmt.Errorf(`%s; see "%s --help"`, text, cmd.CommandPath())
}

// addGroup adds commands that the help lists under one heading.
func addGroup(root *cobra.Command, name string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: name, Title: name + " Commands:"})
	for _, cmd := range commands {
		cmd.GroupID = name
		root.AddCommand(cmd)
	}
}

// newParent returns a command that only holds subcommands. On its own it prints its help.
func newParent(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(subcommands...)
	return cmd
}

// disableFileCompletion keeps the shell from offering file names, unless a command asks for them.
func disableFileCompletion(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, sub := range cmd.Commands() {
		disableFileCompletion(sub)
	}
}

// argCount checks the number of a command's arguments. Its error shows the command's usage.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments (%d); usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

// optionalArg returns the argument at a position, or "" if it was left out.
func optionalArg(args []string, position int) string {
	if position < len(args) {
		return args[position]
	}
	return ""
}
