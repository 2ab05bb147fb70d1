package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

var errNotInstalled = errors.New("not installed")

// process is a program that the benchmark started, and can start again.
type process struct {
	path string
	args []string
	env  []string // added to the benchmark's own variables
	cmd  *exec.Cmd
}

func (p *process) start(ctx context.Context) error {
	p.cmd = exec.CommandContext(ctx, p.path, p.args...)
	p.cmd.Env = append(os.Environ(), p.env...)
	// The servers' logs are dropped. They are long, and a failed wait reports the same problem.
	if !strings.HasSuffix(p.path, "-server") {
		p.cmd.Stderr = os.Stderr
	}
	return p.cmd.Start()
}

// stop sends a signal, and waits for the process to exit.
func (p *process) stop(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal) // it may have exited already
	_ = p.cmd.Wait()
}

// freePorts returns loopback ports that differ from each other.
func freePorts(ctx context.Context, count int) ([]string, error) {
	var ports []string
	for range count {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", loopback+":0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		ports = append(ports, strings.TrimPrefix(listener.Addr().String(), loopback+":"))
	}
	return ports, nil
}

// poll repeats a call until it succeeds. It waits between calls so as not to disturb the measurement,
// and no figure depends on when it returns.
func poll(ctx context.Context, what string, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if sleepUntil(ctx, time.Now().Add(100*time.Millisecond)) != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

func sleepUntil(ctx context.Context, when time.Time) error {
	wait := time.Until(when)
	if wait <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
