package httpguard

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// LoginGuard keeps routes that act with a NATS connection's permissions from being more open than
// that connection's server. It is for a server that was given no token. Get it from [NewLoginGuard].
// It is safe for concurrent use.
type LoginGuard struct {
	conn *nats.Conn
	// hasLogin never goes back to false, because a connection that is down cannot tell.
	hasLogin atomic.Bool
	// loadToken returns the token, or "" if there is none. It logs its result once.
	loadToken func() string
}

// NewLoginGuard returns a guard whose token is in tokenFile. The file is created only once the
// connection is known to have a login. If tokenFile is empty or cannot be used, such a connection's
// routes are closed.
func NewLoginGuard(conn *nats.Conn, tokenFile string, logger *slog.Logger) *LoginGuard {
	g := &LoginGuard{conn: conn}
	g.hasLogin.Store(offersLogin(&conn.Opts))
	g.loadToken = sync.OnceValue(func() string {
		token, err := "", errors.New("sidecar.Config has neither an HTTPToken nor a DashboardTokenFile")
		if tokenFile != "" {
			token, err = LoadToken(tokenFile)
		}
		if err != nil {
			logger.Error("the dashboard is off, because NATS has a login and there is no token; give --http-token",
				"cause", err)
			return ""
		}
		logger.Info("NATS has a login, so the dashboard needs the token in this file as its password",
			"file", tokenFile)
		return token
	})
	if g.needsToken() {
		g.loadToken()
	}
	return g
}

// Protect is like the function [Protect] with no token, as long as NATS has no login. With a login,
// every request needs the token in the guard's file.
func (g *LoginGuard) Protect(next http.Handler, listening net.Addr) http.Handler {
	withoutToken := Protect(next, listening, "")
	withToken := sync.OnceValue(func() http.Handler {
		token := g.loadToken()
		if token == "" {
			return http.HandlerFunc(refuseForLackOfToken)
		}
		return protect(next, listening, token, "the token in the file that the sidecar's log names")
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.needsToken() {
			withToken().ServeHTTP(w, r)
			return
		}
		withoutToken.ServeHTTP(w, r)
	})
}

func (g *LoginGuard) needsToken() bool {
	if g.conn.AuthRequired() {
		g.hasLogin.Store(true)
	}
	return g.hasLogin.Load()
}

func refuseForLackOfToken(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "NATS has a login, so the dashboard needs a token, and there is none; see the sidecar's log",
		http.StatusForbidden)
}

// offersLogin reports whether a connection identifies itself to its server in any way.
//
// The server's own word is not enough. It does not say that it requires a login if it verifies
// client certificates, or if it lets anonymous clients in with fewer permissions, and it may be down.
func offersLogin(o *nats.Options) bool {
	hasPassword := o.User != "" || o.UserInfo != nil
	hasToken := o.Token != "" || o.TokenHandler != nil
	hasKey := o.Nkey != "" || o.UserJWT != nil
	hasCertificate := o.TLSCertCB != nil ||
		o.TLSConfig != nil && (len(o.TLSConfig.Certificates) > 0 || o.TLSConfig.GetClientCertificate != nil)
	isInURL := strings.Contains(o.Url, "@") ||
		slices.ContainsFunc(o.Servers, func(url string) bool { return strings.Contains(url, "@") })
	return hasPassword || hasToken || hasKey || hasCertificate || isInURL
}
