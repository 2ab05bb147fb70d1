package main

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/serve"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/settings"
	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/sidecar"
)

const defaultHTTP = "127.0.0.1:7420"

const httpTokenHelp = "`secret` that --http requires for everything but the health checks and the metrics; " +
	"without a token, the rest is served only on a loopback address"

type serveCommand struct {
	globals   *globals
	config    serve.Config
	logFormat string
	logLevel  string
}

func newServe(g *globals) *cobra.Command {
	c := &serveCommand{globals: g, logFormat: "text", logLevel: "info"}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the sidecar",
		Long: `Run the sidecar. It creates its streams and buckets, waits for the server if that is not
up yet, and reconnects for as long as it runs.

--allow-targets, --retry-for, --history and --index-limit belong to the deployment. A new value
takes effect once no running instance has another.

The first interrupt lets the deliveries in progress finish. A second interrupt exits at once.`,
		Example: `  delayer serve -s nats://localhost:4222
  delayer serve --embedded --store ./data`,
		Args: argCount(0, 0),
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.config.Embedded, "embedded", false, "run nats-server inside this process")
	flags.StringVar(&c.config.Store, "store", "delayer-data", "`directory` in which the embedded server stores messages")
	flags.StringVar(&c.config.Listen, "listen", "127.0.0.1:4222",
		"`address` of the embedded server; port 0 picks a free port")
	flags.Var(syncFlag{&c.config.Sync}, "sync",
		"how often the embedded server syncs to disk: always, which is before each acknowledgement, or a duration")
	flags.StringVar(&c.config.HTTP, "http", defaultHTTP,
		"`address` of the dashboard, /healthz, /readyz, /metrics and /reconfigure, or off")
	flags.StringVar(&c.config.Sidecar.HTTPToken, "http-token", "", httpTokenHelp+
		"; if NATS has a login, the dashboard then needs a token from a file that the log names")
	flags.StringVar(&c.config.Pprof, "pprof", "", "`address` on which to serve Go's profiles, with no authentication")
	flags.StringVar(&c.config.Sidecar.ProcessorsFile, "config", "",
		"`file` of processors and settings; its processors are applied whenever it changes, and on SIGHUP")
	registerSettings(flags, &c.config.Sidecar)
	addChoiceFlag(cmd, &c.logFormat, "log-format", "format of the log output", "text", "json")
	addChoiceFlag(cmd, &c.logLevel, "log-level", "lowest level to log", "debug", "info", "warn", "error")
	return cmd
}

// registerSettings adds the sidecar's settings. A config file can set all but --instance-index.
func registerSettings(flags *pflag.FlagSet, config *sidecar.Config) {
	flags.StringSliceVar(&config.Subjects, "subjects", []string{">"}, "target subjects that this deployment captures")
	flags.StringSliceVar(&config.AllowTargets, "allow-targets", nil,
		"deliver only to these subjects; the list may include $KV.<bucket>.>")
	flags.Var(settings.SourceFlag{Config: config}, "source",
		"schedule the messages of a stream, as 'STREAM:FILTER=TARGET [delay=15m] [id-header=NAME] [id-field=order.id] "+
			"[max-wait=5m] [start=first]'; with 'cancel [hold=1h]' in place of the delay, each message cancels its ID on "+
			`the target; can be repeated; "none" removes all sources`)
	flags.IntVar(&config.Partitions, "partitions", 0,
		"number of partitions in the log; to change it later, export and import (default 16)")
	flags.IntVar(&config.Replicas, "replicas", 0,
		"number of replicas for the streams and buckets that it creates "+
			"(default: as many as the deployment has; for a new one, 3 on a cluster and otherwise 1)")
	flags.Var(newSizeFlag(&config.MaxBytes, 0), "max-bytes",
		"storage that all of the deployment's streams and buckets may take together, counting one replica, "+
			"such as 256MiB (default: no limit)")
	registerInstance(flags, &config.InstanceIndexes, &config.InstanceCount, &config.Mapping)
	flags.Var(newDurationFlag(&config.History, time.Hour), "history",
		"how long to keep the final states of messages, and the cancel records")
	flags.Var(newDurationFlag(&config.RetryFor, 24*time.Hour), "retry-for",
		"how long to retry a message that its target refuses, before it becomes a dead letter")
	trimAfter := newDurationFlag(&config.TrimAfter, 5*time.Minute)
	trimAfter.allowZero = true
	flags.Var(trimAfter, "trim-after",
		"how long to keep the log and the unused pages after a checkpoint; must exceed the server's sync_interval")
	flags.Var(newSizeFlag(&config.IndexLimit, 2<<30), "index-limit",
		"memory for one partition's pending messages; above it, new messages become dead letters")
	registerPace(flags, &config.CoreRate, &config.CoreByteRate)
	wrapWholeFlags(flags) // A config file may set these flags without a command.
}

