package rig

import (
	"context"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/sidecar"
)

// Sidecar is a sidecar in this process.
type Sidecar struct {
	*Output
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Launch starts a sidecar on a connection, and does not wait for it.
func (r *Rig) Launch(conn *nats.Conn, config sidecar.Config) *Sidecar {
	ctx, stop := context.WithCancel(context.Background())
	warp := r.Warp
	s := &Sidecar{Output: newOutput(r.T), stop: stop, done: make(chan struct{})}
	config.Logger = slog.New(slog.NewTextHandler(s.Output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	go func() {
		defer close(s.done)
		if s.err = sidecar.RunWithClock(ctx, conn, config, warp); s.err != nil {
			config.Logger.Error("Run returned", "error", s.err)
		}
	}()
	r.T.Cleanup(func() {
		stop()
		<-s.done
	})
	return s
}

// Sidecar returns once a new sidecar is dispatching.
func (r *Rig) Sidecar(config sidecar.Config, login ...nats.Option) *Sidecar {
	r.T.Helper()
	s := r.Launch(r.Connect(r.URL, login...), config)
	s.AwaitLog("msg=dispatching")
	return s
}

// Stop drains the sidecar.
func (s *Sidecar) Stop() {
	s.t.Helper()
	s.Halt()
	Must(0, s.err)(s.t)
}

// Halt stops the sidecar, which may have failed already.
func (s *Sidecar) Halt() {
	s.t.Helper()
	s.stop()
	Receive(s.t, "the sidecar to stop", s.done)
}

// Failure waits for the sidecar to give up, and returns why.
func (s *Sidecar) Failure() string {
	s.t.Helper()
	if Receive(s.t, "the sidecar to give up", s.done); s.err == nil {
		s.t.Fatal("the sidecar stopped with no error")
	}
	return s.err.Error()
}
