// Package upgrade tests that this version of delayer can take over from the released one. It builds
// the released commit from git history, and runs both binaries against a real nats-server.
//
// The tests use only what users have (commands, flags, headers and requests), because that is all
// that the two versions are promised to share. "make test-upgrade" runs them.
package upgrade

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const checkout = "../../.."

// releasedStamp is the version that the Makefile gives to its build of the released commit.
const releasedStamp = "0.0.0-released"

// version says which of the two binaries to run.
type version string

const (
	released version = "released"
	current  version = "current"
)

// orders is the stream that the tests' messages are delivered to.
var orders = natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}

func TestMain(m *testing.M) { rig.Main(m) }

// buildReleased runs "make released" once, and returns its output.
var buildReleased = sync.OnceValues(exec.Command("make", "-C", checkout, "released").CombinedOutput)

// command returns a command that runs one version of delayer against the rig's server.
func (v version) command(r *rig.Rig, args ...string) *exec.Cmd {
	cmd := rig.Command(r.T, []string{"NATS_URL=" + r.URL}, args...)
	if v == released {
		if output, err := buildReleased(); err != nil {
			r.T.Fatalf("make released: %v\n%s", err, output)
		}
		cmd.Path = rig.Must(filepath.Abs(checkout + "/bin/delayer-released"))(r.T)
	}
	return cmd
}

// run runs a command that must succeed, and returns its standard output.
func (v version) run(r *rig.Rig, args ...string) string {
	r.T.Helper()
	result := rig.Run(r.T, v.command(r, args...))
	if result.Exit != 0 {
		r.T.Fatalf("the %s delayer %q failed: %+v", v, args, result)
	}
	return result.Out
}

// writeFile writes a config file, and returns its path.
func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	rig.Must(0, os.WriteFile(path, []byte(text), 0o600))(t)
	return path
}

// instance is a running "delayer serve".
type instance struct {
	rig     *rig.Rig
	process *rig.Process
	address string // of its HTTP server
}

// serve starts an instance, and does not wait for it. Its --trim-after is short, so that it writes
// checkpoints and truncates the log within a test.
func (v version) serve(r *rig.Rig, args ...string) instance {
	address := rig.FreeAddress(r.T)
	args = append([]string{"serve", "--http", address, "--trim-after", "1s"}, args...)
	return instance{rig: r, process: rig.Spawn(r.T, v.command(r, args...)), address: address}
}

// awaitReady returns once the instance's /readyz answers 200.
func (in instance) awaitReady() {
	t := in.rig.T
	t.Helper()
	in.rig.Eventually("/readyz is 200", func() bool {
		url := "http://" + in.address + "/readyz"
		request := rig.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		_ = response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}

// stop sends SIGTERM, and requires a clean exit.
func (in instance) stop() {
	in.rig.T.Helper()
	in.process.Signal(syscall.SIGTERM)
	rig.Equal(in.rig.T, "the exit status after SIGTERM", in.process.Exit(), 0)
}
