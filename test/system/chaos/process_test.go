//go:build unix

package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// process is a program that can be stopped and started again. If it ends by itself, the test fails.
type process struct {
	t               *testing.T
	name, path, log string
	args            []string

	mu      sync.Mutex
	cmd     *exec.Cmd
	ended   chan struct{}
	stopped atomic.Bool
}

func (p *process) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	log, err := os.OpenFile(p.log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		p.t.Error(err)
		return
	}
	defer func() { _ = log.Close() }()
	_, _ = fmt.Fprintf(log, "---- started at %s\n", time.Now().Format(time.StampMilli))
	cmd, ended := exec.CommandContext(p.t.Context(), p.path, p.args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{"TZ=UTC"}
	p.stopped.Store(false)
	if err := cmd.Start(); err != nil {
		p.t.Error(err)
		return
	}
	p.cmd, p.ended = cmd, ended
	go func() {
		defer close(ended)
		if err := cmd.Wait(); !p.stopped.Load() && p.t.Context().Err() == nil {
			p.t.Errorf("%s ended by itself at %s (%v); see %s", p.name, time.Now().Format(time.StampMilli), err, p.log)
		}
	}()
}

func (p *process) signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.cmd.Process.Signal(signal) // if it has ended, the test has failed already
}

func (p *process) stop(signal syscall.Signal) {
	p.stopped.Store(true)
	p.signal(signal)
	select {
	case <-p.ended:
	case <-time.After(rig.Patience):
		p.t.Errorf("%s did not end on %v; its goroutines are in %s", p.name, signal, p.log)
		p.signal(syscall.SIGQUIT)
		<-p.ended
	}
}
