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

const commandPackage = "github.com/nats-delayer/delayer/cmd/delayer"

var (
	// binaryPath builds the delayer binary at its first call, and returns the binary's path.
	binaryPath = sync.OnceValues(buildBinary)
	// binaryDir is the temporary directory that holds the binary. Main removes it.
	binaryDir string
)

func buildBinary() (string, error) {
	dir, err := os.MkdirTemp("", "delayer-test-")
	if err != nil {
		return "", err
	}
	binaryDir = dir
	path := filepath.Join(dir, "delayer.exe")
	output, err := exec.CommandContext(context.Background(), "go", "build", "-o", path, commandPackage).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building delayer: %w\n%s", err, output)
	}
	return path, nil
}

// Main runs a package's tests, checks for leaked goroutines, and removes the delayer binary. A
// package whose tests run the binary calls it from TestMain.
func Main(m *testing.M) {
	// A server that stops while it sets up a source goes on waiting for the answer, for up to 30 s.
	sourceSetup := goleak.IgnoreTopFunction("github.com/nats-io/nats-server/v2/server.(*stream).trySetupSourceConsumer.func3")
	goleak.VerifyTestMain(m, sourceSetup, goleak.Cleanup(func(status int) {
		_ = os.RemoveAll(binaryDir)
		os.Exit(status)
	}))
}

// Command prepares a command that runs the delayer binary in an empty directory. The command gets
// the variables in env, and sees neither the NATS contexts nor the environment of whoever runs the
// tests.
func Command(t *testing.T, env []string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Must(binaryPath())(t), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"XDG_CONFIG_HOME=" + cmd.Dir, "TMPDIR=" + cmd.Dir, "TZ=UTC"}, env...)
	return cmd
}

// Result is the standard output, standard error and exit status of a command that has finished.
type Result struct {
	Out, Err string
	Exit     int
}

// Run runs a command, and waits for it to finish. A non-zero exit status does not fail the test.
func Run(t *testing.T, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	var exitErr *exec.ExitError
	if err != nil && !errors.As(err, &exitErr) {
		t.Fatal(err)
	}
	return Result{Out: stdout.String(), Err: stderr.String(), Exit: cmd.ProcessState.ExitCode()}
}

// CLI runs a delayer command against the rig's server, and requires the given exit status. It
// returns the standard output followed by the standard error.
func (r *Rig) CLI(exit int, args ...string) string {
	r.T.Helper()
	result := Run(r.T, Command(r.T, []string{"NATS_URL=" + r.URL}, args...))
	if result.Exit != exit {
		r.T.Fatalf("delayer %q: want exit status %d, got %+v", args, exit, result)
	}
	return result.Out + result.Err
}

// Process is a command that runs in the background. Start it with Spawn or Rig.Serve, and wait for
// its output with AwaitLog. To stop it before the test ends, call Signal and then Exit.
type Process struct {
	*Output
	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts a command in the background. The command must have been created with the test's
// context, as Command does, so that it is killed when the test ends.
func Spawn(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Output: newOutput(t), cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout = p.Output
	cmd.Stderr = p.Output
	Must(0, cmd.Start())(t)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Exit reports the status.
	}()
	t.Cleanup(func() { <-p.exited })
	return p
}

// Serve starts "delayer serve" against the rig's server. It does not wait for the sidecar to be ready.
func (r *Rig) Serve(args ...string) *Process {
	r.T.Helper()
	args = append([]string{"serve", "-s", r.URL, "--http", "127.0.0.1:0"}, args...)
	return Spawn(r.T, Command(r.T, nil, args...))
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Must(0, p.cmd.Process.Signal(signal))(p.t)
}

// Exit waits for the process to exit, and returns its exit status.
func (p *Process) Exit() int {
	p.t.Helper()
	Receive(p.t, "the process to exit", p.exited)
	return p.cmd.ProcessState.ExitCode()
}
