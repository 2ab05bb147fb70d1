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
	// requestTimeout limits both reading a request and writing its response. A handler that needs
	// longer extends its own deadlines.
	requestTimeout = 5 * time.Second
	idleTimeout    = 30 * time.Second
)

// Serve starts an HTTP server in the background, with limits on time, header size and connections.
// The function that it returns closes the server and the listener, and waits until serving has ended.
func Serve(listener net.Listener, handler http.Handler, logger *slog.Logger) (stop func()) {
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      newIdleCloser().track,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		err := server.Serve(netutil.LimitListener(listener, maxConnections))
		if !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP server has stopped", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
}