// syncFlag takes a duration above zero, or "always", which it stores as zero.
type syncFlag struct{ interval *time.Duration }

func (f syncFlag) Type() string   { return "always|duration" }
func (f syncFlag) String() string { return embedded.FormatSync(*f.interval) }

func (f syncFlag) Set(text string) error {
	if strings.EqualFold(header.Trim(text), embedded.FormatSync(0)) {
		*f.interval = 0
		return nil
	}
	interval, err := header.ParseDuration(text)
	if err != nil || interval < time.Millisecond {
		return errors.New("use always, or a duration of at least 1ms, such as 2m")
	}
	*f.interval = interval
	return nil
}

func (c *serveCommand) run(cmd *cobra.Command, _ []string) error {
	if err := c.checkServerFlags(cmd.Flags()); err != nil {
		return err
	}
	if err := c.applyConfigFile(cmd); err != nil {
		return err
	}
	c.config.Connection = c.globals.connection
	c.config.Sidecar.Name = c.globals.name
	c.config.Sidecar.Prefix = c.globals.prefix
	// The sidecar has this process to itself, so it may tune the garbage collector.
	c.config.Sidecar.TuneGC = true
	return serve.Run(cmd.Context(), c.config, c.newLogger(cmd.ErrOrStderr()))
}

// checkServerFlags refuses a command line that describes both an embedded and an external server.
func (c *serveCommand) checkServerFlags(flags *pflag.FlagSet) error {
	describesEmbedded := flags.Changed("store") || flags.Changed("listen")
	describesExternal := flags.Changed("server") || flags.Changed("context")
	switch {
	case describesEmbedded && !c.config.Embedded:
		return errors.New("--store and --listen describe the embedded server; add --embedded, or use --server")
	case flags.Changed("sync") && !c.config.Embedded:
		return errors.New("--sync describes the embedded server; add --embedded, or set sync_interval in your server's config")
	case describesExternal && c.config.Embedded:
		return errors.New("--embedded runs its own server; leave out --server and --context, or leave out --embedded")
	}
	return nil
}

// applyConfigFile sets the flags from --config. The command line and the environment take precedence.
func (c *serveCommand) applyConfigFile(cmd *cobra.Command) error {
	path := c.config.Sidecar.ProcessorsFile
	if path == "" {
		return nil
	}
	if path == "-" {
		return errors.New("--config needs a file that can be watched for changes, not standard input")
	}
	text, err := whole.Read(cmd.Context(), path, func() {
		c.newLogger(cmd.ErrOrStderr()).Warn("waiting to start", "cause", "a process is writing the config file", "file", path)
	})
	if err != nil {
		return err
	}
	file, err := conf.Parse(path, text)
	if err != nil {
		return err
	}
	return settings.Apply(file, cmd.Flags(), isGiven)
}

func (c *serveCommand) newLogger(out io.Writer) *slog.Logger {
	var level slog.Level
	// The flag accepts only valid levels.
	_ = level.UnmarshalText([]byte(c.logLevel))
	options := &slog.HandlerOptions{Level: level}
	if c.globals.json || c.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
