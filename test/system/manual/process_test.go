//go:build unix

package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// process is one command of a page, in a process group of its own.
type process struct {
	command, log        string
	background, stopped bool
	cmd                 *exec.Cmd
	done                chan struct{}
}

func (r *reader) start(command, script string) *process {
	log := rig.Must(os.CreateTemp(r.dir, ".output-"))(r.t)
	defer func() { _ = log.Close() }()
	// With the trap, bash outlasts a SIGTERM for as long as its command does, and has that command's status.
	cmd := exec.CommandContext(context.Background(), rig.Tool(r.t, "bash"), "--norc", "-o", "pipefail", "-ec", "trap : TERM\n"+script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.dir, r.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	rig.Must(0, cmd.Start())(r.t)
	p := &process{command: command, log: log.Name(), cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // expectExit reports it
	}()
	r.started = append(r.started, p)
	return p
}

func (p *process) output() []byte {
	output, _ := os.ReadFile(p.log) // with none, whatever is expected of it fails
	return output
}

func (p *process) fault(what string) error {
	return fmt.Errorf("%s\n%s. Its output:\n%s", p.command, what, p.output())
}

func (p *process) hasEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) wait() bool {
	select {
	case <-p.done:
		return true
	case <-time.After(rig.Patience):
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.done
		return false
	}
}

func (p *process) expectExit(want int) error {
	if !p.wait() {
		return p.fault("did not end; mark it with background")
	}
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		return p.fault(fmt.Sprintf("exited with %d, not %d", got, want))
	}
	return nil
}

func (p *process) await(pattern *regexp.Regexp) error {
	for deadline := time.Now().Add(rig.Patience); ; rig.Until(time.Now().Add(10 * time.Millisecond)) {
		isOver := p.hasEnded() || time.Now().After(deadline)
		if pattern.Match(p.output()) {
			return nil
		}
		if isOver {
			return p.fault("did not print " + pattern.String())
		}
	}
}

// stop is an error for a command in the background that has failed, or fails as it stops.
func (p *process) stop() error {
	if !p.background || p.stopped {
		return nil
	}
	if p.stopped = true; !p.hasEnded() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGTERM)
		if p.wait() && p.cmd.ProcessState.ExitCode() == 128+int(syscall.SIGTERM) {
			return nil
		}
	}
	return p.expectExit(0)
}

func outputPattern(shown string) *regexp.Regexp {
	words := strings.Fields(regexp.QuoteMeta(shown))
	return regexp.MustCompile(strings.ReplaceAll(strings.Join(words, `\s+`), "…", `(?s:.*?)`))
}
