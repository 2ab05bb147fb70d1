package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	runTimeout = 10 * time.Minute
	// window is how many publishes the benchmark leaves unanswered.
	window = 4096
)

// stage is a fresh server with an empty store, for one run of one peer.
type stage struct {
	options
	dir, url string
	// profilers has the address of each program's profiles.
	profilers map[string]string
	profiling sync.WaitGroup
	processes []*exec.Cmd
	conn      *nats.Conn
	js        natsjs.JetStream
	target    natsjs.Stream
	failed    chan error
}

func measure(ctx context.Context, o options, w workload, p peer) (figures, error) {
	ctx, stop := context.WithTimeout(ctx, runTimeout)
	defer stop()
	dir, err := os.MkdirTemp("", "delayer-bench-")
	if err != nil {
		return nil, err
	}
	s := &stage{options: o, profilers: map[string]string{}, dir: dir, failed: make(chan error, 1)}
	defer s.close()
	if err := s.startServer(ctx); err != nil {
		return nil, err
	}
	if err := p.start(ctx, s); err != nil {
		return nil, err
	}
	return w.run(ctx, s, p)
}

func (s *stage) close() {
	s.profiling.Wait()
	if s.conn != nil {
		s.conn.Close()
	}
	for _, process := range slices.Backward(s.processes) {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	_ = os.RemoveAll(s.dir)
}

func (s *stage) spawn(ctx context.Context, name string, args ...string) error {
	if s.profiles != "" {
		port, err := freePort(ctx)
		if err != nil {
			return err
		}
		s.profilers[name] = "127.0.0.1:" + port
		args = append(args, map[string]string{"delayer": "--pprof=" + s.profilers[name], "nats-server": "--profile=" + port}[name])
	}
	cmd := exec.CommandContext(ctx, filepath.Join(s.bin, name), args...)
	if name == "delayer" {
		cmd.Stderr = os.Stderr
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.processes = append(s.processes, cmd)
	return nil
}

func freePort(ctx context.Context) (string, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, listener.Close())
}

func (s *stage) startServer(ctx context.Context) error {
	port, err := freePort(ctx)
	if err != nil {
		return err
	}
	s.url = "nats://127.0.0.1:" + port
	if err := s.spawn(ctx, "nats-server", "-js", "-a", "127.0.0.1", "-p", port, "-sd", s.dir); err != nil {
		return err
	}
	if err := poll(ctx, func() bool {
		s.conn, err = nats.Connect(s.url)
		return err == nil
	}); err != nil {
		return fmt.Errorf("waiting for nats-server: %w", err)
	}
	s.js, err = natsjs.New(s.conn, natsjs.WithPublishAsyncMaxPending(window),
		natsjs.WithPublishAsyncErrHandler(func(_ natsjs.JetStream, _ *nats.Msg, err error) {
			select {
			case s.failed <- err:
			default:
			}
		}))
	return err
}

func (s *stage) publish(msg *nats.Msg) error {
	_, err := s.js.PublishMsgAsync(msg, natsjs.WithStallWait(runTimeout))
	return err
}

// flush waits until every publish is acknowledged.
func (s *stage) flush(ctx context.Context) error {
	select {
	case <-s.js.PublishAsyncComplete():
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-s.failed:
		return err
	default:
		return nil
	}
}

// poll asks rarely, so as not to disturb what is measured. No figure is timed by it.
func poll(ctx context.Context, done func() bool) error {
	for !done() {
		if err := sleepUntil(ctx, time.Now().Add(100*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

func sleepUntil(ctx context.Context, when time.Time) error {
	select {
	case <-time.After(time.Until(when)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
