package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/net/proxy"
)

// connection is the nats CLI's flags for reaching a server. They override the context's settings.
type connection struct {
	server, name, inboxPrefix, socksProxy string
	user, password, token                 string
	creds, nkey, jwt, seed                string
	cert, key, ca                         string
	tlsFirst                              bool
	jsDomain, jsAPIPrefix                 string
	context                               string
	noContext                             bool
}

func (c *connection) register(flags *pflag.FlagSet) {
	flags.StringVarP(&c.server, "server", "s", "", "NATS server URLs, separated by commas (default "+nats.DefaultURL+")")
	flags.StringVar(&c.context, "context", "", "context of the nats CLI (default: the selected one)")
	flags.BoolVar(&c.noContext, "no-context", false, "ignore the selected context")
	flags.StringVar(&c.user, "user", "", "user name or, with no password, a token")
	flags.StringVar(&c.password, "password", "", "password")
	flags.StringVar(&c.token, "token", "", "token")
	flags.StringVar(&c.creds, "creds", "", "credentials `file`")
	flags.StringVar(&c.nkey, "nkey", "", "NKey seed `file`")
	flags.StringVar(&c.jwt, "jwt", "", "user JWT, or its file; needs --seed")
	flags.StringVar(&c.seed, "seed", "", "user seed, or its file")
	flags.StringVar(&c.cert, "tlscert", "", "TLS client certificate `file`")
	flags.StringVar(&c.key, "tlskey", "", "TLS client key `file`")
	flags.StringVar(&c.ca, "tlsca", "", "TLS certificate authority `file`")
	flags.BoolVar(&c.tlsFirst, "tlsfirst", false, "make the TLS handshake before the server's greeting")
	flags.StringVar(&c.socksProxy, "socks-proxy", "", "SOCKS5 proxy to connect through")
	flags.StringVar(&c.jsDomain, "js-domain", "", "JetStream domain")
	flags.StringVar(&c.jsAPIPrefix, "js-api-prefix", "", "subject prefix of the JetStream API")
	flags.StringVar(&c.inboxPrefix, "inbox-prefix", "", "prefix of reply subjects")
	flags.StringVar(&c.name, "connection-name", "delayer", "name that the server shows for the connection")
}

// connect also fills in the JetStream domain and API prefix from the context.
func (c *connection) connect(extra ...nats.Option) (*nats.Conn, error) {
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	address := nats.DefaultURL
	options = append(append(options, extra...), func(o *nats.Options) error {
		if c.server != "" {
			o.Url, o.Servers = "", serverList(c.server)
		}
		address = cmp.Or(strings.Join(o.Servers, ","), address)
		return nil
	})

	var conn *nats.Conn
	var settings natscontext.Settings
	if c.noContext || c.context == "" && !hasHome() {
		conn, err = nats.Connect("", options...)
	} else {
		conn, settings, err = natscontext.Connect(c.context, options...)
	}
	if err != nil {
		return nil, explainConnect(address, err)
	}
	if c.jsDomain == "" && c.jsAPIPrefix == "" {
		c.jsDomain, c.jsAPIPrefix = settings.JSDomain, settings.JSAPIPrefix
	}
	return conn, nil
}

// hasHome is false for a user that the system does not know, as in many containers. Such a one has no contexts.
func hasHome() bool {
	if os.Getenv("XDG_CONFIG_HOME") != "" {
		return true
	}
	current, err := user.Current()
	return err == nil && current.HomeDir != ""
}

func serverList(urls string) []string {
	return strings.FieldsFunc(urls, func(r rune) bool { return r == ',' || r == ' ' })
}

// withoutLogins is for showing URLs, which can hold a password.
func withoutLogins(urls string) string {
	hosts := serverList(urls)
	for i, host := range hosts {
		if at := strings.LastIndexByte(host, '@'); at >= 0 {
			scheme, _, hasScheme := strings.Cut(host[:at], "://")
			if hosts[i] = host[at+1:]; hasScheme {
				hosts[i] = scheme + "://" + hosts[i]
			}
		}
	}
	return strings.Join(hosts, ",")
}

