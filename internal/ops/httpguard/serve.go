package httpguard

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 512
	maxHeaderBytes = 16 << 10
	// patience is for a request to arrive, and for its answer, unless the handler gives itself longer.
	patience = 5 * time.Second
	idleTime = 30 * time.Second
)

// Serve serves within limits on time, size and connections, until the function that it returns is called.
func Serve(listener net.Listener, handler http.Handler, logger *slog.Logger) (stop func()) {
	server := &http.Server{
		Handler: handler, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: idleTime, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("serving HTTP stopped", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
}
