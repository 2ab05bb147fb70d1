package httpguard

import (
	"crypto/tls"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestEveryKindOfLoginCounts(t *testing.T) {
	for name, options := range map[string]nats.Options{
		"user":                 {User: "u"},
		"user callback":        {UserInfo: func() (string, string) { return "u", "p" }},
		"token":                {Token: "t"},
		"token callback":       {TokenHandler: func() string { return "t" }},
		"nkey":                 {Nkey: "U"},
		"credentials":          {UserJWT: func() (string, error) { return "", nil }},
		"certificate":          {TLSConfig: &tls.Config{Certificates: []tls.Certificate{{}}}},
		"certificate callback": {TLSCertCB: func() (tls.Certificate, error) { return tls.Certificate{}, nil }},
		"URL":                  {Url: "nats://t@127.0.0.1"},
		"list of URLs":         {Servers: []string{"nats://127.0.0.1:1", "nats://u:p@127.0.0.1:2"}},
	} {
		if !offersLogin(&options) {
			t.Errorf("a %s does not count as a login", name)
		}
	}
	if offersLogin(&nats.Options{Servers: []string{"tls://127.0.0.1"}, TLSConfig: &tls.Config{}}) {
		t.Error("TLS without a certificate counts as a login")
	}
}
