// Command delayer runs the sidecar, and talks to a running one.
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

	"github.com/nats-delayer/delayer/internal/ops/version"
)

// Exit statuses.
const (
	exitFailure = 1
	// exitNotDone is a true answer that is not the one hoped for: too_late or not_found.
	exitNotDone     = 3
	exitInterrupted = 130
)

// errNotDone ends a command whose output has already said why.
var errNotDone = errors.New("not done")

var errInterrupted = errors.New("interrupted")

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := interruptible()
	defer stop()
	switch err := withCause(ctx, newRoot().ExecuteContext(ctx)); {
	case errors.Is(err, errNotDone):
		return exitNotDone
	case err != nil:
		fmt.Fprintln(os.Stderr, "delayer:", printableLines(err.Error()))
		return exitFailure
	}
	return 0
}

// interruptible ends the context at the first signal, and the process at the second.
func interruptible() (context.Context, context.CancelFunc) {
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

// withCause keeps an error's own words, and puts why the context ended in the place of "context canceled".
func withCause(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if cause == nil || !errors.Is(err, context.Canceled) {
		return err
	}
	before, after, _ := strings.Cut(err.Error(), context.Canceled.Error())
	if errors.Is(cause, context.Canceled) {
		if cause = errInterrupted; before == "" {
			after += "; a change that was sent may still apply"
		}
	}
	return fmt.Errorf("%s%w%s", before, cause, after)
}

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting, cobra.EnableCaseInsensitive = false, true
	var g globals
	root := &cobra.Command{
		Use:   "delayer",
		Short: "Delayed messages for NATS JetStream, with a cancel whose answer is true",
		Long: `Delayed messages for NATS JetStream, with a cancel whose answer is true.

Run "delayer serve" beside nats-server. Then publish to delay.<subject> with the
header Delayer-In or Delayer-At, from any NATS client or with "delayer pub".`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd) },
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	g.register(root.PersistentFlags())
	root.AddCommand(
		newServe(&g), newDemo(&g),
		newPub(&g), newCancel(&g), newMove(&g), newGet(&g), newLs(&g), newStatus(&g), newDoctor(&g), newDead(&g), newProcessors(&g),
		newPause(&g), newResume(&g), newCron(&g), newAssign(&g), newConsume(&g), newExport(&g), newImport(&g),
	)
	nameVariables(root)
	return root
}

// arguments checks the number of a command's arguments, and shows its usage if that is wrong.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments (%d); usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

// argument is the argument at an index, or "" if it was left out.
func argument(args []string, index int) string {
	if index < len(args) {
		return args[index]
	}
	return ""
}

// parent is a command that only has others under it.
func parent(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}
