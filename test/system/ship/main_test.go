// Package ship tests what users are given, outside the checkout: the packages, the files for
// containers, and the Node.js example. It builds for this machine's platform only.
package ship

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const checkout = "../../.."

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// place is a directory to run programs in, with variables beside those of the test.
type place struct {
	t   *testing.T
	dir string
	env []string
}

func (p place) with(env ...string) place {
	return place{p.t, p.dir, slices.Concat(p.env, env)}
}

func (p place) path(name string) string { return filepath.Join(p.dir, name) }

func (p place) read(name string) string { return string(rig.Must(os.ReadFile(p.path(name)))(p.t)) }

// run requires success, and returns all output.
func (p place) run(program string, args ...string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), rig.Tool(p.t, program), args...)
	cmd.Dir = p.dir
	cmd.Env = append(cmd.Environ(), p.env...)
	return succeed(p.t, cmd)
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := rig.Run(t, cmd)
	if result.Exit != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", cmd, result.Exit, result.Out, result.Err)
	}
	return strings.TrimSpace(result.Out + result.Err)
}

// isolated is a command in an empty directory, with no variables but those given.
func isolated(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"TMPDIR=" + cmd.Dir}, env...)
	return cmd
}

// copySource copies the files of the checkout that git does not ignore, as they are now.
func copySource(t *testing.T) place {
	from := place{t: t, dir: checkout}
	if _, err := os.Stat(from.path(".git")); err != nil && os.Getenv("CI") == "" {
		t.Skip("skipped: this test needs a git checkout")
	}
	to := place{t, t.TempDir(), []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "MAKEFLAGS=", "VERSION=",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	}}
	for name := range strings.SplitSeq(from.run("git", "ls-files", "--cached", "--others", "--exclude-standard"), "\n") {
		if info, err := os.Stat(from.path(name)); err == nil && info.Mode().IsRegular() {
			rig.Must(0, os.MkdirAll(filepath.Dir(to.path(name)), 0o755))(t)
			rig.Must(0, os.WriteFile(to.path(name), []byte(from.read(name)), info.Mode()))(t)
		}
	}
	return to
}

func expectVersion(t *testing.T, binary, version string) {
	t.Helper()
	rig.Equal(t, "--version", succeed(t, isolated(t, nil, binary, "--version")), "delayer version "+version)
}

// expectDemo also shows that the micro service takes the version.
func expectDemo(t *testing.T, binary, version string) {
	t.Helper()
	expectVersion(t, binary, version)
	rig.Contains(t, succeed(t, isolated(t, nil, binary, "demo")), "Every answer was true.")
}
