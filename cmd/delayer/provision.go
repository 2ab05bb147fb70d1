package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/admin"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/settings"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar"
)

type provisionCommand struct {
	globals    *globals
	settings   sidecar.Config
	configFile string
	maxPayload int64
	apply      bool
	groups     bool
}

func newProvision(g *globals) *cobra.Command {
	c := &provisionCommand{globals: g}
	cmd := &cobra.Command{
		Use:   "provision",
		Short: "Print or create the streams and buckets, for a login that may not",
		Long: `Print the streams and buckets that "delayer serve" would create, given the same flags,
variables or --config. Each line is the JSON that "nats stream add --config" takes.

Printing needs no server. So give --replicas 3 for a cluster, and --max-payload if the server's
is below 1MiB.

With --apply, it creates those that are missing, checks those that exist, and gives each its
share of --max-bytes. That is safe to repeat.`,
		Example: `  delayer provision --max-bytes 256MiB --replicas 3 > streams.jsonl
  delayer provision --config delayer.yaml --apply --creds admin.creds`,
		Args: argCount(0, 0),
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.apply, "apply", false, "create them on the server, instead of printing them")
	flags.BoolVar(&c.groups, "groups", false, "add the bucket of the consumer groups")
	flags.StringVar(&c.configFile, "config", "", "`file` of settings, the same as for \"serve\"")
	flags.Var(newSizeFlag(&c.maxPayload, 1<<20), "max-payload", "the server's max_payload; --apply asks the server")

	// The settings that shape no stream are accepted too, so that the same ones can be given as to "serve".
	ofServe := pflag.NewFlagSet("", pflag.ContinueOnError)
	registerSettings(ofServe, &c.settings)
	ofServe.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	for _, name := range []string{"subjects", "partitions", "replicas", "max-bytes"} {
		ofServe.Lookup(name).Hidden = false
	}
	ofServe.Lookup("replicas").Usage = `number of replicas; without it, 1 is printed, and --apply chooses as "serve" does`
	flags.AddFlagSet(ofServe)
	return cmd
}

func (c *provisionCommand) run(cmd *cobra.Command, _ []string) error {
	if c.configFile != "" {
		file, err := settings.ReadFile(c.configFile)
		if err != nil {
			return err
		}
		if err := settings.Apply(file, cmd.Flags(), isGiven); err != nil {
			return err
		}
	}
	wanted := admin.Streams{Groups: c.groups, Deployment: jetstream.Deployment{
		Name:       c.globals.name,
		Prefix:     c.globals.prefix,
		Subjects:   c.settings.Subjects,
		Partitions: c.settings.Partitions,
		Replicas:   c.settings.Replicas,
		MaxBytes:   c.settings.MaxBytes,
		MaxPayload: c.maxPayload,
	}}
	configs, err := wanted.Configs()
	if err != nil {
		return err
	}
	p := c.globals.printer(cmd)
	if c.apply {
		return c.create(cmd.Context(), wanted, p, cmd.ErrOrStderr())
	}
	return printConfigs(p.out, configs)
}

// printConfigs prints one stream to a line, because "nats stream add --config" takes one at a time.
func printConfigs(out io.Writer, configs []natsjs.StreamConfig) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, config := range configs {
		if err := encoder.Encode(config); err != nil {
			return err
		}
	}
	return nil
}

func (c *provisionCommand) create(ctx context.Context, wanted admin.Streams, p printer, warnings io.Writer) error {
	conn, err := connect.Once(c.globals.connection, c.globals.timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := conn.JetStream()
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	report, err := wanted.Apply(ctx, js, c.globals.timeout, logger)
	if err != nil {
		return err
	}
	return show(p, report, func(t *table) {
		t.row("STREAM", "REPLICAS", "MAX BYTES", "RESULT")
		for _, stream := range report.Streams {
			limit := "no limit"
			if stream.MaxBytes > 0 {
				limit = humanize.IBytes(uint64(stream.MaxBytes))
			}
			t.row(stream.Name, fmt.Sprint(stream.Replicas), limit, stream.Result)
		}
	})
}
