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

// process is a server or a sidecar that the test can stop and start again. If the program exits
// without a call of stop, the test fails.
//
// Calls of start and stop must alternate. They may come from any goroutine, so they report an error
// without ending the test.
type process struct {
	t       *testing.T
	name    string
	binary  string
	args    []string
	logPath string

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
	// exitExpected is set by stop, and cleared by start.
	exitExpected atomic.Bool
}

// start starts the program, and appends its output to its log file.
func (p *process) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	log, err := os.OpenFile(p.logPath, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		p.t.Error(err)
		return
	}
	defer func() { _ = log.Close() }()
	_, _ = fmt.Fprintf(log, "---- started at %s\n", time.Now().Format(time.StampMilli))

	cmd := exec.CommandContext(p.t.Context(), p.binary, p.args...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Env = []string{"TZ=UTC"}
	p.exitExpected.Store(false)
	if err := cmd.Start(); err != nil {
		p.t.Error(err)
		return
	}
	p.cmd = cmd
	p.exited = make(chan struct{})
	go p.awaitExit(cmd, p.exited)
}

// awaitExit waits for the program, fails the test if the exit was unexpected, and closes exited.
func (p *process) awaitExit(cmd *exec.Cmd, exited chan<- struct{}) {
	defer close(exited)
	err := cmd.Wait()
	testEnded := p.t.Context().Err() != nil
	if !p.exitExpected.Load() && !testEnded {
		now := time.Now().Format(time.StampMilli)
		p.t.Errorf("%s exited unexpectedly at %s (%v); see %s", p.name, now, err, p.logPath)
	}
}

func (p *process) signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// If the program has exited unexpectedly, awaitExit has failed the test already.
	_ = p.cmd.Process.Signal(signal)
}

// stop sends a signal, and waits for the program to exit. If the program hangs, stop fails the test
// and makes the program dump its goroutines.
func (p *process) stop(signal syscall.Signal) {
	p.exitExpected.Store(true)
	p.signal(signal)
	select {
	case <-p.exited:
	case <-time.After(rig.Timeout):
		p.t.Errorf("%s did not exit after the signal %q; its goroutines are in %s", p.name, signal, p.logPath)
		p.signal(syscall.SIGQUIT)
		<-p.exited
	}
}
