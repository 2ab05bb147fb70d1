//go:build unix

package manual

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// programs lists what a page may run besides delayer and nats. None of them installs anything.
var programs = strings.Fields("cat cp curl cut diff grep gunzip gzip head jq mkdir mv promtool rm sed sort tail tee tr wc zcat")

const natsAddress, httpAddress = "127.0.0.1:4222", "127.0.0.1:7420"

var (
	// loopback matches a loopback address. It also matches a bare port after a flag or a variable
	// that takes an address, as in --http :7420.
	loopback    = regexp.MustCompile(`(127\.0\.0\.1|localhost|0\.0\.0\.0|\[::1?\]|(?:http|listen|pprof|HTTP|LISTEN|PPROF)[ =]['"]?):(\d{4,5})\b`)
	urlHost     = regexp.MustCompile(`\b(?:https?|nats|tls|wss?)://(?:[^@/\s]*@)?([^/\s'",]+)`)
	needsServer = regexp.MustCompile(`\b(delayer|nats|curl) `)
	httpFlag    = regexp.MustCompile(`--http[ =](\S+)`)
)

// reader carries out the steps of one page, as a person who reads it would. It belongs to that
// page's test goroutine, which calls setUp, then take for each step, and then stopAll.
type reader struct {
	t   *testing.T
	dir string
	// ports maps each port that the page uses to the free address that replaces it.
	ports map[string]string
	env   []string
	// preamble has the page's export and cd commands so far. It runs before every command.
	preamble string

	server   *embedded.Server
	started  []*process
	sidecars map[string]*process // by HTTP address
	// inner is the sidecar that was started with --embedded, if any.
	inner *process
	// noSidecar is set while the reader must not start a sidecar that the page does not show.
	noSidecar bool
}

// follow runs a page, and returns an error for the first step that does not do what the page says.
func follow(t *testing.T, p page) error {
	steps, err := p.steps()
	if err != nil {
		return err
	}
	r := &reader{t: t, dir: t.TempDir(), ports: map[string]string{}, sidecars: map[string]*process{}}
	t.Cleanup(func() { _ = r.stopAll() })
	r.setUp()
	for _, s := range steps {
		if err := r.take(s); err != nil {
			return fmt.Errorf("line %d: %w", s.line, err)
		}
	}
	return r.stopAll()
}

// setUp fills the working directory, and sets the environment of the commands.
func (r *reader) setUp() {
	bin := filepath.Join(r.dir, "bin")
	rig.Must(0, os.CopyFS(filepath.Join(r.dir, "deploy"), os.DirFS(filepath.Join(checkout, "deploy"))))(r.t)
	rig.Must(0, os.Mkdir(bin, 0o755))(r.t)
	rig.Must(0, os.Symlink(rig.Command(r.t, nil).Path, filepath.Join(bin, "delayer")))(r.t)
	// Without fail-with-body, curl exits with 0 whatever the HTTP status is.
	const curlrc = "fail-with-body\nsilent\nshow-error\n"
	rig.Must(0, os.WriteFile(filepath.Join(r.dir, ".curlrc"), []byte(curlrc), 0o600))(r.t)
	r.env = []string{"PATH=" + bin, "HOME=" + r.dir, "XDG_CONFIG_HOME=" + r.dir, "TMPDIR=" + r.dir, "TZ=UTC"}
	for _, variable := range defaultAddresses(r.t) {
		r.env = append(r.env, r.relocate(variable))
	}
}

// relocate replaces each loopback address in a text with a free address. A given port always gets
// the same replacement.
func (r *reader) relocate(text string) string {
	return loopback.ReplaceAllStringFunc(text, func(address string) string {
		parts := loopback.FindStringSubmatch(address)
		if r.ports[parts[2]] == "" {
			r.ports[parts[2]] = rig.FreeAddress(r.t)
		}
		if strings.ContainsAny(parts[1], " =") {
			return parts[1] + r.ports[parts[2]]
		}
		return r.ports[parts[2]]
	})
}

// take carries out one step.
func (r *reader) take(s step) error {
	switch {
	case s.skip:
		return nil
	case s.verb == "fresh":
		r.noSidecar = false
		return r.stopAll()
	case s.verb == "no-sidecar":
		return r.stopSidecars()
	case s.verb == "file":
		return os.WriteFile(filepath.Join(r.dir, s.text), []byte(r.relocate(s.content)), 0o600)
	case s.verb == "output":
		for _, p := range slices.Backward(r.started) {
			if strings.Contains(p.command, s.text) {
				return p.await(outputPattern(r.relocate(s.content)))
			}
		}
		return fmt.Errorf("no command with %q has run", s.text)
	case s.text == "nats-server -js", s.text == "nats-server -c deploy/nats-server.conf":
		return r.needServer()
	case s.lasting:
		r.preamble += s.text + "\n"
		return nil
	}
	if err := r.needPrograms(s); err != nil {
		return err
	}
	return r.run(s)
}

// run runs one command, and checks its exit status and its output. For a background command, it
// waits only until the command is ready.
func (r *reader) run(s step) error {
	script := r.relocate(r.preamble + s.text)
	for _, url := range urlHost.FindAllStringSubmatch(script, -1) {
		if !strings.HasPrefix(url[1], "127.0.0.1:") {
			return fmt.Errorf("%s is not the test's own; mark the command with skip", url[0])
		}
	}
	address, err := r.prepare(s)
	if err != nil {
		return err
	}
	p := r.start(s.text, script)
	deadline := time.Now().Add(rig.Timeout)
	for s.verb == "until" && p.expectExit(0) != nil && time.Now().Before(deadline) {
		rig.SleepUntil(time.Now().Add(50 * time.Millisecond))
		p = r.start(s.text, script)
	}
	p.background = s.background
	if !s.background {
		return errors.Join(p.expectExit(s.exit), p.await(outputPattern(r.relocate(s.content))))
	}
	if address != "" {
		r.sidecars[address] = p
		if strings.Contains(s.text, "--embedded") {
			r.inner = p
		}
	}
	return p.await(regexp.MustCompile(s.ready))
}

// needPrograms puts each program that a command uses on the PATH, and refuses a program that pages
// may not run.
func (r *reader) needPrograms(s step) error {
	for _, words := range s.calls {
		var path string
		switch name := words[0]; {
		case name == "nats":
			path = rig.Tool(r.t, rig.Must(filepath.Abs(filepath.Join(checkout, "bin", "nats")))(r.t))
		case slices.Contains(programs, name):
			path = rig.Tool(r.t, name)
		case slices.Contains([]string{"delayer", "bin/delayer", "cd", "echo", "printf", "test"}, name):
			continue
		default:
			return fmt.Errorf("the tests do not run %s; mark the command with skip, or the block as a sample or as output", name)
		}
		err := os.Symlink(path, filepath.Join(r.dir, "bin", words[0]))
		if err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}
