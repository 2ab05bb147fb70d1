package main

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/connect"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// globals holds the flags that every command has.
type globals struct {
	connection connect.Flags
	name       string
	prefix     string
	timeout    time.Duration
	json       bool
}

func (g *globals) register(flags *pflag.FlagSet) {
	flags.StringVar(&g.name, "name", names.DefaultName,
		"name of the deployment, used in its streams, buckets, API subjects and dead-letter subjects")
	flags.StringVar(&g.prefix, "prefix", names.DefaultPrefix, "prefix that publishers put in front of a subject")
	flags.BoolVar(&g.json, "json", false, "print JSON")
	flags.Var(newDurationFlag(&g.timeout, 10*time.Second), "timeout", "how long to wait for each reply")
	registerConnection(flags, &g.connection)
}

// registerConnection adds the connection flags, which have the same names as in the nats CLI.
func registerConnection(flags *pflag.FlagSet, c *connect.Flags) {
	flags.StringVarP(&c.Server, "server", "s", "", "NATS server URLs, separated by commas (default "+nats.DefaultURL+")")
	flags.StringVar(&c.Context, "context", "", "nats CLI context to use, or its .json file (default: the selected context)")
	flags.BoolVar(&c.NoContext, "no-context", false, "do not use a nats CLI context")

	flags.StringVar(&c.Login.User, "user", "", "user name, or a token if there is no --password")
	flags.StringVar(&c.Login.Password, "password", "", "password for --user")
	flags.StringVar(&c.Login.Token, "token", "", "authentication token")
	flags.StringVar(&c.Login.Creds, "creds", "", "credentials `file`, or a reference such as env://NAME")
	flags.StringVar(&c.Login.NKey, "nkey", "", "NKey seed `file`")
	flags.StringVar(&c.Login.JWT, "jwt", "", "user JWT, or a file that contains it; needs --seed unless it is a bearer token")
	flags.StringVar(&c.Login.Seed, "seed", "", "user seed, or a file that contains it")

	flags.StringVar(&c.TLS.Cert, "tlscert", "", "TLS client certificate `file`")
	flags.StringVar(&c.TLS.Key, "tlskey", "", "TLS client key `file`")
	flags.StringVar(&c.TLS.CA, "tlsca", "", "TLS certificate authority `file`")
	flags.BoolVar(&c.TLS.HandshakeFirst, "tlsfirst", false, "do the TLS handshake before the server's greeting")

	flags.StringVar(&c.SocksProxy, "socks-proxy", "", "SOCKS5 proxy to connect through")
	flags.StringVar(&c.JSDomain, "js-domain", "", "JetStream domain")
	flags.StringVar(&c.JSAPIPrefix, "js-api-prefix", "", "subject prefix of the JetStream API")
	flags.StringVar(&c.InboxPrefix, "inbox-prefix", "", "prefix of reply subjects")
	flags.StringVar(&c.ConnectionName, "connection-name", "delayer", "name that the server shows for the connection")
}

// acceptNATSAliases maps the nats CLI's second names for two flags to their first.
func acceptNATSAliases(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "tls-first":
		return "tlsfirst"
	case "domain":
		return "js-domain"
	}
	return pflag.NormalizedName(name)
}

func (g *globals) printer(cmd *cobra.Command) printer {
	out := notingWriter{Writer: cmd.OutOrStdout(), written: &soFar.printed}
	return printer{out: out, asJSON: g.json}
}

func (g *globals) remoteConfig() remote.Config {
	return remote.Config{Connection: g.connection, Name: g.name, Prefix: g.prefix, Timeout: g.timeout}
}

// action is the body of a command that needs a connection.
type action func(ctx context.Context, d *remote.Deployment, p printer, args []string) error

// connected returns a command's RunE, which connects to the deployment and then runs the action.
func (g *globals) connected(run action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return remote.Use(cmd.Context(), g.remoteConfig(), func(ctx context.Context, d *remote.Deployment) error {
			return run(ctx, d, g.printer(cmd), args)
		})
	}
}
