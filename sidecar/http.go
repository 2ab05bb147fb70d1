package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/dashboard"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// httpHandler returns the instance's HTTP routes. Only the health checks and the metrics are open to all.
func (in *instance) httpHandler(listening net.Addr) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", in.serveReady)
	mux.Handle("GET /metrics", metrics.Handler(in.readMetrics))
	reconfigure := fleet.ReconfigureHandler(private.Key{}, in.currentMember)
	mux.Handle("/reconfigure/", httpguard.Protect(reconfigure, listening, in.config.HTTPToken))
	mux.Handle("/", in.protectDashboard(dashboard.Handler(in.answerDashboard), listening))
	return mux
}

// protectDashboard makes sure that the dashboard, which shows bodies and cancels messages with the
// sidecar's permissions, is no more open than NATS is.
func (in *instance) protectDashboard(next http.Handler, listening net.Addr) http.Handler {
	if strings.TrimSpace(in.config.HTTPToken) != "" {
		return httpguard.Protect(next, listening, in.config.HTTPToken)
	}
	return httpguard.NewLoginGuard(in.conn, in.config.DashboardTokenFile, in.logger).Protect(next, listening)
}

func (in *instance) serveReady(w http.ResponseWriter, _ *http.Request) {
	stalls := in.stalls.Problems()
	if reason := in.whyNotReady(); reason != "" {
		http.Error(w, strings.Join(append([]string{reason}, stalls...), "\n"), http.StatusServiceUnavailable)
		return
	}
	if reasons := append(health.NonEmpty(in.waiting.Text()), stalls...); len(reasons) > 0 {
		_, _ = fmt.Fprintln(w, "ready, but", strings.Join(reasons, "\n"))
		return
	}
	_, _ = fmt.Fprintln(w, "ready")
}

// currentMember returns nil while the instance is starting or stopping.
func (in *instance) currentMember() *fleet.Member {
	if s := in.session.Load(); s != nil {
		return s.member
	}
	return nil
}

func (in *instance) answerDashboard(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error) {
	s := in.session.Load()
	if s == nil || !in.conn.IsConnected() {
		if reason := in.waiting.Text(); reason != "" {
			return nil, &api.Error{Status: api.Unavailable, Code: "unavailable", Text: "this instance is ready, but " + reason}
		}
		reason := cmp.Or(in.whyNotReady(), "starting")
		return nil, &api.Error{Status: api.Unavailable, Code: "unavailable", Text: "this instance is " + reason}
	}
	return s.dashboard.Answer(ctx, verb, target, body)
}
