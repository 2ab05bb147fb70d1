package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
)

type serveCommand struct {
	*globals
	config              sidecar.Config
	http, pprof         string
	embedded            bool
	store, listen       string
	logFormat, logLevel string
}

func newServe(g *globals) *cobra.Command {
	s := &serveCommand{globals: g, logFormat: "text", logLevel: "info"}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the sidecar",
		Long: `Run the sidecar. It creates its streams and buckets, waits for a server that is
not up, and reconnects for ever. The first signal drains, the second exits.`,
		Example: "  delayer serve -s nats://localhost:4222\n  delayer serve --embedded --store ./data",
		Args:    arguments(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&s.embedded, "embedded", false, "run nats-server inside this process")
	flags.StringVar(&s.store, "store", "delayer-data", "`directory` in which the embedded server stores messages")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:4222", "`address` of the embedded server; port 0 takes a free one")
	flags.StringVar(&s.http, "http", defaultHTTP, "`address` of the dashboard, /healthz, /readyz, /metrics and /reconfigure, or off")
	flags.StringVar(&s.config.HTTPToken, "http-token", "", tokenHelp)
	flags.StringVar(&s.pprof, "pprof", "", "`address` on which to serve Go's profiles, with no authentication")
	flags.StringVar(&s.config.ProcessorsFile, "config", "", "`file` of processors and settings; its processors are applied whenever it changes, and on SIGHUP")
	s.registerSettings(flags)
	addChoice(cmd, &s.logFormat, "log-format", "form of the log output", "text", "json")
	addChoice(cmd, &s.logLevel, "log-level", "least level logged", "debug", "info", "warn", "error")
	return cmd
}

func (s *serveCommand) registerSettings(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.config.Subjects, "subjects", []string{">"}, "targets that this deployment captures")
	flags.StringSliceVar(&s.config.AllowTargets, "allow-targets", nil, "the only targets to deliver to; can admit $KV.<bucket>.>")
	flags.Var(sourceFlag{&s.config}, "source", "schedule a stream's messages: 'STREAM:FILTER=TARGET [delay=15m] [id-header=NAME] [start=first]'; may repeat; none removes them all")
	flags.IntVar(&s.config.Partitions, "partitions", 0, "partitions of the log, fixed once it is created (default 16)")
	flags.IntVar(&s.config.Replicas, "replicas", 1, "replicas of the streams and buckets that it creates")
	registerSeat(flags, &s.config.InstanceIndexes, &s.config.InstanceCount, &s.config.Mapping)
	flags.Var(newSpan(&s.config.History, time.Hour), "history", "how long endings and records of cancels are kept")
	flags.Var(newSpan(&s.config.RetryFor, 24*time.Hour), "retry-for", "how long a target may refuse a message before it is dead-lettered")
	trimAfter := newSpan(&s.config.TrimAfter, 5*time.Minute)
	trimAfter.orZero = true
	flags.Var(trimAfter, "trim-after", "how long the log and dead pages are kept after a checkpoint; more than the server's sync_interval")
	flags.Var(newSize(&s.config.IndexLimit, 2<<30), "index-limit", "memory for one partition's pending messages, past which new ones are dead-lettered")
}

func (s *serveCommand) run(cmd *cobra.Command) error {
	logger := s.newLogger(cmd.ErrOrStderr())
	switch given := cmd.Flags().Changed; {
	case !s.embedded && (given("store") || given("listen")):
		return errors.New("--store and --listen describe the embedded server; add --embedded, or use --server")
	case s.embedded && (given("server") || given("context")):
		return errors.New("--embedded runs its own server; leave out --server and --context, or leave out --embedded")
	}
	if err := s.takeConfigFile(cmd.Flags()); err != nil {
		return err
	}
	defer s.reloadOnHangup(logger)()
	listener, err := listenHTTP(cmd.Context(), s.http)
	if err != nil {
		return err
	}
	if listener != nil {
		defer func() { _ = listener.Close() }()
		s.config.HTTP = listener
		logger.Info("health checks", "url", "http://"+listener.Addr().String()+"/readyz")
		if httpguard.Shut(listener.Addr(), s.config.HTTPToken) {
			logger.Warn("--http is not loopback, so the dashboard and /reconfigure are off until you give --http-token")
		} else {
			logger.Info("dashboard", "url", "http://"+listener.Addr().String())
		}
	}
	if s.pprof != "" {
		stop, err := serveProfiles(cmd.Context(), s.pprof)
		if err != nil {
			return err
		}
		defer stop()
	}
	if s.embedded {
		inner, err := s.startServer(logger)
		if err != nil {
			return err
		}
		defer inner.Stop()
	}
	defer paceCollector()()
	return s.serve(cmd.Context(), logger)
}

func (s *serveCommand) serve(ctx context.Context, logger *slog.Logger) error {
	conn, err := s.connectForEver(logger)
	if err != nil {
		return err
	}
	defer conn.Close()
	s.config.Name, s.config.Prefix, s.config.Logger = s.deployment, s.prefix, logger
	s.config.JSDomain, s.config.JSAPIPrefix = s.jsDomain, s.jsAPIPrefix
	if err := sidecar.Run(ctx, conn, s.config); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

func (s *serveCommand) newLogger(out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(s.logLevel)) // the flag admits only levels
	options := &slog.HandlerOptions{Level: level}
	if s.json || s.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// startServer also points the connection at it. A token, or a user and password, protect it.
func (s *serveCommand) startServer(logger *slog.Logger) (*embedded.Server, error) {
	host, portText, err := net.SplitHostPort(strings.TrimPrefix(s.listen, "nats://"))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("--listen %q: write it as host:port, such as 127.0.0.1:4222", s.listen)
	}
	options := &server.Options{
		Host: host, Port: cmp.Or(int(port), server.RANDOM_PORT), JetStream: true, JetStreamDomain: s.jsDomain, StoreDir: s.store,
	}
	if s.user != "" && s.password != "" {
		options.Username, options.Password = s.user, s.password
	} else {
		options.Authorization = cmp.Or(s.token, s.user)
	}
	inner, err := embedded.Start(options, logger)
	if err != nil {
		return nil, fmt.Errorf("%w; check --listen and --store", err)
	}
	logger.Info("embedded nats-server", "url", inner.ClientURL(), "store", s.store)
	s.connection = connection{
		server: inner.ClientURL(), noContext: true, name: s.name, jsDomain: s.jsDomain,
		user: s.user, password: s.password, token: s.token,
	}
	return inner, nil
}

func (s *serveCommand) takeConfigFile(flags *pflag.FlagSet) error {
	switch s.config.ProcessorsFile {
	case "":
		return nil
	case "-":
		return errors.New("--config needs a file that it can watch, not standard input")
	}
	file, err := readConfig(s.config.ProcessorsFile)
	if err != nil {
		return err
	}
	return takeSettings(file, flags, isGiven)
}

// reloadOnHangup has SIGHUP apply the processors of --config, until stop is called.
func (s *serveCommand) reloadOnHangup(logger *slog.Logger) (stop func()) {
	hangups, reload := make(chan os.Signal, 1), wait.NewSignal()
	signal.Notify(hangups, syscall.SIGHUP)
	go func(file string) {
		for range hangups {
			if reload.Raise(); file == "" {
				logger.Warn("SIGHUP does nothing without --config")
			}
		}
	}(s.config.ProcessorsFile)
	s.config.Reload = reload
	return func() {
		signal.Stop(hangups)
		close(hangups)
	}
}
