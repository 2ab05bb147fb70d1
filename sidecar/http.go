package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/ops/httpguard"
	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/dashboard"
)

// httpHandler leaves only the health checks and the metrics open to all.
func (in *instance) httpHandler(listening net.Addr) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := in.notReady(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", metrics.Handler(in.readMetrics))
	reconfigure := fleet.Reconfigure(func() *fleet.Member {
		if s := in.session.Load(); s != nil {
			return s.member
		}
		return nil
	})
	guarded := http.NewServeMux()
	guarded.Handle("/reconfigure/", reconfigure)
	guarded.Handle("/", dashboard.Handler(in.answerPage))
	mux.Handle("/", httpguard.Protect(guarded, listening, in.config.HTTPToken))
	return mux
}

func (in *instance) answerPage(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error) {
	s := in.session.Load()
	if s == nil || !in.conn.IsConnected() {
		return nil, &api.Error{Status: api.Unavailable, Code: "unavailable", Text: "this instance is " + cmp.Or(in.notReady(), "starting")}
	}
	return s.service.ForPage(ctx, verb, target, body)
}

// notReady says why the instance is not dispatching, or is "".
func (in *instance) notReady() string {
	s := in.session.Load()
	switch {
	case !in.conn.IsConnected() || s != nil && !s.sender.Connected():
		return "not connected to nats-server"
	case s == nil:
		return "starting or stopping"
	case in.manager.Holding() != "":
		return in.manager.Holding()
	case s.bucket.Trouble() != "":
		return s.bucket.Trouble()
	}
	plan := s.member.Plan()
	share := plan.Share(in.id)
	if len(share) == 0 {
		if reason := plan.Waiting(in.id); reason != "" {
			return "standing by: " + reason
		}
		return "joining the other instances"
	}
	for _, number := range share {
		p, owner := s.followed.get(number), plan.Slots[number].Owner
		if p != nil {
			if trouble := p.trouble.Load(); trouble != nil {
				return *trouble
			}
		}
		// A planned move does not take an instance that is at work out of service.
		if planned := in.wasReady.Load() && owner != "" && owner != in.id; !planned && (p == nil || !p.owning.Load()) {
			return fmt.Sprintf("partition %d is reading the log, or waiting for its last owner", number)
		}
	}
	return ""
}
