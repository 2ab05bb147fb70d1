package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/assign"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/serve"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

type consumeCommand struct {
	globals   *globals
	config    assign.GroupConfig
	http      string
	httpToken string
	count     int
}

func newConsume(g *globals) *cobra.Command {
	c := &consumeCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "consume [STREAM] --group NAME",
		Short: "Join a consumer group, and print its messages",
		Long: `Join a consumer group, and print the messages of this instance's partitions, one per line.
The messages are acknowledged, so no other member of the group gets them. This needs no sidecar.

STREAM, --subject and --partitions are fixed when the group first runs. If the stream has a subject
transform with partition(), the last two are read from that transform.`,
		Example: "  delayer consume ORDERS --group billing --subject 'orders.{partition}.>' --partitions 12",
		Args:    argCount(0, 1),
		RunE:    c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.config.Name, "group", "", "`name` of the group")
	flags.StringVar(&c.config.Subject, "subject", "", "`pattern` of the stream's subjects, with the token {partition}")
	flags.IntVar(&c.config.Partitions, "partitions", 0, "number of partitions in the stream's subjects")
	registerInstance(flags, &c.config.InstanceIndexes, &c.config.InstanceCount, &c.config.Mapping)
	flags.StringVar(&c.http, "http", "off", "`address` of /reconfigure, or off")
	flags.StringVar(&c.httpToken, "http-token", "", httpTokenHelp)
	flags.IntVar(&c.count, "count", 0, "stop after this many messages")
	return cmd
}

func (c *consumeCommand) run(cmd *cobra.Command, args []string) error {
	if c.config.Name == "" {
		return fmt.Errorf("give --group with the name of a consumer group; usage: %s", cmd.UseLine())
	}
	if c.count < 0 {
		return fmt.Errorf("--count %d: use 1 or more, or leave the flag out", c.count)
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	conn, err := connect.Forever(c.globals.connection, logger)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := conn.JetStream()
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	output := &messagePrinter{printer: c.globals.printer(cmd), limit: c.count, stop: stop}
	c.config.Stream = optionalArg(args, 0)
	c.config.Deployment = c.globals.name
	c.config.Logger = logger
	c.config.Handle = output.handle
	group, err := assign.NewGroup(js, c.config)
	if err != nil {
		return err
	}

	listener, err := serve.ListenHTTP(ctx, c.http)
	if err != nil {
		return err
	}
	if listener != nil {
		handler := httpguard.Protect(group.Handler(), listener.Addr(), c.httpToken)
		stopHTTP := httpguard.Serve(listener, handler, logger)
		defer stopHTTP()
		logger.Info("serving /reconfigure", "url", "http://"+listener.Addr().String()+"/reconfigure/")
	}

	if err := group.Run(ctx); err != nil {
		return err
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, errCountReached) || errors.Is(cause, context.Canceled) {
		return nil
	}
	return cause
}

// consumed is the JSON of a message. Each message is printed on one line.
type consumed struct {
	Partition  int       `json:"partition"`
	Seq        uint64    `json:"seq"`
	Time       time.Time `json:"time"`
	Deliveries uint64    `json:"deliveries"`
	Subject    string    `json:"subject"`
	api.Content
}

var errCountReached = errors.New("the number of messages given by --count has been printed")

// messagePrinter prints a group's messages. Each partition calls handle on its own goroutine.
type messagePrinter struct {
	printer printer
	// limit is how many messages to print, or zero for no limit.
	limit int
	// stop ends the command, once the limit is reached or a write fails.
	stop context.CancelCauseFunc

	// mu guards printed, and keeps the lines of different partitions apart.
	mu      sync.Mutex
	printed int
}

// handle prints a message. If it cannot, it returns an error, so the message is not acknowledged.
func (mp *messagePrinter) handle(_ context.Context, message *assign.Message) error {
	mp.mu.Lock()
	defer mp.mu.Unlock()
	if mp.limit > 0 && mp.printed == mp.limit {
		return errCountReached
	}
	if err := mp.write(message); err != nil {
		mp.stop(err)
		return err
	}
	mp.printed++
	if mp.printed == mp.limit {
		mp.stop(errCountReached)
	}
	return nil
}

func (mp *messagePrinter) write(message *assign.Message) error {
	if !mp.printer.asJSON {
		_, err := fmt.Fprintf(mp.printer.out, "[%d] #%d %s  %s\n",
			message.Partition, message.Sequence, display.Escape(message.Subject), display.Escape(string(message.Data)))
		return err
	}
	encoder := json.NewEncoder(mp.printer.out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(consumed{
		Partition:  message.Partition,
		Seq:        message.Sequence,
		Time:       message.Time.UTC(),
		Deliveries: message.Deliveries,
		Subject:    message.Subject,
		Content:    api.ContentOf(message.Header, message.Data),
	})
}
