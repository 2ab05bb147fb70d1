// Package connect opens the command's connection to nats-server.
//
// It takes the same flags and contexts as the nats CLI, and a flag overrides the context. No error
// or log line from this package contains a password, a token or a key.
package connect

import (
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// Flags holds the values of the connection flags. An empty field leaves the choice to the context.
type Flags struct {
	// Server is a list of URLs, separated by commas or spaces.
	Server string
	// Context is the name of a context, or the path of its file. If it is empty, the
	// context that is selected in the nats CLI applies, unless NoContext is set.
	Context   string
	NoContext bool

	Login Login
	TLS   TLS

	ConnectionName string
	InboxPrefix    string
	SocksProxy     string
	JSDomain       string
	JSAPIPrefix    string
}

// Conn is an open connection, with the JetStream domain or API prefix from the flags or the context.
type Conn struct {
	*nats.Conn
	JSDomain    string
	JSAPIPrefix string
}

// JetStream returns a JetStream client for the connection's domain or API prefix.
func (c *Conn) JetStream() (natsjs.JetStream, error) {
	return provision.JetStream(c.Conn, c.JSDomain, c.JSAPIPrefix)
}

// Once connects for a short-lived command, and fails if the server cannot be reached.
func Once(flags Flags, timeout time.Duration, extra ...nats.Option) (*Conn, error) {
	d, err := newDialer(flags)
	if err != nil {
		return nil, err
	}
	// A slow server gets as long to greet the command as it gets to answer a request.
	greetingTimeout := nats.Timeout(max(timeout, nats.DefaultTimeout))
	return d.dial(append([]nats.Option{greetingTimeout}, extra...))
}

// Forever connects for a long-running process, and reconnects without limit. If the server cannot
// be reached yet, it returns a connection that keeps trying in the background. It fails only if
// waiting cannot help, as with a wrong password.
func Forever(flags Flags, logger *slog.Logger) (*Conn, error) {
	d, err := newDialer(flags)
	if err != nil {
		return nil, err
	}
	events := &eventLog{logger: logger, errorLimit: rate.NewLimiter(rate.Every(10*time.Second), 10)}
	options := []nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1),
		nats.PingInterval(5 * time.Second),
		nats.ConnectHandler(events.connected),
		nats.ReconnectHandler(events.connected),
		nats.DisconnectErrHandler(events.disconnected),
		nats.ReconnectErrHandler(events.disconnected),
		nats.ErrorHandler(events.asyncError),
		nats.LameDuckModeHandler(events.lameDuck),
	}
	conn, err := d.dial(options)
	if IsUnreachable(err) {
		logger.Warn("waiting for nats-server", "cause", err)
		conn, err = d.dial(append(options, nats.RetryOnFailedConnect(true)))
	}
	if err == nil {
		go leaveSilentServers(conn.Conn, logger)
	}
	return conn, err
}

// eventLog logs a connection's changes of state. nats.go calls its methods on one goroutine.
type eventLog struct {
	logger *slog.Logger
	// lastCause is the error that was logged last, so that an outage does not log every attempt.
	lastCause string
	// errorLimit keeps a request that is denied at every try from flooding the log.
	errorLimit *rate.Limiter
}

func (l *eventLog) connected(conn *nats.Conn) {
	l.lastCause = ""
	// ConnectedUrlRedacted would hide a password, but not a token.
	l.logger.Info("connected", "url", withoutLogins(conn.ConnectedUrl()), "version", conn.ConnectedServerVersion())
}

func (l *eventLog) disconnected(_ *nats.Conn, err error) {
	if err == nil || err.Error() == l.lastCause {
		return
	}
	l.lastCause = err.Error()
	l.logger.Warn("not connected to nats-server; trying again", "cause", err)
}

// lameDuck leaves a server that is about to stop, if there is another. That also moves the readers.
func (l *eventLog) lameDuck(conn *nats.Conn) {
	if len(conn.Servers()) > 1 {
		l.logger.Info("nats-server is about to stop; connecting to another")
		_ = conn.ForceReconnect() // This fails only on a closed connection.
	}
}

func (l *eventLog) asyncError(conn *nats.Conn, _ *nats.Subscription, err error) {
	// A connection that breaks in the middle of a handshake or a write is reported here too.
	if IsUnreachable(err) {
		l.disconnected(conn, err)
		return
	}
	if l.errorLimit.Allow() {
		l.logger.Error("nats-server reported an error", "error", err)
	}
}

// PublicArgs returns the arguments that point another command at the same JetStream. They contain
// no login, so they are safe to print.
func (f Flags) PublicArgs(conn *Conn) []string {
	var args []string
	for _, flag := range []struct{ name, value string }{
		{"server", withoutLogins(f.Server)},
		{"context", f.Context},
		{"js-domain", conn.JSDomain},
		{"js-api-prefix", conn.JSAPIPrefix},
		{"inbox-prefix", f.InboxPrefix},
	} {
		if flag.value != "" {
			args = append(args, "--"+flag.name+"="+flag.value)
		}
	}
	if f.NoContext {
		args = append(args, "--no-context")
	}
	return args
}

func splitURLs(urls string) []string {
	return strings.FieldsFunc(urls, func(r rune) bool { return r == ',' || r == ' ' })
}
