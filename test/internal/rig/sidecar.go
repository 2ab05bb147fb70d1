package rig

import (
	"context"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/sidecar"
)

// Sidecar is a sidecar that runs in the test's process. Start it with Rig.Sidecar or Rig.Launch. It
// stops when the test ends, unless the test has called Stop, StopIgnoringError or Failure before.
type Sidecar struct {
	*Output
	cancel  context.CancelFunc
	stopped chan struct{}
	// err is the error that the sidecar returned. Read it only after stopped is closed.
	err error
}

// Launch starts a sidecar on the given connection, and does not wait for it to be ready. The
// sidecar logs to its Output at debug level.
func (r *Rig) Launch(conn *nats.Conn, config sidecar.Config) *Sidecar {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Sidecar{Output: newOutput(r.T), cancel: cancel, stopped: make(chan struct{})}
	config.Logger = slog.New(slog.NewTextHandler(s.Output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	warp := r.Warp
	if warp == nil && r.SkipsBallast {
		warp = &timewarp.Warp{} // It never moves. A sidecar with a test's clock writes no ballast.
	}
	go func() {
		defer close(s.stopped)
		s.err = sidecar.RunWithClock(ctx, conn, config, warp)
		if s.err != nil {
			config.Logger.Error("Run returned", "error", s.err)
		}
	}()
	r.T.Cleanup(func() {
		cancel()
		<-s.stopped
	})
	return s
}

// Sidecar starts a sidecar on a new connection, and waits until it is dispatching.
func (r *Rig) Sidecar(config sidecar.Config, login ...nats.Option) *Sidecar {
	r.T.Helper()
	s := r.Launch(r.Connect(r.URL, login...), config)
	s.AwaitLog("msg=dispatching")
	return s
}

// Stop drains the sidecar, and requires that it stops without an error.
func (s *Sidecar) Stop() {
	s.t.Helper()
	s.StopIgnoringError()
	Must(0, s.err)(s.t)
}

// StopIgnoringError is like Stop, but ignores the sidecar's error. Use it for a sidecar that may have failed.
func (s *Sidecar) StopIgnoringError() {
	s.t.Helper()
	s.cancel()
	Receive(s.t, "the sidecar to stop", s.stopped)
}

// Failure waits for the sidecar to stop by itself with an error, and returns the error's text.
func (s *Sidecar) Failure() string {
	s.t.Helper()
	Receive(s.t, "the sidecar to fail", s.stopped)
	if s.err == nil {
		s.t.Fatal("the sidecar stopped without an error")
	}
	return s.err.Error()
}
