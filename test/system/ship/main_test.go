// Package ship tests what users are given, outside the checkout: the archives and packages, the
// files for containers, and the Node.js example. It builds for this machine's platform only.
package ship

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const checkout = "../../.."

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// workDir is a directory to run programs in, with variables that are added to the test's own.
type workDir struct {
	t   *testing.T
	dir string
	env []string
}

func emptyDir(t *testing.T) workDir { return workDir{t: t, dir: t.TempDir()} }

// with returns the same directory with more variables.
func (w workDir) with(env ...string) workDir {
	w.env = slices.Concat(w.env, env)
	return w
}

func (w workDir) path(name string) string { return filepath.Join(w.dir, name) }

func (w workDir) read(name string) string { return string(rig.Must(os.ReadFile(w.path(name)))(w.t)) }

func (w workDir) write(name, text string, mode os.FileMode) {
	rig.Must(0, os.WriteFile(w.path(name), []byte(text), mode))(w.t)
}

// run runs a program in the directory, requires it to succeed, and returns all of its output.
func (w workDir) run(program string, args ...string) string {
	w.t.Helper()
	cmd := exec.CommandContext(w.t.Context(), rig.Tool(w.t, program), args...)
	cmd.Dir = w.dir
	cmd.Env = append(cmd.Environ(), w.env...)
	return succeed(w.t, cmd)
}

// succeed runs a command, requires it to succeed, and returns all of its output.
func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := rig.Run(t, cmd)
	if result.Exit != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", cmd, result.Exit, result.Out, result.Err)
	}
	return strings.TrimSpace(result.Out + result.Err)
}

// isolated returns a command that runs in an empty directory, with only the given variables.
func isolated(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"TMPDIR=" + cmd.Dir}, env...)
	return cmd
}

// copySource copies the files of the checkout that git does not ignore, with uncommitted changes.
func copySource(t *testing.T) workDir {
	from := workDir{t: t, dir: checkout}
	if _, err := os.Stat(from.path(".git")); err != nil && os.Getenv("CI") == "" {
		t.Skip("skipped: this test needs a git checkout")
	}
	to := emptyDir(t).with(
		"MAKEFLAGS=", "VERSION=",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	)
	names := from.run("git", "ls-files", "--cached", "--others", "--exclude-standard")
	for name := range strings.SplitSeq(names, "\n") {
		if info, err := os.Stat(from.path(name)); err == nil && info.Mode().IsRegular() {
			rig.Must(0, os.MkdirAll(filepath.Dir(to.path(name)), 0o755))(t)
			to.write(name, from.read(name), info.Mode())
		}
	}
	return to
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("skipped: this test runs what is built for Linux")
	}
}

func expectVersion(t *testing.T, binary, version string) {
	t.Helper()
	rig.Equal(t, "--version", succeed(t, isolated(t, nil, binary, "--version")), "delayer version "+version)
}

// expectDemo requires that a binary has the tagged version, and runs its demo. The demo starts the
// NATS micro service, so it also shows that micro accepts the version.
func expectDemo(t *testing.T, binary string) {
	t.Helper()
	expectVersion(t, binary, taggedVersion)
	rig.Contains(t, succeed(t, isolated(t, nil, binary, "demo")), "Every answer was true.")
}
