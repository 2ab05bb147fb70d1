package connect

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"
)

// IsUnreachable reports whether a connection error may go away once the server is up.
func IsUnreachable(err error) bool {
	if errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) || errors.Is(err, nats.ErrTimeout) {
		return true
	}
	// A "remote error" is a TLS alert, which means that the server is up and has refused us.
	var network *net.OpError
	return errors.As(err, &network) && network.Op != "remote error"
}

// explainContext adds the fix to an error from loading the named context.
func explainContext(name string, err error) error {
	var notJSON *json.SyntaxError
	switch {
	case errors.Is(err, natscontext.ErrNotFound):
		return fmt.Errorf(`unknown context %q; choose one from "nats context ls", or use --no-context`, name)
	case errors.As(err, &notJSON):
		return fmt.Errorf(`the context's file is not plain JSON at byte %d (%w); `+
			`repair it with "nats context edit", or use --no-context`, notJSON.Offset, err)
	}
	return fmt.Errorf("cannot load the context %q: %w", name, err)
}

// secretPattern matches what people give by mistake in place of a path: an NKey seed, a JWT, a
// data: URI, or the content of a credentials file or a PEM file.
var secretPattern = regexp.MustCompile(`^\W*(S[A-Z2-7]{20}|eyJ|data:)|---|\n`)

var errSecretAsPath = errors.New("cannot open a key file or a certificate, whose name is hidden as it looks like a secret; " +
	"give the path of a file, or give a user JWT (eyJ...) to --jwt and a user seed (SU...) to --seed")

// hasMisreadLogin reports whether a URL in a list has a login with a /, ? or # in it. The start of such
// a login is taken for the host, and errors about the host would quote it.
func hasMisreadLogin(urls string) bool {
	for _, address := range splitURLs(urls) {
		if _, afterScheme, hasScheme := strings.Cut(address, "://"); hasScheme {
			address = afterScheme
		}
		if at := strings.LastIndexByte(address, '@'); at >= 0 && strings.ContainsAny(address[:at], "/?#") {
			return true
		}
	}
	return false
}

var errSplitLogin = errors.New("the list of servers is not shown, because a login in it may have a comma or a space; " +
	"percent-encode those as %2C and %20, or begin each URL that has a login with its scheme, such as nats://")

// hasSplitLogin reports whether a list of URLs may have been split in the middle of a login, as
// nats://sec,ret@host is. The start of that login would be printed, and looked up as a host.
func hasSplitLogin(urls string) bool {
	list := splitURLs(urls)
	for i := 1; i < len(list); i++ {
		login, _, hasLogin := strings.Cut(list[i], "@")
		if !hasLogin || strings.Contains(login, "://") {
			continue
		}
		// The URL has a login and no scheme. It is whole if the URL before it clearly is.
		previous := list[i-1]
		if _, afterScheme, hasScheme := strings.Cut(previous, "://"); hasScheme {
			previous = afterScheme
		}
		if !strings.HasPrefix(previous, login+"@") && !endsWithLoginAndPort.MatchString(previous) {
			return true
		}
	}
	return false
}

var endsWithLoginAndPort = regexp.MustCompile(`@[^@]+:\d+$`)

// explain adds the fix to an error from connecting to urls. It replaces the errors that would
// quote a secret.
func explain(urls string, err error) error {
	var badPath *fs.PathError
	if errors.As(err, &badPath) && secretPattern.MatchString(badPath.Path) {
		return errSecretAsPath
	}
	var badURL *url.Error
	if errors.As(err, &badURL) && strings.Contains(urls+badURL.URL, "@") || hasMisreadLogin(urls) {
		return errors.New("the URL of the server or the proxy is not valid, and it has a login, so it is not shown; " +
			"write it like nats://user:password@host:4222, and percent-encode special characters in the login")
	}

	address := withoutLogins(urls)
	switch {
	case IsUnreachable(err):
		return fmt.Errorf("cannot reach nats-server at %s (%w); start it, or give its address with --server",
			address, err)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("nats-server at %s refused the login (%w); check --creds, --nkey, --user or --token",
			address, err)
	}
	return fmt.Errorf("cannot connect to nats-server: %w", err)
}

// withoutLogins removes the user, password or token from each URL in a list.
func withoutLogins(urls string) string {
	list := splitURLs(urls)
	for i, address := range list {
		at := strings.LastIndexByte(address, '@')
		if at < 0 {
			continue
		}
		list[i] = address[at+1:]
		if scheme, _, hasScheme := strings.Cut(address[:at], "://"); hasScheme {
			list[i] = scheme + "://" + list[i]
		}
	}
	return strings.Join(list, ",")
}
