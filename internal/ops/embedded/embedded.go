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

const startTimeout = 5 * time.Minute // a large store takes a while to open

// Server is a running nats-server.
type Server struct {
	*server.Server
	storeLock *flock.Flock
}

// OnLoopback are the options of a server that listens on a free loopback port.
func OnLoopback(store string) *server.Options {
	return &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: store}
}

// Start returns once the server takes clients.
func Start(options *server.Options, logger *slog.Logger) (*Server, error) {
	options.NoSigs = true
	storeLock, err := lock(options.StoreDir)
	if err != nil {
		return nil, err
	}
	inner, err := server.NewServer(options)
	if err != nil {
		_ = storeLock.Close()
		return nil, fmt.Errorf("embedded nats-server: %w", err)
	}
	output := &serverLog{logger: logger.With("from", "nats-server")}
	inner.SetLogger(output, false, false)
	s := &Server{inner, storeLock}
	inner.Start()
	for deadline := time.Now().Add(startTimeout); output.failure() == nil; {
		if inner.ReadyForConnections(100 * time.Millisecond) {
			return s, nil
		}
		if time.Now().After(deadline) {
			output.Fatalf("not ready after %s", startTimeout)
		}
	}
	s.Stop()
	return nil, fmt.Errorf("embedded nats-server: %w", output.failure())
}

// Stop returns once the server has written everything and closed.
func (s *Server) Stop() {
	s.Shutdown()
	s.WaitForShutdown()
	_ = s.storeLock.Close()
}

// lock keeps a second server off the store. nats-server itself would open it, and corrupt it.
func lock(store string) (*flock.Flock, error) {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return nil, err
	}
	storeLock := flock.New(filepath.Join(store, "delayer.lock"))
	locked, err := storeLock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("another embedded nats-server is using the store %s", store)
	}
	return storeLock, err
}

// serverLog passes the server's lines on. Its Fatalf must not end the process.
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

func (l *serverLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fatal = errors.Join(l.fatal, fmt.Errorf(format, v...))
}

func (l *serverLog) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}
