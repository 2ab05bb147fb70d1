// Package embedded runs nats-server, with JetStream, inside this process.
package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// startTimeout is long, because a large store takes a while to open.
const startTimeout = 5 * time.Minute

// Server is a running nats-server. Get one from [Start], and call Stop when you are done with it.
type Server struct {
	*server.Server
	storeLock *flock.Flock
}

// OnLoopback returns the options for a JetStream server that listens on a free loopback port, and
// keeps its data in the directory store.
func OnLoopback(store string) *server.Options {
	return &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: store}
}

// Start starts a server, and waits until it accepts clients. The server logs to logger, and leaves
// signals to the caller. Start fails if another embedded server is using the same store.
func Start(options *server.Options, logger *slog.Logger) (*Server, error) {
	options.NoSigs = true
	storeLock, err := lockStore(options.StoreDir)
	if err != nil {
		return nil, err
	}
	inner, err := server.NewServer(options)
	if err != nil {
		_ = storeLock.Close()
		return nil, fmt.Errorf("embedded nats-server: %w", err)
	}
	log := &serverLog{logger: logger.With("from", "nats-server")}
	const debug, trace = false, false
	inner.SetLogger(log, debug, trace)

	s := &Server{Server: inner, storeLock: storeLock}
	inner.Start()
	if err := awaitReady(inner, log); err != nil {
		s.Stop()
		return nil, fmt.Errorf("embedded nats-server: %w", err)
	}
	return s, nil
}

// awaitReady waits until a server accepts clients. A server reports a failed start only by logging
// a fatal error, so awaitReady watches the log as well.
func awaitReady(inner *server.Server, log *serverLog) error {
	deadline := time.Now().Add(startTimeout)
	for log.fatalError() == nil {
		if inner.ReadyForConnections(100 * time.Millisecond) {
			return nil
		}
		if time.Now().After(deadline) {
			log.Fatalf("not ready after %s", startTimeout)
		}
	}
	return log.fatalError()
}

// Stop shuts the server down, waits until it has written everything, and unlocks the store.
func (s *Server) Stop() {
	s.Shutdown()
	s.WaitForShutdown()
	_ = s.storeLock.Close()
}

// lockStore creates the store's directory and locks it. nats-server has no such lock: a second
// server would open the same store, and corrupt it.
func lockStore(store string) (*flock.Flock, error) {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return nil, err
	}
	storeLock := flock.New(filepath.Join(store, "delayer.lock"))
	locked, err := storeLock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another embedded nats-server is using the store %s", store)
	}
	return storeLock, nil
}

// serverLog implements server.Logger on top of slog. The server calls it from many goroutines.
type serverLog struct {
	logger *slog.Logger

	mu    sync.Mutex
	fatal error
}

func (l *serverLog) Noticef(format string, v ...any) { l.logger.Debug(fmt.Sprintf(format, v...)) }
func (l *serverLog) Warnf(format string, v ...any)   { l.logger.Warn(fmt.Sprintf(format, v...)) }
func (l *serverLog) Errorf(format string, v ...any)  { l.logger.Error(fmt.Sprintf(format, v...)) }
func (l *serverLog) Debugf(string, ...any)           {}
func (l *serverLog) Tracef(string, ...any)           {}

// Fatalf logs and keeps the error. The server's own logger would end the process here.
func (l *serverLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = errors.Join(l.fatal, fmt.Errorf(format, v...))
}

// fatalError returns all errors that were passed to Fatalf, or nil.
func (l *serverLog) fatalError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}
