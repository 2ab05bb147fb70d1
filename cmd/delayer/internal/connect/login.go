package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// Login identifies the user. Its fields come from the flags, or from a context. Each but User may be a
// reference, such as env://NAME or file://PATH.
type Login struct {
	// In the flags, User counts as a token if there is no Password, as it does in the nats CLI.
	User     string
	Password string
	Token    string
	// Creds is a path.
	Creds string
	// NKey, JWT and Seed are paths, or the secrets themselves.
	NKey string
	JWT  string
	Seed string
}

// The first characters of every JWT, and of every user's NKey seed.
const (
	jwtPrefix  = "eyJ"
	seedPrefix = "SU"
)

// UserOrToken returns either the user and the password of the flags, or their token, with references
// resolved. All are empty if neither is given.
func (l Login) UserOrToken() (user, password, token string, err error) {
	if l.User != "" && l.Password != "" {
		password, err = textOf("password", l.Password)
		return l.User, password, "", err
	}
	token, err = textOf("token", cmp.Or(l.Token, l.User))
	return "", "", token, err
}

// loginOf returns the login of a context. If the context has several kinds, it chooses the one that the
// nats CLI does.
func loginOf(stored *natscontext.Context) Login {
	login := Login{Token: stored.Token()}
	switch {
	case stored.User() != "":
		login.User = stored.User()
		login.Password = stored.Password()
	case stored.Creds() != "":
		login.Creds = stored.Creds()
	case stored.NKey() != "":
		login.NKey = stored.NKey()
	case stored.UserJWT() != "":
		login.JWT = stored.UserJWT()
		login.Seed = stored.UserSeed()
	}
	return login
}

// over applies the flags to a context. As in the nats CLI, a flag replaces one field, and a token is sent
// beside any other login. But a flag that names a user always wins. That CLI would go on using a
// context's user in spite of --creds.
func (l Login) over(stored *natscontext.Context) Login {
	if l.Password == "" {
		l.Token = cmp.Or(l.Token, l.User)
		l.User = ""
	}
	if l.JWT != "" || l.Seed != "" && l.NKey == "" {
		l.JWT = cmp.Or(l.JWT, stored.UserJWT())
		l.Seed = cmp.Or(l.Seed, stored.UserSeed())
	}

	merged := l
	namesUser := cmp.Or(l.User, l.Creds, l.NKey, l.JWT, l.Seed) != ""
	if !namesUser {
		merged = loginOf(stored)
		merged.Password = cmp.Or(l.Password, merged.Password)
	}
	if !namesUser && l.Token != "" {
		// nats.go does not offer an NKey to a server that wants a token, and fails instead.
		merged.NKey = ""
	}
	merged.Token = cmp.Or(l.Token, stored.Token())
	return merged
}

// options returns the options for a login that over has returned.
func (l Login) options() ([]nats.Option, error) {
	token, err := textOf("token", l.Token)
	if err != nil {
		return nil, err
	}
	options := []nats.Option{nats.Token(token)}
	if l.User != "" {
		password, err := textOf("password", l.Password)
		if err != nil {
			return nil, err
		}
		options = append(options, nats.UserInfo(l.User, password))
	}

	jwt := secretOrAt("jwt", l.JWT, jwtPrefix)
	seed := secretOrAt("seed", l.Seed, seedPrefix)
	switch {
	case l.Creds != "":
		creds := secretAt("creds", l.Creds)
		options = append(options, nats.UserJWT(creds.jwt, creds.sign))
	case l.isBearer():
		options = append(options, nats.UserJWT(jwt.jwt, func([]byte) ([]byte, error) { return nil, nil }))
	case l.JWT != "":
		options = append(options, nats.UserJWT(jwt.jwt, seed.sign))
	case l.NKey != "":
		options = append(options, secretOrAt("nkey", l.NKey, seedPrefix).applyNKey)
	case l.Seed != "":
		options = append(options, seed.applyNKey)
	}
	return options, nil
}

// isBearer reports whether the login is a JWT with no seed. Only a bearer token needs none.
func (l Login) isBearer() bool {
	return l.Creds == "" && l.JWT != "" && l.Seed == ""
}

// jwt returns the user JWT in the secret.
func (s secret) jwt() (string, error) {
	content, err := s.read()
	if err != nil {
		return "", err
	}
	// The parser returns any other content as it is, and a seed would be sent to the server.
	token, err := nkeys.ParseDecoratedJWT(content)
	if err != nil || !strings.HasPrefix(token, jwtPrefix) {
		return "", fmt.Errorf("%s contains no user JWT; it should have a line that begins with eyJ", s.source)
	}
	return strings.TrimSpace(token), nil
}

// keyPair returns the key pair of the user seed in the secret. The caller wipes it after use.
func (s secret) keyPair() (nkeys.KeyPair, error) {
	content, err := s.read()
	if err != nil {
		return nil, err
	}
	pair, err := nkeys.ParseDecoratedUserNKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s contains no user seed (%w); it should have a line that begins with SU", s.source, err)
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

// options applies the flags to a context, and returns the options for the result.
func (t TLS) options(stored *natscontext.Context) ([]nats.Option, error) {
	var options []nats.Option
	if t.HandshakeFirst || stored.TLSHandshakeFirst() {
		options = append(options, nats.TLSHandshakeFirst())
	}

	var certificate nats.TLSCertHandler
	cert, key := cmp.Or(t.Cert, stored.Certificate()), cmp.Or(t.Key, stored.Key())
	switch {
	case cert != "" && key != "":
		certificate = certificateIn(secretAt("tlscert", cert), secretAt("tlskey", key))
	case t.Cert != "" || t.Key != "":
		return nil, errors.New("--tlscert and --tlskey only work together; give both")
	}
	var authorities nats.RootCAsHandler
	if ca := cmp.Or(t.CA, stored.CA()); ca != "" {
		authorities = secretAt("tlsca", ca).authorities
	}
	if certificate != nil || authorities != nil {
		options = append(options, nats.ClientTLSConfig(certificate, authorities))
	}
	return options, nil
}

func certificateIn(cert, key secret) nats.TLSCertHandler {
	return func() (tls.Certificate, error) {
		certPEM, err := cert.read()
		if err != nil {
			return tls.Certificate{}, err
		}
		keyPEM, err := key.read()
		if err != nil {
			return tls.Certificate{}, err
		}
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return tls.Certificate{}, fmt.Errorf("--tlscert %s and --tlskey %s: %w", cert.source, key.source, err)
		}
		return pair, nil
	}
}

// authorities returns the certificates in the secret.
func (s secret) authorities() (*x509.CertPool, error) {
	content, err := s.read()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("--tlsca %s contains no certificate; it should be a PEM file", s.source)
	}
	return pool, nil
}
