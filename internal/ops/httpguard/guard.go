// Package httpguard protects delayer's HTTP server. [Protect] decides who may use the routes that
// show messages or change anything, [LoginGuard] makes a token for them if NATS has a login, and
// [Serve] limits what any client can cost the server.
package httpguard

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// Protect wraps a handler with access control. listening is the address of the server's listener.
//
// If there is a token, every request must carry it. Without a token, the server must listen on
// loopback, and the request's Host must be a loopback host too. The second check stops DNS
// rebinding, in which a web page makes its own host name resolve to this machine.
//
// With or without a token, Protect refuses a browser's cross-site request that would change anything,
// because a browser adds a saved password to such a request by itself.
func Protect(next http.Handler, listening net.Addr, token string) http.Handler {
	return protect(next, listening, token, "the --http-token")
}

// protect is [Protect] for a token that a refusal calls tokenName.
func protect(next http.Handler, listening net.Addr, token, tokenName string) http.Handler {
	token = strings.TrimSpace(token)
	authorize := func(w http.ResponseWriter, r *http.Request) {
		switch {
		case token != "" && !hasToken(r, token):
			w.Header().Set("WWW-Authenticate", `Basic realm="delayer"`)
			http.Error(w, "send "+tokenName+` as "Authorization: Bearer TOKEN", or as the password`,
				http.StatusUnauthorized)
		case RefusesAll(listening, token):
			http.Error(w, "this address is not loopback, so the route needs a token; start with --http-token",
				http.StatusForbidden)
		case token == "" && !isLoopback(r.Host):
			http.Error(w, "with no --http-token, the request must be for localhost or a loopback address",
				http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	}
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(authorize))
}

// RefusesAll reports whether [Protect] would refuse every request. It does so if there is no token
// and other machines can reach the listener.
func RefusesAll(listening net.Addr, token string) bool {
	if strings.TrimSpace(token) != "" {
		return false
	}
	isLocal := listening.Network() == "unix" || isLoopback(listening.String())
	return !isLocal
}

// hasToken reports whether a request carries the token, as a bearer token or as the password of
// basic authentication.
func hasToken(r *http.Request, token string) bool {
	_, given, _ := r.BasicAuth()
	scheme, credentials, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(credentials)
	}
	// The hashes have equal length, so the time of the comparison does not reveal the token's length.
	givenHash := sha256.Sum256([]byte(given))
	tokenHash := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(givenHash[:], tokenHash[:]) == 1
}

// isLoopback reports whether an address, with or without a port, is localhost or a loopback IP.
func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	if strings.EqualFold(host, "localhost") {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}
