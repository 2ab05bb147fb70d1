package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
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

// withLayout returns "delayer serve" or "delayer provision", with the flags that shape the streams. It leaves out
// those that have their default.
func (c commands) withLayout(verb string, layout streams.Layout, more ...string) string {
	const mebibyte = 1 << 20
	arguments := append([]string{verb}, more...)
	if layout.Subjects != nil && !slices.Equal(layout.Subjects, []string{">"}) {
		arguments = append(arguments, "--subjects="+strings.Join(layout.Subjects, ","))
	}
	if layout.Partitions > 0 {
		arguments = append(arguments, fmt.Sprint("--partitions=", layout.Partitions))
	}
	if layout.Replicas > 0 {
		arguments = append(arguments, fmt.Sprint("--replicas=", layout.Replicas))
	}
	switch size := int64(layout.Budget); {
	case size%mebibyte != 0:
		arguments = append(arguments, fmt.Sprint("--max-bytes=", size))
	case size > 0:
		arguments = append(arguments, fmt.Sprintf("--max-bytes=%dMiB", size/mebibyte))
	}
	return c.delayer(arguments...)
}
