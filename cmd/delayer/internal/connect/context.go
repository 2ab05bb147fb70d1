package connect

import (
	"cmp"
	"errors"
	"fmt"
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
	jsDomain    string
	jsAPIPrefix string
}

func newDialer(flags Flags) (*dialer, error) {
	if err := flags.check(); err != nil {
		return nil, err
	}
	stored, err := loadContext(flags)
	if err != nil {
		return nil, err
	}
	if hasSplitLogin(cmp.Or(flags.Server, stored.ServerURL())) {
		return nil, errSplitLogin
	}
	merged, err := natscontext.New("", false, mergeSettings(flags, stored)...)
	if err != nil {
		return nil, explain("", err)
	}
	// These options come after the context's own, so they override them.
	fromFlags := slices.Concat([]nats.Option{nats.Name(flags.ConnectionName)}, flags.Login.options(), flags.TLS.options())
	options, err := merged.NATSOptions(fromFlags...)
	if err != nil {
		return nil, explain(merged.ServerURL(), err)
	}
	return &dialer{
		urls:        merged.ServerURL(),
		options:     options,
		jsDomain:    merged.JSDomain(),
		jsAPIPrefix: merged.JSAPIPrefix(),
	}, nil
}

func (d *dialer) dial(extra []nats.Option) (*Conn, error) {
	conn, err := nats.Connect(d.urls, slices.Concat(d.options, extra)...)
	if err != nil {
		return nil, explain(d.urls, err)
	}
	return &Conn{Conn: conn, JSDomain: d.jsDomain, JSAPIPrefix: d.jsAPIPrefix}, nil
}

// check finds the mistakes in the flags that can be seen without reading a file.
func (f Flags) check() error {
	if f.Login.JWT != "" && f.Login.Seed == "" {
		return errors.New("--jwt needs --seed; give both, or use --creds")
	}
	if (f.TLS.Cert == "") != (f.TLS.Key == "") {
		return errors.New("--tlscert and --tlskey only work together; give both")
	}
	// The parser's error is dropped because it quotes the address, which can contain a password.
	if _, err := url.Parse(f.socksURL()); err != nil {
		return errors.New("--socks-proxy is not a valid address; write it like socks5://host:1080")
	}
	return nil
}

// socksURL returns --socks-proxy as a URL. The flag may leave out the scheme.
func (f Flags) socksURL() string {
	if f.SocksProxy == "" || strings.Contains(f.SocksProxy, "://") {
		return f.SocksProxy
	}
	return "socks5://" + f.SocksProxy
}

// loadContext reads the context that the flags choose. It returns an empty context if they choose
// none and none is selected, which includes a user with no home directory, as in many containers.
func loadContext(flags Flags) (*natscontext.Context, error) {
	if flags.NoContext {
		return natscontext.New("", false)
	}
	name := cmp.Or(flags.Context, natscontext.SelectedContext())
	stored, err := readContext(name)
	if err != nil {
		return nil, explainContext(name, err)
	}
	return stored, nil
}

func readContext(name string) (*natscontext.Context, error) {
	if !filepath.IsAbs(name) {
		return natscontext.New(name, true)
	}
	// natscontext.NewFromFile would refuse a file whose name is not a valid name for a context.
	content, err := os.ReadFile(name)
	if err != nil {
		return nil, fmt.Errorf("%w; check --context", err)
	}
	return natscontext.NewFromBytes(content)
}

// mergeSettings returns the settings of the stored context, with the flags taking precedence.
//
// The settings are copied to a new context because natscontext's options can replace a setting but
// cannot clear it. A login in the flags has to replace the context's whole login, since nats.go
// refuses some combinations.
func mergeSettings(flags Flags, stored *natscontext.Context) []natscontext.Option {
	urls := stored.ServerURL()
	if flags.Server != "" {
		urls = strings.Join(splitURLs(flags.Server), ",")
	}
	settings := []natscontext.Option{
		natscontext.WithServerURL(urls),
		natscontext.WithInboxPrefix(cmp.Or(flags.InboxPrefix, stored.InboxPrefix())),
		natscontext.WithSocksProxy(cmp.Or(flags.socksURL(), stored.SocksProxy())),
		natscontext.WithCertificate(stored.Certificate()),
		natscontext.WithKey(stored.Key()),
		natscontext.WithCA(stored.CA()),
		natscontext.WithWindowsCertStore(stored.WindowsCertStore()),
		natscontext.WithWindowsCertStoreMatchBy(stored.WindowsCertStoreMatchBy()),
		natscontext.WithWindowsCertStoreMatch(stored.WindowsCertStoreMatch()),
		natscontext.WithWindowsCaCertsMatch(stored.WindowsCaCertsMatch()...),
	}
	if flags.TLS.HandshakeFirst || stored.TLSHandshakeFirst() {
		settings = append(settings, natscontext.WithTLSHandshakeFirst())
	}

	// A domain and an API prefix are two ways to choose a JetStream, so either flag replaces both.
	domain, apiPrefix := flags.JSDomain, flags.JSAPIPrefix
	if domain == "" && apiPrefix == "" {
		domain, apiPrefix = stored.JSDomain(), stored.JSAPIPrefix()
	}
	settings = append(settings, natscontext.WithJSDomain(domain), natscontext.WithJSAPIPrefix(apiPrefix))

	if flags.Login.isGiven() {
		return append(settings, flags.Login.references()...)
	}
	return append(settings,
		natscontext.WithUser(stored.User()),
		natscontext.WithPassword(protectLiteral(stored.Password())),
		natscontext.WithToken(protectLiteral(stored.Token())),
		natscontext.WithCreds(stored.Creds()),
		natscontext.WithNKey(stored.NKey()),
		natscontext.WithUserJWT(stored.UserJWT()),
		natscontext.WithUserSeed(stored.UserSeed()),
	)
}

// protectLiteral encodes a password or a token that natscontext could mistake for a reference.
// Given the password "file:abc", it would look for a file, and print the password in its error.
func protectLiteral(value string) string {
	mayBeMistaken := strings.Contains(value, ":") && !isReference(value) && !strings.HasPrefix(value, fileScheme)
	if mayBeMistaken {
		return natscontext.EncodeDataURI([]byte(value))
	}
	return value
}
