package main

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// login is the option for the credentials that the flags give, or nil.
func (c *connection) login() (nats.Option, error) {
	if c.jwt != "" && c.seed == "" {
		return nil, errors.New("--jwt needs --seed; give both, or use --creds")
	}
	var options []nats.Option
	switch {
	case c.creds != "":
		options = append(options, jwtLogin(fromFile(c.creds), fromFile(c.creds)))
	case c.jwt != "":
		options = append(options, jwtLogin(fromFlag(c.jwt, "eyJ"), fromFlag(c.seed, "SU")))
	case c.nkey != "" || c.seed != "":
		options = append(options, nkeyLogin(fromFlag(cmp.Or(c.nkey, c.seed), "SU")))
	}
	switch {
	case c.user != "" && c.password != "":
		options = append(options, nats.UserInfo(c.user, c.password))
	case c.token != "" || c.user != "":
		options = append(options, nats.Token(cmp.Or(c.token, c.user)))
	}
	if len(options) == 0 {
		return nil, nil
	}
	return func(o *nats.Options) (err error) {
		// The context's credentials give way whole: nats.go refuses some mixtures.
		o.User, o.Password, o.Token, o.Nkey, o.UserJWT, o.SignatureCB = "", "", "", "", nil, nil
		for _, option := range options {
			err = cmp.Or(err, option(o))
		}
		return err
	}, nil
}

// secret is read again for each connection, so that a rotated file takes effect.
type secret struct {
	source string
	read   func() ([]byte, error)
}

const maxSecretBytes = 1 << 20

func fromFile(path string) secret {
	path = strings.TrimPrefix(path, "file://")
	return secret{path, func() ([]byte, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		content, err := io.ReadAll(io.LimitReader(file, maxSecretBytes+1))
		if len(content) > maxSecretBytes {
			return nil, fmt.Errorf("%s is over 1 MiB, so it is no key or certificate; check the path", path)
		}
		return plainText(content), err
	}}
}

// fromFlag takes the secret itself, known by how it begins, or else the path of a file that holds it.
func fromFlag(value, begins string) secret {
	if _, err := os.Stat(value); err == nil || !strings.HasPrefix(value, begins) {
		return fromFile(value)
	}
	return secret{"the flag's value", func() ([]byte, error) { return []byte(value), nil }}
}

// plainText undoes what editors and shells do to a file: byte order marks, UTF-16, line ends,
// indentation and blank lines.
func plainText(content []byte) []byte {
	text := string(content)
	if little := bytes.HasPrefix(content, []byte{0xFF, 0xFE}); little || bytes.HasPrefix(content, []byte{0xFE, 0xFF}) {
		units := make([]uint16, len(content)/2)
		for i := range units {
			high, low := content[2*i], content[2*i+1]
			if little {
				high, low = low, high
			}
			units[i] = uint16(high)<<8 | uint16(low)
		}
		text = string(utf16.Decode(units))
	}
	var plain bytes.Buffer
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\uFEFF"), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if line = strings.TrimSpace(line); line != "" {
			plain.WriteString(line + "\n")
		}
	}
	return plain.Bytes()
}

func (s secret) keyPair() (nkeys.KeyPair, error) {
	content, err := s.read()
	if err != nil {
		return nil, err
	}
	pair, err := nkeys.ParseDecoratedUserNKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s holds no user seed (%w); it should have a line that begins with SU", s.source, err)
	}
	return pair, nil
}

func (s secret) sign(nonce []byte) ([]byte, error) {
	pair, err := s.keyPair()
	if err != nil {
		return nil, err
	}
	defer pair.Wipe()
	return pair.Sign(nonce)
}

func jwtLogin(jwt, seed secret) nats.Option {
	return nats.UserJWT(func() (string, error) {
		content, err := jwt.read()
		if err != nil {
			return "", err
		}
		token, err := nkeys.ParseDecoratedJWT(content)
		return strings.TrimSpace(token), err
	}, seed.sign)
}

func nkeyLogin(seed secret) nats.Option {
	return func(o *nats.Options) error {
		pair, err := seed.keyPair()
		if err != nil {
			return err
		}
		defer pair.Wipe()
		public, err := pair.PublicKey()
		if err != nil {
			return err
		}
		return nats.Nkey(public, seed.sign)(o)
	}
}

// tls is a nats.Option. It keeps whichever of the context's TLS files no flag replaces.
func (c *connection) tls(o *nats.Options) error {
	certificate, authorities := o.TLSCertCB, o.RootCAsCB
	if c.cert != "" {
		certificate = c.clientCertificate
	}
	if c.ca != "" {
		authorities = c.authorities
	}
	return nats.ClientTLSConfig(certificate, authorities)(o)
}

func (c *connection) clientCertificate() (tls.Certificate, error) {
	cert, certErr := fromFile(c.cert).read()
	key, keyErr := fromFile(c.key).read()
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return pair, fmt.Errorf("--tlscert %s and --tlskey %s: %w", c.cert, c.key, err)
	}
	return pair, nil
}

func (c *connection) authorities() (*x509.CertPool, error) {
	content, err := fromFile(c.ca).read()
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(content) {
		err = fmt.Errorf("--tlsca %s holds no certificate; it should be in PEM form", c.ca)
	}
	return pool, err
}
