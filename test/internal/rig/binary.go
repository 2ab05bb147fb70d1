package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

var binaryDir string

var binary = sync.OnceValues(func() (path string, err error) {
	if binaryDir, err = os.MkdirTemp("", "delayer-test-"); err != nil {
		return "", err
	}
	path = filepath.Join(binaryDir, "delayer.exe")
	build := exec.CommandContext(context.Background(), "go", "build", "-o", path, "github.com/nats-delayer/delayer/cmd/delayer")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building delayer: %w\n%s", err, output)
	}
	return path, nil
})

// Main is the TestMain of tests that run the binary. It looks for leaks, and removes the binary.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		_ = os.RemoveAll(binaryDir)
		os.Exit(status)
	}))
}

// Command is the real binary. It sees no context or variable of the person who runs the tests, only env.
func Command(t *testing.T, env []string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Must(binary())(t), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"XDG_CONFIG_HOME=" + cmd.Dir, "TMPDIR=" + cmd.Dir, "TZ=UTC"}, env...)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Out, Err string
	Exit     int
}

// Run runs a command to its end.
func Run(t *testing.T, cmd *exec.Cmd) Result {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err, exit := cmd.Run(), (*exec.ExitError)(nil); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return Result{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

// CLI runs a command against the rig's server, and requires an exit status. It returns all output.
func (r *Rig) CLI(exit int, args ...string) string {
	r.T.Helper()
	result := Run(r.T, Command(r.T, []string{"NATS_URL=" + r.URL}, args...))
	if result.Exit != exit {
		r.T.Fatalf("delayer %q: want exit status %d, got %+v", args, exit, result)
	}
	return result.Out + result.Err
}

// Process is the real binary, running.
type Process struct {
	*Output
	cmd  *exec.Cmd
	done chan struct{}
}

// Spawn starts a command, which the end of the test kills.
func Spawn(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Output: newOutput(t), cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p.Output, p.Output
	Must(0, cmd.Start())(t)
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // Exit reports it
	}()
	t.Cleanup(func() { <-p.done })
	return p
}

// Serve starts "delayer serve" on the rig's server, and does not wait for it.
func (r *Rig) Serve(args ...string) *Process {
	r.T.Helper()
	return Spawn(r.T, Command(r.T, nil, append([]string{"serve", "-s", r.URL, "--http", "127.0.0.1:0"}, args...)...))
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Must(0, p.cmd.Process.Signal(signal))(p.t)
}

// Exit waits for the process, and returns its exit status.
func (p *Process) Exit() int {
	p.t.Helper()
	Receive(p.t, "the process to exit", p.done)
	return p.cmd.ProcessState.ExitCode()
}
