// Package serve runs the sidecar as a process, for "delayer serve". It sets up what sidecar.Run
// leaves to its caller: the connection, the listeners, SIGHUP, and an embedded server if wanted.
package serve

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
)

// Config holds the flags of "delayer serve".
type Config struct {
	// Sidecar holds the sidecar's settings. Run fills in the logger, the HTTP listener, the
	// token's file, the reload signal, and the JetStream domain and API prefix.
	Sidecar    sidecar.Config
	Connection connect.Flags

	// HTTP is the address of the dashboard and the health checks, or "off".
	HTTP string
	// Pprof is the address of Go's profiles, or empty.
	Pprof string

	// Embedded runs nats-server in this process, on the address Listen, with its data in Store.
	Embedded bool
	Listen   string
	Store    string
	// Sync is how often the embedded server syncs to disk. Zero means before each acknowledgement.
	Sync time.Duration
}

// Run runs the sidecar until ctx ends or the sidecar fails.
func Run(ctx context.Context, config Config, logger *slog.Logger) error {
	settings := config.Sidecar
	settings.Logger = logger

	reload, stopReloading := reloadOnHangup(settings.ProcessorsFile != "", logger)
	defer stopReloading()
	settings.Reload = reload

	listener, err := ListenHTTP(ctx, config.HTTP)
	if err != nil {
		return err
	}
	if listener != nil {
		defer func() { _ = listener.Close() }()
		settings.HTTP = listener
		settings.DashboardTokenFile = tokenFile(config)
		logURLs(logger, listener.Addr(), settings.HTTPToken)
	}

	if config.Pprof != "" {
		stopProfiles, err := serveProfiles(ctx, config.Pprof)
		if err != nil {
			return err
		}
		defer stopProfiles()
	}

	flags := config.Connection
	if config.Embedded {
		natsServer, err := startServer(config, logger)
		if err != nil {
			return err
		}
		defer natsServer.Stop()
		flags = flagsForEmbedded(flags, natsServer.ClientURL())
	}

	conn, err := connect.Forever(flags, logger)
	if err != nil {
		return err
	}
	defer conn.Close()
	settings.JSDomain = conn.JSDomain
	settings.JSAPIPrefix = conn.JSAPIPrefix

	if config.Embedded {
		err = sidecar.RunEmbedded(ctx, private.Key{}, conn.Conn, settings)
	} else {
		err = sidecar.Run(ctx, conn.Conn, settings)
	}
	if err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

// reloadOnHangup raises the returned signal at each SIGHUP, until stop is called.
func reloadOnHangup(hasConfigFile bool, logger *slog.Logger) (reload wait.Signal, stop func()) {
	reload = wait.NewSignal()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			reload.Raise()
			if !hasConfigFile {
				logger.Warn("SIGHUP does nothing without --config")
			}
		}
	}()
	return reload, func() {
		signal.Stop(hangups)
		close(hangups)
	}
}

func logURLs(logger *slog.Logger, address net.Addr, token string) {
	url := "http://" + address.String()
	logger.Info("health checks", "url", url+"/readyz")
	if httpguard.RefusesAll(address, token) {
		logger.Warn("--http is not loopback, so /reconfigure is off until you give --http-token, " +
			"and so is the dashboard unless NATS has a login")
		return
	}
	logger.Info("dashboard", "url", url)
}

// startServer starts the embedded server. If the flags have a token, or a user and a password, the
// server requires that login.
func startServer(config Config, logger *slog.Logger) (*embedded.Server, error) {
	host, portText, splitErr := net.SplitHostPort(strings.TrimPrefix(config.Listen, "nats://"))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil {
		return nil, fmt.Errorf("--listen %q: write it as host:port, such as 127.0.0.1:4222", config.Listen)
	}
	user, password, token, err := config.Connection.Login.UserOrToken()
	if err != nil {
		return nil, err
	}
	options := &server.Options{
		Host:            host,
		Port:            int(port),
		JetStream:       true,
		JetStreamDomain: config.Connection.JSDomain,
		StoreDir:        config.Store,
		Username:        user,
		Password:        password,
		Authorization:   token,
	}
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	embedded.SetSync(options, config.Sync)
	natsServer, err := embedded.Start(options, logger)
	if err != nil {
		return nil, fmt.Errorf("%w; check --listen and --store", err)
	}
	logger.Info("embedded nats-server", "url", natsServer.ClientURL(), "store", config.Store,
		"sync", embedded.FormatSync(config.Sync))
	warnOfWeakSettings(config, logger)
	return natsServer, nil
}

// warnOfWeakSettings logs the flags that make the embedded server less safe than they suggest.
func warnOfWeakSettings(config Config, logger *slog.Logger) {
	if config.Sync > 0 && config.Sync >= config.Sidecar.TrimAfter {
		logger.Warn("--sync is not shorter than --trim-after, so a power loss can also lose older messages; " +
			"lower --sync, or raise --trim-after")
	}
	login := config.Connection.Login
	otherLogin := cmp.Or(login.Password, login.Creds, login.NKey, login.JWT, login.Seed, config.Connection.TLS.Cert)
	if login.User == "" && login.Token == "" && otherLogin != "" {
		logger.Warn("the embedded server requires no login, because it takes only --token, or --user and --password")
	}
}

// flagsForEmbedded points the flags at the embedded server, and drops those that do not apply to it.
func flagsForEmbedded(flags connect.Flags, url string) connect.Flags {
	return connect.Flags{
		Server:         url,
		NoContext:      true,
		Login:          connect.Login{User: flags.Login.User, Password: flags.Login.Password, Token: flags.Login.Token},
		ConnectionName: flags.ConnectionName,
		JSDomain:       flags.JSDomain,
	}
}
