package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// Login holds the flags that identify the user. User, Password and Token are always taken
// literally.
type Login struct {
	// User counts as a token if there is no Password, as it does in the nats CLI.
	User     string
	Password string
	Token    string
	// Creds and NKey are paths or references. See isReference.
	Creds string
	NKey  string
	// JWT and Seed are paths, or the secrets themselves.
	JWT  string
	Seed string
}

// The first characters of every JWT, and of every user's NKey seed.
const (
	jwtPrefix  = "eyJ"
	seedPrefix = "SU"
)

var referencePattern = regexp.MustCompile(`^(?i:(env|op|nsc)://|data:[^,]*;base64,)`)

// isReference reports whether a value says where to get a secret, in one of the nats CLI's forms
// other than a file: env://NAME, op://vault/item/field, nsc://operator/account/user or
// data:;base64,PAYLOAD.
func isReference(value string) bool {
	return referencePattern.MatchString(value)
}

// UserOrToken returns either a user and a password, or a token. All are empty if neither is given.
func (l Login) UserOrToken() (user, password, token string) {
	if l.User != "" && l.Password != "" {
		return l.User, l.Password, ""
	}
	return "", "", cmp.Or(l.Token, l.User)
}

// isGiven reports whether the flags contain a login. A password alone is not a login.
func (l Login) isGiven() bool {
	return l != Login{Password: l.Password}
}

// references returns the part of the login that natscontext resolves. The options method returns
// the rest. In both, --creds takes precedence over --jwt, and --jwt over --nkey.
func (l Login) references() []natscontext.Option {
	switch {
	case isReference(l.Creds):
		return []natscontext.Option{natscontext.WithCreds(l.Creds)}
	case l.Creds == "" && l.JWT == "" && isReference(l.NKey):
		return []natscontext.Option{natscontext.WithNKey(l.NKey)}
	}
	return nil
}

// options returns the part of the login that is given literally or in files. natscontext does not
// get these files, because it neither limits their size nor accepts a file saved on Windows.
func (l Login) options() []nats.Option {
	var options []nats.Option
	switch {
	case l.references() != nil:
		// natscontext supplies the key.
	case l.Creds != "":
		creds := secretFile(l.Creds)
		options = append(options, nats.UserJWT(creds.jwt, creds.sign))
	case l.JWT != "":
		jwt := secretOrFile(l.JWT, jwtPrefix)
		seed := secretOrFile(l.Seed, seedPrefix)
		options = append(options, nats.UserJWT(jwt.jwt, seed.sign))
	case l.NKey != "" || l.Seed != "":
		seed := secretOrFile(cmp.Or(l.NKey, l.Seed), seedPrefix)
		options = append(options, seed.applyNKey)
	}

	user, password, token := l.UserOrToken()
	if user != "" {
		options = append(options, nats.UserInfo(user, password))
	}
	if token != "" {
		options = append(options, nats.Token(token))
	}
	return options
}

// jwt returns the user JWT in the secret.
func (s secret) jwt() (string, error) {
	content, err := s.read()
	if err != nil {
		return "", err
	}
	token, err := nkeys.ParseDecoratedJWT(content)
	return strings.TrimSpace(token), err
}

// keyPair returns the key pair of the user seed in the secret. The caller wipes it after use.
func (s secret) keyPair() (nkeys.KeyPair, error) {
	content, err := s.read()
	if err != nil {
		return nil, err
	}
	pair, err := nkeys.ParseDecoratedUserNKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s contains no user seed (%w); it should have a line that begins with SU", s, err)
	}
	return pair, nil
}

// sign signs the server's challenge with the user seed in the secret.
func (s secret) sign(nonce []byte) ([]byte, error) {
	pair, err := s.keyPair()
	if err != nil {
		return nil, err
	}
	defer pair.Wipe()
	return pair.Sign(nonce)
}

// applyNKey is a nats.Option that logs in with the user seed in the secret.
func (s secret) applyNKey(options *nats.Options) error {
	pair, err := s.keyPair()
	if err != nil {
		return err
	}
	defer pair.Wipe()
	public, err := pair.PublicKey()
	if err != nil {
		return err
	}
	return nats.Nkey(public, s.sign)(options)
}

// TLS holds the TLS flags. Cert, Key and CA are the paths of PEM files.
type TLS struct {
	Cert           string
	Key            string
	CA             string
	HandshakeFirst bool
}

func (t TLS) options() []nats.Option {
	if t.Cert == "" && t.CA == "" {
		return nil
	}
	return []nats.Option{t.applyFiles}
}

// applyFiles is a nats.Option. It keeps the context's certificate or CA if no flag replaces it.
func (t TLS) applyFiles(options *nats.Options) error {
	certificate := options.TLSCertCB
	if t.Cert != "" {
		certificate = t.readCertificate
	}
	authorities := options.RootCAsCB
	if t.CA != "" {
		authorities = t.readAuthorities
	}
	return nats.ClientTLSConfig(certificate, authorities)(options)
}

func (t TLS) readCertificate() (tls.Certificate, error) {
	cert, err := secretFile(t.Cert).read()
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := secretFile(t.Key).read()
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("--tlscert %s and --tlskey %s: %w", t.Cert, t.Key, err)
	}
	return pair, nil
}

func (t TLS) readAuthorities() (*x509.CertPool, error) {
	content, err := secretFile(t.CA).read()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("--tlsca %s contains no certificate; it should be a PEM file", t.CA)
	}
	return pool, nil
}
