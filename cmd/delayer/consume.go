package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/nats-delayer/delayer/assign"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

type consumeCommand struct {
	*globals
	config          assign.GroupConfig
	http, httpToken string
	count           int

	// mu keeps the partitions' lines apart.
	mu      sync.Mutex
	out     io.Writer
	printed int
	stop    context.CancelCauseFunc
}

// consumed is a message as a line of JSON.
type consumed struct {
	Partition  int       `json:"partition"`
	Seq        uint64    `json:"seq"`
	Time       time.Time `json:"time"`
	Deliveries uint64    `json:"deliveries"`
	Subject    string    `json:"subject"`
	api.Content
}

var errEnough = errors.New("as many messages as asked for are printed")

func newConsume(g *globals) *cobra.Command {
	c := &consumeCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "consume [STREAM] --group NAME",
		Short: "Join a consumer group, and print what it gets",
		Long: `Join a consumer group, and print the messages of this instance's partitions, one
to a line. They are acknowledged, so no other member of the group gets them. It
needs no sidecar. STREAM, --subject and --partitions are fixed when the group
first runs; the last two are read from a subject transform with a partition().`,
		Example: "  delayer consume ORDERS --group billing --subject 'orders.{partition}.>' --partitions 12",
		Args:    arguments(0, 1),
		RunE:    c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.config.Name, "group", "", "`name` of the group")
	flags.StringVar(&c.config.Subject, "subject", "", "`pattern` of the stream's subjects, with the token {partition}")
	flags.IntVar(&c.config.Partitions, "partitions", 0, "how many partitions the subjects have")
	registerSeat(flags, &c.config.InstanceIndexes, &c.config.InstanceCount, &c.config.Mapping)
	flags.StringVar(&c.http, "http", "off", "`address` of /reconfigure, or off")
	flags.StringVar(&c.httpToken, "http-token", "", tokenHelp)
	flags.IntVar(&c.count, "count", 0, "stop after this many messages")
	return cmd
}

func (c *consumeCommand) run(cmd *cobra.Command, args []string) error {
	if c.config.Name == "" || c.count < 0 {
		return fmt.Errorf("give --group, and no --count below 1; usage: %s", cmd.UseLine())
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	conn, err := c.connectForEver(logger)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := provision.JetStream(conn, c.jsDomain, c.jsAPIPrefix)
	if err != nil {
		return err
	}
	c.config.Stream, c.config.Deployment, c.config.Logger, c.config.Handle = argument(args, 0), c.deployment, logger, c.print
	group, err := assign.NewGroup(js, c.config)
	if err != nil {
		return err
	}
	listener, err := listenHTTP(cmd.Context(), c.http)
	if err != nil {
		return err
	}
	if listener != nil {
		defer httpguard.Serve(listener, httpguard.Protect(group.Handler(), listener.Addr(), c.httpToken), logger)()
		logger.Info("taking moves", "url", "http://"+listener.Addr().String()+"/reconfigure/")
	}

	var ctx context.Context
	c.out = cmd.OutOrStdout()
	ctx, c.stop = context.WithCancelCause(cmd.Context())
	defer c.stop(nil)
	if err := group.Run(ctx); err != nil {
		return err
	}
	if cause := context.Cause(ctx); !errors.Is(cause, errEnough) && !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// print takes no message that it has not written out.
func (c *consumeCommand) print(_ context.Context, m *assign.Message) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count > 0 && c.printed == c.count {
		return errEnough
	}
	if c.json {
		encoder := json.NewEncoder(c.out)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(consumed{m.Partition, m.Sequence, m.Time.UTC(), m.Deliveries, m.Subject, api.ContentOf(m.Header, m.Data)})
	} else {
		_, err = fmt.Fprintf(c.out, "[%d] #%d %s  %s\n", m.Partition, m.Sequence, printable(m.Subject), printable(string(m.Data)))
	}
	if c.printed++; err != nil {
		c.stop(err)
	} else if c.printed == c.count {
		c.stop(errEnough)
	}
	return err
}
