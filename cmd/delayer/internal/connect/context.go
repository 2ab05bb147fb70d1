package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"
)

// dialer is the result of applying the flags to the context: everything needed to connect.
type dialer struct {
	urls        string
	options     []nats.Option
	isBearer    bool
	jsDomain    string
	jsAPIPrefix string
}

func newDialer(flags Flags) (*dialer, error) {
	stored, err := loadContext(flags)
	if err != nil {
		return nil, err
	}
	urls := cmp.Or(flags.Server, stored.ServerURL())
	if hasSplitLogin(urls) {
		return nil, errSplitLogin
	}
	login := flags.Login.over(stored)
	loginOptions, loginErr := login.options()
	tlsOptions, tlsErr := flags.TLS.options(stored)
	otherOptions, otherErr := otherOptions(flags, stored)
	if err := cmp.Or(loginErr, tlsErr, otherErr); err != nil {
		return nil, err
	}

	d := &dialer{
		urls:        strings.Join(splitURLs(urls), ","),
		options:     slices.Concat(otherOptions, loginOptions, tlsOptions),
		isBearer:    login.isBearer(),
		jsDomain:    flags.JSDomain,
		jsAPIPrefix: flags.JSAPIPrefix,
	}
	// A domain and an API prefix are two ways to choose a JetStream, so either flag replaces both.
	if d.jsDomain == "" && d.jsAPIPrefix == "" {
		d.jsDomain = stored.JSDomain()
		d.jsAPIPrefix = stored.JSAPIPrefix()
	}
	return d, nil
}

func (d *dialer) dial(extra []nats.Option) (*Conn, error) {
	conn, err := nats.Connect(d.urls, slices.Concat(d.options, extra)...)
	if err != nil {
		return nil, d.explain(err)
	}
	return &Conn{Conn: conn, JSDomain: d.jsDomain, JSAPIPrefix: d.jsAPIPrefix}, nil
}

// otherOptions has natscontext make the options for everything but the login and the TLS files.
func otherOptions(flags Flags, stored *natscontext.Context) ([]nats.Option, error) {
	proxy, err := socksURL(cmp.Or(flags.SocksProxy, stored.SocksProxy()))
	if err != nil {
		return nil, err
	}
	others, err := natscontext.New("", false,
		natscontext.WithInboxPrefix(cmp.Or(flags.InboxPrefix, stored.InboxPrefix())),
		natscontext.WithSocksProxy(proxy),
		natscontext.WithWindowsCertStore(stored.WindowsCertStore()),
		natscontext.WithWindowsCertStoreMatchBy(stored.WindowsCertStoreMatchBy()),
		natscontext.WithWindowsCertStoreMatch(stored.WindowsCertStoreMatch()),
		natscontext.WithWindowsCaCertsMatch(stored.WindowsCaCertsMatch()...),
	)
	if err != nil {
		return nil, err
	}
	return others.NATSOptions(nats.Name(flags.ConnectionName))
}

// socksURL returns the URL of a proxy, whose address may leave out the scheme. It returns "" for the
// words with which the nats CLI turns a context's proxy off.
func socksURL(address string) (string, error) {
	if slices.Contains([]string{"", "none", "NONE", "-"}, address) {
		return "", nil
	}
	if !strings.Contains(address, "://") {
		address = "socks5://" + address
	}
	// The parser's error is dropped because it quotes the address, which can contain a password.
	if _, err := url.Parse(address); err != nil || hasMisreadLogin(address) {
		return "", errors.New("--socks-proxy, or the context's socks_proxy, is not a valid address; " +
			"write it like socks5://host:1080, and percent-encode special characters in a login")
	}
	return address, nil
}

// loadContext reads the context that the flags choose. It returns an empty context if they choose
// none and none is selected, which includes a user with no home directory, as in many containers.
func loadContext(flags Flags) (*natscontext.Context, error) {
	name := cmp.Or(flags.Context, natscontext.SelectedContext())
	if flags.NoContext || name == "" {
		return natscontext.New("", false)
	}
	content, err := readContext(name)
	if err != nil {
		return nil, explainContext(name, err)
	}
	stored, err := natscontext.NewFromBytes(content)
	if err != nil {
		return nil, explainContext(name, err)
	}
	return stored, nil
}

// readContext returns the file of a context, given its name or its path.
func readContext(name string) ([]byte, error) {
	_, err := os.Stat(name)
	if filepath.IsAbs(name) || err == nil && strings.HasSuffix(name, ".json") {
		content, err := readFile(name)
		if err != nil {
			return nil, fmt.Errorf("%w; check --context", err)
		}
		return content, nil
	}
	path, err := natscontext.ContextPath(name)
	if err != nil {
		return nil, natscontext.ErrNotFound
	}
	content, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errSecretAsPath) {
		return nil, natscontext.ErrNotFound
	}
	return content, err
}
