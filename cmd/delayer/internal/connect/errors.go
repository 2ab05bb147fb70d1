package connect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	if looksSecret(name) {
		name = hidden
	}
	var notJSON *json.SyntaxError
	switch {
	case errors.Is(err, natscontext.ErrNotFound):
		return fmt.Errorf(`unknown context %q; choose one from "nats context ls", or use --no-context`, name)
	case errors.As(err, &notJSON):
		// The parser's error is dropped because it quotes the file.
		return fmt.Errorf(`the context's file is not plain JSON at byte %d; `+
			`repair it with "nats context edit", or use --no-context`, notJSON.Offset)
	}
	return fmt.Errorf("cannot load the context %q: %w", name, redacted(err))
}

// explainReference replaces an error from resolving a reference.
func explainReference(what, reference string, err error) error {
	// The library would quote the name. After env://$PASSWORD in a shell, the name is the secret.
	if strings.HasPrefix(strings.ToLower(reference), "env:") {
		return fmt.Errorf("%s refers to an environment variable that is empty or not set; "+
			"export the variable, and write env://NAME with no $", what)
	}
	return fmt.Errorf("cannot get what %s refers to: %w", what, redacted(cmp.Or(errors.Unwrap(err), err)))
}

// redacted returns an error itself, or else its text without the secrets that are in it.
func redacted(err error) error {
	if text := Redact(err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}

var errSecretAsPath = errors.New("cannot open a file, whose name is hidden as it looks like a secret; " +
	"give the path of a file or env://NAME, or give a user JWT (eyJ...) to --jwt and a user seed (SU...) to --seed")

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

// explain adds the fix to an error from connecting. It replaces the errors that would quote a secret.
func (d *dialer) explain(err error) error {
	// Even with no @, the parser may quote a password, as the port of nats://user:password.
	if _, isBadURL := errors.AsType[*url.Error](err); isBadURL || hasMisreadLogin(d.urls) {
		return errors.New("the server's URL is not valid, and is not shown as it may have a login; " +
			"write it like nats://" + exampleLogin + "@host:4222, and percent-encode special characters in the login")
	}

	address := withoutLogins(d.urls)
	switch {
	case IsUnreachable(err):
		return fmt.Errorf("cannot reach nats-server at %s (%w); start it, or give its address with --server",
			address, redacted(err))
	case errors.Is(err, nats.ErrAuthorization) && d.isBearer:
		return fmt.Errorf("nats-server at %s refused the login (%w); --jwt needs --seed, unless it is a bearer token",
			address, err)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("nats-server at %s refused the login (%w); check --creds, --nkey, --user or --token",
			address, err)
	}
	return fmt.Errorf("cannot connect to nats-server: %w", redacted(err))
}