// reach are the flags that take another command to the same JetStream. They hold no login.
func (c *connection) reach() (flags []string) {
	for _, flag := range [][2]string{
		{"server", withoutLogins(c.server)}, {"context", c.context}, {"js-domain", c.jsDomain}, {"js-api-prefix", c.jsAPIPrefix}, {"inbox-prefix", c.inboxPrefix},
	} {
		if flag[1] != "" {
			flags = append(flags, "--"+flag[0]+"="+flag[1])
		}
	}
	if c.noContext {
		flags = append(flags, "--no-context")
	}
	return flags
}

func explainConnect(address string, err error) error {
	address = withoutLogins(address)
	var notJSON *json.SyntaxError
	switch {
	case errors.As(err, &notJSON):
		return fmt.Errorf("the context's file is not plain JSON at byte %d (%w); repair it with \"nats context edit\", or use --no-context", notJSON.Offset, err)
	case isAway(err):
		return fmt.Errorf("cannot reach nats-server at %s (%w); start it, or name it with --server", address, err)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("nats-server at %s refused the login (%w); check --creds, --nkey, --user or --token", address, err)
	}
	return fmt.Errorf("connecting to nats-server: %w", err)
}

func (c *connection) options() ([]nats.Option, error) {
	options := []nats.Option{nats.Name(c.name)}
	login, err := c.login()
	if err != nil {
		return nil, err
	}
	if login != nil {
		options = append(options, login)
	}
	if (c.cert == "") != (c.key == "") {
		return nil, errors.New("--tlscert and --tlskey go together; give both")
	}
	if c.cert != "" || c.ca != "" {
		options = append(options, c.tls)
	}
	if c.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if c.inboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.inboxPrefix))
	}
	if c.socksProxy != "" {
		dialer, err := socksDialer(c.socksProxy)
		if err != nil {
			return nil, err
		}
		options = append(options, nats.SetCustomDialer(dialer))
	}
	return options, nil
}

func socksDialer(address string) (proxy.Dialer, error) {
	if !strings.Contains(address, "://") {
		address = "socks5://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("--socks-proxy is not an address; write it like socks5://host:1080")
	}
	return proxy.FromURL(parsed, proxy.Direct)
}

// isAway reports whether an error of connecting may pass once the server is up.
func isAway(err error) bool {
	var network *net.OpError
	return errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) || errors.Is(err, nats.ErrTimeout) ||
		errors.As(err, &network) && network.Op != "remote error" // that is a TLS alert
}

// connectForEver waits for a server that is away, but not on a mistake such as a wrong password.
func (c *connection) connectForEver(logger *slog.Logger) (*nats.Conn, error) {
	lastCause := ""
	report := func(_ *nats.Conn, err error) {
		if err != nil && err.Error() != lastCause {
			lastCause = err.Error()
			logger.Warn("not connected to nats-server; trying again", "cause", err)
		}
	}
	connected := func(conn *nats.Conn) {
		lastCause = ""
		logger.Info("connected", "url", conn.ConnectedUrlRedacted(), "version", conn.ConnectedServerVersion())
	}
	options := []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), nats.PingInterval(5 * time.Second),
		nats.ConnectHandler(connected), nats.ReconnectHandler(connected),
		nats.DisconnectErrHandler(report), nats.ReconnectErrHandler(report),
		nats.ErrorHandler(func(conn *nats.Conn, _ *nats.Subscription, err error) {
			// A connection that breaks in the middle of a handshake or a write comes here too.
			if isAway(err) {
				report(conn, err)
			} else {
				logger.Error("nats-server reported an error", "error", err)
			}
		}),
	}
	conn, err := c.connect(options...)
	if isAway(err) {
		logger.Warn("waiting for nats-server", "cause", err)
		return c.connect(append(options, nats.RetryOnFailedConnect(true))...)
	}
	return conn, err
}
