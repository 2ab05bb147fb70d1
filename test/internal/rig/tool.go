package rig

import (
	"os"
	"os/exec"
	"testing"
)

// Tool looks for a program on the PATH under each of its names, and returns the first path found. If
// the program is missing, Tool skips the test. In CI, where every test has to run, it fails the test.
func Tool(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not on the PATH", names[0])
	}
	t.Skipf("%s is not on the PATH; install it to run this test", names[0])
	return ""
}
