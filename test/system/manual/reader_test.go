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

// programs are all that a page may run beside delayer and nats. None of them installs anything.
var programs = strings.Fields("cat cp curl cut diff grep gunzip gzip head jq mkdir mv promtool rm sed sort tail tee tr wc zcat")

const natsAddress, httpAddress = "127.0.0.1:4222", "127.0.0.1:7420"

var (
	// A port alone counts after a flag or a variable that takes an address, as in --http :7420.
	loopback    = regexp.MustCompile(`(127\.0\.0\.1|localhost|0\.0\.0\.0|\[::1?\]|(?:http|listen|pprof|HTTP|LISTEN|PPROF)[ =]['"]?):(\d{4,5})\b`)
	urlHost     = regexp.MustCompile(`\b(?:https?|nats|tls|wss?)://(?:[^@/\s]*@)?([^/\s'",]+)`)
	needsServer = regexp.MustCompile(`\b(delayer|nats|curl) `)
	httpFlag    = regexp.MustCompile(`--http[ =](\S+)`)
)

// reader does what one page says, as a person would.
type reader struct {
	t        *testing.T
	dir      string
	ports    map[string]string
	env      []string
	preamble string

	server   *embedded.Server
	started  []*process
	sidecars map[string]*process // by HTTP address
	// inner is the sidecar that has the server inside it.
	inner *process
	// noSidecar leaves it to the page to start one.
	noSidecar bool
}

// follow returns the first thing that is not as the page says.
func follow(t *testing.T, p page) error {
	steps, err := p.steps()
	if err != nil {
		return err
	}
	r := &reader{t: t, dir: t.TempDir(), ports: map[string]string{}, sidecars: map[string]*process{}}
	t.Cleanup(func() { _ = r.stopAll() })
	r.furnish()
	for _, s := range steps {
		if err := r.take(s); err != nil {
			return fmt.Errorf("line %d: %w", s.line, err)
		}
	}
	return r.stopAll()
}

func (r *reader) furnish() {
	bin := filepath.Join(r.dir, "bin")
	rig.Must(0, os.CopyFS(filepath.Join(r.dir, "deploy"), os.DirFS(filepath.Join(checkout, "deploy"))))(r.t)
	rig.Must(0, os.Mkdir(bin, 0o755))(r.t)
	rig.Must(0, os.Symlink(rig.Command(r.t, nil).Path, filepath.Join(bin, "delayer")))(r.t)
	// Without it, curl exits with 0 whatever the answer.
	rig.Must(0, os.WriteFile(filepath.Join(r.dir, ".curlrc"), []byte("fail-with-body\nsilent\nshow-error\n"), 0o600))(r.t)
	r.env = []string{"PATH=" + bin, "HOME=" + r.dir, "XDG_CONFIG_HOME=" + r.dir, "TMPDIR=" + r.dir, "TZ=UTC"}
	for _, variable := range defaultAddresses(r.t) {
		r.env = append(r.env, r.relocate(variable))
	}
}

// relocate replaces each loopback address, and the same one always by the same.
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
	case s.text == "nats-server -js":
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

func (r *reader) run(s step) error {
	script := r.relocate(r.preamble + s.text)
	for _, url := range urlHost.FindAllStringSubmatch(script, -1) {
		if !strings.HasPrefix(url[1], "127.0.0.1:") {
			return fmt.Errorf("%s is not the test's own; mark the command with skip", url[0])
		}
	}
	seat, err := r.prepare(s)
	if err != nil {
		return err
	}
	p := r.start(s.text, script)
	for deadline := time.Now().Add(rig.Patience); s.verb == "until" && p.expectExit(0) != nil && time.Now().Before(deadline); {
		rig.Until(time.Now().Add(50 * time.Millisecond))
		p = r.start(s.text, script)
	}
	if p.background = s.background; !s.background {
		return errors.Join(p.expectExit(s.exit), p.await(outputPattern(r.relocate(s.content))))
	}
	if seat != "" {
		if r.sidecars[seat] = p; strings.Contains(s.text, "--embedded") {
			r.inner = p
		}
	}
	return p.await(regexp.MustCompile(s.ready))
}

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
		if err := os.Symlink(path, filepath.Join(r.dir, "bin", words[0])); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}
