package sidecar

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// serveHTTP serves the health checks until the function that it returns is called.
func (in *instance) serveHTTP(listener net.Listener) (stop func()) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := in.notReady(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second, MaxHeaderBytes: 16 << 10}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			in.logger.Error("the health checks stopped", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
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
	}
	for _, number := range s.assigned {
		if reason := s.partitions[number].notReady(); reason != "" {
			return reason
		}
	}
	return ""
}
