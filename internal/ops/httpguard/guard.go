// Package httpguard decides who may use the HTTP routes that show or change anything, and how much.
package httpguard

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// Protect requires the token, if there is one. With none it serves only on loopback, and only to requests
// that name a loopback host: a web page can have its own name resolve to this machine. Either way it refuses
// a change that another site asks for, since a browser sends that with the password that it has been given.
func Protect(next http.Handler, listening net.Addr, token string) http.Handler {
	token = strings.TrimSpace(token)
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case token != "" && !carries(r, token):
			w.Header().Set("WWW-Authenticate", `Basic realm="delayer"`)
			http.Error(w, "send the --http-token as \"Authorization: Bearer TOKEN\", or as the password", http.StatusUnauthorized)
		case Shut(listening, token):
			http.Error(w, "this address is not loopback, so the route needs a token; start with --http-token", http.StatusForbidden)
		case token == "" && !isLoopback(r.Host):
			http.Error(w, "with no --http-token, the request must be for localhost or a loopback address", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	}))
}

// Shut reports whether Protect lets nobody through.
func Shut(listening net.Addr, token string) bool {
	return strings.TrimSpace(token) == "" && listening.Network() != "unix" && !isLoopback(listening.String())
}

func carries(r *http.Request, token string) bool {
	_, given, isBasic := r.BasicAuth()
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); !isBasic && strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(rest)
	}
	// Hashed, so that the time taken tells nothing of the length either.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
