package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/ops/shell"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// commands writes the shell commands that findings suggest. Each command has the flags that take it
// to the server and the deployment being examined.
type commands struct {
	names        names.Deployment
	connectFlags []string
}

// nats returns a command of the nats CLI.
func (c commands) nats(arguments ...string) string {
	return "nats " + shell.Join(slices.Concat(arguments, c.connectFlags)...)
}

// delayer returns a delayer command.
func (c commands) delayer(arguments ...string) string {
	if c.names.Name != names.DefaultName {
		arguments = append(arguments, "--name="+c.names.Name)
	}
	if c.names.Prefix != names.DefaultPrefix {
		arguments = append(arguments, "--prefix="+c.names.Prefix)
	}
	return "delayer " + shell.Join(slices.Concat(arguments, c.connectFlags)...)
}

// serve returns the command that starts a sidecar. It leaves out flags that have their default.
func (c commands) serve(subjects []string, partitions, replicas int) string {
	arguments := []string{"serve"}
	if subjects != nil && !slices.Equal(subjects, []string{">"}) {
		arguments = append(arguments, "--subjects="+strings.Join(subjects, ","))
	}
	if partitions > 0 {
		arguments = append(arguments, fmt.Sprint("--partitions=", partitions))
	}
	if replicas > 0 {
		arguments = append(arguments, fmt.Sprint("--replicas=", replicas))
	}
	return c.delayer(arguments...)
}
