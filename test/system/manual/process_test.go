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

// process is one command of a page that has been started. It has a process group of its own, so
// that a signal reaches the whole pipeline.
type process struct {
	command, log        string
	background, stopped bool
	cmd                 *exec.Cmd
	done                chan struct{}
}

// start runs a script with bash, and does not wait for it. command is how the page spells it.
func (r *reader) start(command, script string) *process {
	log := rig.Must(os.CreateTemp(r.dir, ".output-"))(r.t)
	defer func() { _ = log.Close() }()
	// The trap keeps bash alive after a SIGTERM until its command ends, so that bash exits with
	// the command's status.
	script = "trap : TERM\n" + script
	cmd := exec.CommandContext(context.Background(), rig.Tool(r.t, "bash"), "--norc", "-o", "pipefail", "-ec", script)
	cmd.Dir = r.dir
	cmd.Env = r.env
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	rig.Must(0, cmd.Start())(r.t)
	p := &process{command: command, log: log.Name(), cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // expectExit checks the exit status
	}()
	r.started = append(r.started, p)
	return p
}

func (p *process) output() []byte {
	output, _ := os.ReadFile(p.log) // if this fails, so does any check of the output
	return output
}

// fault returns an error that shows the command, what went wrong, and the command's output.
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

// wait reports whether the process ends in time, and kills it if it does not.
func (p *process) wait() bool {
	select {
	case <-p.done:
		return true
	case <-time.After(rig.Timeout):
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

// await waits until the process has printed something that matches the pattern.
func (p *process) await(pattern *regexp.Regexp) error {
	deadline := time.Now().Add(rig.Timeout)
	for {
		// This is checked before the output is read, so that the last output is not missed.
		isOver := p.hasEnded() || time.Now().After(deadline)
		if pattern.Match(p.output()) {
			return nil
		}
		if isOver {
			return p.fault("did not print " + pattern.String())
		}
		rig.SleepUntil(time.Now().Add(10 * time.Millisecond))
	}
}

// stop ends a background command. It returns an error if the command has already failed, or fails
// while stopping.
func (p *process) stop() error {
	if !p.background || p.stopped {
		return nil
	}
	p.stopped = true
	if !p.hasEnded() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGTERM)
		if p.wait() && p.cmd.ProcessState.ExitCode() == 128+int(syscall.SIGTERM) {
			return nil
		}
	}
	return p.expectExit(0)
}

// outputPattern turns the output that a page shows into a pattern, by the rules in doc.go.
func outputPattern(shown string) *regexp.Regexp {
	words := strings.Fields(regexp.QuoteMeta(shown))
	return regexp.MustCompile(strings.ReplaceAll(strings.Join(words, `\s+`), "…", `(?s:.*?)`))
}
