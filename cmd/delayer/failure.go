package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// soFar is how far this process's command got, which decides how its failure is reported.
var soFar struct {
	// started is set once the command line and the variables have been accepted.
	started bool
	// printed is set once the command has written to standard output.
	printed atomic.Bool
}

// notingWriter sets a flag when it is written to.
type notingWriter struct {
	io.Writer
	written *atomic.Bool
}

func (w notingWriter) Write(data []byte) (int, error) {
	w.written.Store(true)
	return w.Writer.Write(data)
}

// reportFailure prints the error that ended a command. With --json, standard output gets it as JSON.
// If the command has already printed a result there, standard error gets the JSON in place of the
// text, so that neither stream has two kinds of output.
func reportFailure(root *cobra.Command, err error) {
	asJSON, _ := root.PersistentFlags().GetBool("json") // The flag exists.
	failure := describeFailure(err)
	if !soFar.started {
		asJSON = asksForJSON(root, os.Args[1:])
		failure = &api.Error{Code: "usage", Text: err.Error()}
	}
	// Many errors quote an argument, which may be a secret in the wrong place.
	failure.Text = connect.Redact(failure.Text)
	if asJSON && soFar.printed.Load() {
		_ = show(printer{out: os.Stderr, asJSON: true}, failure, nil) // There is nowhere to report this.
		return
	}
	if asJSON {
		_ = show(printer{out: os.Stdout, asJSON: true}, failure, nil) // The text follows all the same.
	}
	fmt.Fprintln(os.Stderr, "delayer:", display.EscapeLines(failure.Text))
}

// asksForJSON looks for --json in a command line that could not be parsed, and then for its variable.
func asksForJSON(root *cobra.Command, args []string) bool {
	_, value := variableOf(root.PersistentFlags().Lookup("json"))
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if arg == "--json" {
			value = "true"
		} else if given, found := strings.CutPrefix(arg, "--json="); found {
			value = given
		}
	}
	asJSON, _ := strconv.ParseBool(normalizeBool(value))
	return asJSON
}

// describeFailure gives an error the code that programs match on. A sidecar's code, or that of a
// refusal, stays as it is.
func describeFailure(err error) *api.Error {
	text := err.Error()
	if failure, found := errors.AsType[*api.Error](err); found && failure.Code != "" {
		return &api.Error{Code: failure.Code, Text: text}
	}
	if refusal, found := errors.AsType[*problem.Error](err); found {
		return &api.Error{Code: refusal.Code, Text: text}
	}
	switch {
	case errors.Is(err, client.ErrUnconfirmed):
		return &api.Error{Code: "unconfirmed", Text: text}
	case errors.Is(err, errNoDueTime):
		return &api.Error{Code: problem.NoSchedule, Text: text}
	case errors.Is(err, remote.ErrInterrupted):
		return &api.Error{Code: "interrupted", Text: text}
	case errors.Is(err, context.DeadlineExceeded):
		return &api.Error{Code: "timeout", Text: text}
	case errors.Is(err, nats.ErrPermissionViolation), errors.Is(err, nats.ErrAuthorization):
		return &api.Error{Code: "denied", Text: text}
	case api.IsFull(err):
		return &api.Error{Code: api.LogFull, Text: text}
	case api.IsTooLarge(err), errors.Is(err, nats.ErrMaxPayload):
		return &api.Error{Code: problem.TooLarge, Text: text}
	case errors.Is(err, client.ErrInvalid):
		return &api.Error{Code: api.Malformed, Text: text}
	case errors.Is(err, deadstore.ErrNotFound):
		return &api.Error{Code: api.NotFound, Text: text}
	case errors.Is(err, client.ErrUnavailable), errors.Is(err, nats.ErrNoResponders),
		errors.Is(err, natsjs.ErrStreamNotFound), errors.Is(err, natsjs.ErrBucketNotFound):
		return &api.Error{Code: "unavailable", Text: text}
	case isLocalFile(err):
		return &api.Error{Code: "file", Text: text}
	case connect.IsUnreachable(err):
		return &api.Error{Code: "unreachable", Text: text}
	}
	return &api.Error{Code: "failed", Text: text}
}

// isLocalFile reports whether an error is about a file on this machine.
func isLocalFile(err error) bool {
	var failure *os.PathError
	return errors.As(err, &failure)
}
